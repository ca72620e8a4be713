"""What `import submission` finds in a process that the submission starts by spawn or forkserver.

Such a process is sent functions by name alone, so it must define them again, as the worker did.
"""

import json
import os
from pathlib import Path

from mha_judge.calling.loading import define
from mha_judge.source.neighbours import import_from
from mha_judge.source.text import read_source

path, entry, folders = json.loads(os.environ["MHA_JUDGE_SUBMISSION"])
import_from(list(map(Path, folders)))
define(read_source(Path(path)), entry)  # it takes this module's place in sys.modules
