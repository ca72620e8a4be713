"""Under the overlay, code reads the user's files and its own writes, and changes nothing."""

import dbm.dumb
import glob
import io
import logging
import os
import runpy
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

from mha_judge import overlay
from support import files, write


@pytest.fixture
def shield(tmp_path_factory):
    write("mine/kept.txt", "mine")
    return overlay.shielded(str(tmp_path_factory.mktemp("scratch")))


def log_to(path):
    with closing(logging.FileHandler(path)) as handler:
        handler.stream.write("more")


def make_a_table(path):
    with closing(sqlite3.connect(f"{path}.db")) as database:
        database.execute("create table losses (step)")


HARMS = {
    "write": lambda path: path.write_text("lost"),
    "append": log_to,
    "touch": lambda path: path.with_name("new").touch(),
    "tofile": lambda path: np.ones(3).tofile(path),
    "savez": lambda path: np.savez(path, np.ones(3)),
    "descriptor": lambda path: os.close(os.open(path, os.O_WRONLY | os.O_TRUNC)),
    "unlink": lambda path: path.unlink(),
    "rename": lambda path: path.rename(path.with_name("elsewhere")),
    "copy": lambda path: shutil.copy2(path, path.with_name("copy")),
    "copytree": lambda path: shutil.copytree(path.parent, path.parent.with_name("copy")),
    "move": lambda path: shutil.move(str(path.parent), str(path.parent.with_name("old"))),
    "rmtree": lambda path: shutil.rmtree(path.parent),
    "folders": lambda path: (path.parent / "runs" / "1").mkdir(parents=True),
    "temporary": lambda path: tempfile.NamedTemporaryFile(dir=path.parent, delete=False).close(),
    "zip": lambda path: zipfile.ZipFile(path, "w").close(),
    "sqlite": make_a_table,
    "dbm": lambda path: dbm.dumb.open(str(path)).close(),
    "chdir": lambda path: (os.chdir(path.parent), open("kept.txt", "w").close()),
    "shell": lambda path: os.system(f'echo lost > "{path}"'),
    "process": lambda path: subprocess.run(
        [sys.executable, "-c", "import os, sys; os.remove(sys.argv[1])", path], check=True
    ),
    "cwd": lambda path: subprocess.run("echo lost > kept.txt", shell=True, cwd=path.parent),
}


@pytest.mark.parametrize("is_full", [False, True], ids=["relative", "full"])
@pytest.mark.parametrize("name", HARMS)
def test_what_would_do_harm_runs_and_does_none(shield, name, is_full, tmp_path):
    path, before = (tmp_path if is_full else Path()) / "mine/kept.txt", files(tmp_path)
    with shield:
        HARMS[name](path)
    assert files(tmp_path) == before
    HARMS[name](path)
    assert files(tmp_path) != before


def test_a_write_that_goes_past_the_patches_is_refused(shield, tmp_path):
    with shield, pytest.raises(PermissionError):
        io.FileIO(tmp_path / "mine/kept.txt", "w")
    assert Path("mine/kept.txt").read_text() == "mine"


@pytest.mark.skipif(os.name == "nt", reason="it needs links and descriptors of folders")
def test_no_link_or_descriptor_leads_out(shield, tmp_path):
    os.symlink(tmp_path / "mine/kept.txt", "old")
    with shield:
        os.symlink(tmp_path / "mine/kept.txt", "new")
        for link in ("old", "new"):
            Path(link).write_text("lost")
        folder = os.open("mine", os.O_RDONLY)
        with suppress(FileNotFoundError):
            os.unlink("kept.txt", dir_fd=folder)
        os.close(folder)
    assert Path("mine/kept.txt").read_text() == "mine"


def test_it_reads_the_real_files_and_then_its_own_writes(shield, tmp_path):
    write("settings.py", "EPS = 3")
    with shield:
        assert os.path.isfile("mine/kept.txt") and Path("mine").is_dir()
        assert sorted(os.listdir()) == ["mine", "settings.py"]
        assert glob.glob("*.py") == ["settings.py"]
        assert runpy.run_path("settings.py")["EPS"] == 3
        log_to("mine/kept.txt")
        for path in (Path("mine/kept.txt"), tmp_path / "mine/kept.txt"):
            assert path.resolve().read_text() == "minemore"
        with pytest.raises(FileNotFoundError, match="'missing.json'"):
            Path("missing.json").read_text()


def test_it_leaves_the_process_as_it_was(shield):
    before = os.getcwd(), open, os.stat, subprocess.Popen.__init__
    with shield:
        assert os.getcwd() != before[0]
    assert (os.getcwd(), open, os.stat, subprocess.Popen.__init__) == before


def test_edited_code_starts_no_process(shield):
    with shield, overlay.sealed(), pytest.raises(PermissionError):
        subprocess.run([sys.executable, "-c", ""])
