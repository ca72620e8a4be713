import ctypes
import os
import signal
from importlib import import_module

import pytest
from hypothesis import settings

for library in ("OPENBLAS", "OMP"):  # tests run side by side, and idle threads spin
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")
os.environ.pop("MHA_JUDGE_LANG", None)
# A shell's background job ignores Ctrl-C, and the judges that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if os.name == "nt" and hasattr(ctypes.windll.ntdll, "wine_get_version"):
    # Wine 8 aborts in this function. Without it, shutil opens and copies the files itself.
    vars(import_module("_winapi")).pop("CopyFile2", None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
