import os
import signal

import pytest
from hypothesis import settings

for library in ("OPENBLAS", "OMP"):  # tests run side by side, and idle threads spin
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")
os.environ.pop("MHA_JUDGE_LANG", None)
# A shell's background job ignores Ctrl-C, and the judges that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
