import bz2
import logging
import os
import shutil
import sqlite3
import subprocess
import tarfile
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import safetensors
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.doctor.trying import shelter
from stoker.doctor.trying.shelter import Shelter
from stoker.runtime.atomic import staged_folder


def contents(folder):
    def of(path):
        if path.is_symlink():
            return path.readlink()
        status = path.stat()
        return path.is_dir() or (path.read_bytes(), status.st_mode, status.st_mtime_ns)

    return {path: of(path) for path in folder.rglob("*")}


@contextmanager
def sheltered(folder):
    """What was there is untouched even before the clearing, and nothing else is left after it."""
    before, began = contents(folder), time.time()
    with tempfile.TemporaryDirectory() as private:
        with Shelter(private):
            yield
        assert contents(folder).items() >= before.items()
        Shelter(private).clear(began)
    assert contents(folder) == before


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old").mkdir()
    for name in ("best", "old/log"):
        Path(name).write_text(name)
    Path("latest").symlink_to("best")
    return tmp_path


def append(path, _):
    with open(path, "a") as file:  # noqa: PTH123
        file.write("more")


ACTIONS = [
    append,
    lambda path, _: Path(path).write_text("new"),
    lambda path, _: Path(path).touch(),
    lambda path, _: Path(path).chmod(0o700),
    lambda path, _: Path(path).unlink(),
    lambda path, _: Path(path).mkdir(parents=True),
    lambda path, _: os.truncate(path, 1),
    lambda path, _: shutil.rmtree(path),
    lambda path, other: Path(path).replace(other),
    lambda path, other: Path(other).hardlink_to(path),
    lambda path, other: Path(other).symlink_to(Path(path).absolute()),
    shutil.copy2,
    shutil.move,
]
NAMES = st.sampled_from(["best", "latest", "old", "old/log", "old/new", "new", "new/log"])


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), NAMES, NAMES), min_size=1, max_size=8))
def test_nothing_that_python_does_changes_a_file(folder, actions):
    with sheltered(folder):
        for action, *paths in actions:
            with suppress(OSError):
                action(*paths)


def test_the_script_reads_back_what_it_wrote(folder):
    with sheltered(folder):
        logging.FileHandler("old/log").close()
        append("old/log", None)
        assert Path("old/log").read_text() == "old/logmore"
        Path("draft").write_text("better")
        Path("draft").replace("best")
        assert Path("latest").read_text() == "better" and not Path("draft").exists()
        Path("best").rename("second")
        assert Path("second").read_text() == "better"


def test_the_script_may_start_its_folders_and_links_afresh(folder):
    with sheltered(folder):
        with pytest.raises(FileExistsError):
            Path("old").mkdir()
        shutil.rmtree("old")
        Path("old").mkdir()
        Path("old/log").write_text("anew")
        Path("latest").unlink()
        Path("latest").symlink_to("old/log")


def insert(path):
    with closing(sqlite3.dbapi2.connect(path, uri=True)) as database, database:
        database.execute("create table if not exists runs (loss)")
        database.execute("insert into runs values (1)")


@pytest.mark.parametrize(
    "write",
    [
        lambda path: torch.serialization.save(torch.rand(2), f=path),
        lambda path: torch.jit.save(torch.jit.script(torch.nn.Linear(1, 1)), path),
        lambda path: pa.parquet.write_table(pa.table({"loss": [time.time()]}), path),
        lambda path: np.random.default_rng().random(2).tofile(path),
        lambda path: safetensors.serialize_file({}, path, {"time": str(time.time())}),
        insert,
        lambda path: insert(f"file:{path}?mode=rwc"),
        lambda path: bz2.open(path, "wb").close(),
        lambda path: tarfile.open(path, "w").close(),
    ],
)
def test_native_writers(folder, write):
    write("written")
    with sheltered(folder):
        write("written")
        write("another")
        assert Path("another").stat().st_size


def test_a_database_that_is_only_read_is_not_copied(folder, monkeypatch):
    insert("runs")
    monkeypatch.setattr(shelter, "_LARGEST_COPY", 2)
    with sheltered(folder), closing(sqlite3.dbapi2.connect("file:runs?mode=ro", uri=True)) as runs:
        assert runs.execute("select * from runs").fetchall() == [(1,)]


def test_stoker_itself_replaces_no_store(folder):
    with sheltered(folder):
        for _ in range(2):
            with staged_folder("new") as stage:
                (stage.folder / "rows").touch()
        with pytest.raises(PermissionError, match="replaces no folder"), staged_folder("old"):
            pass


def test_a_file_may_be_emptied(folder):
    with sheltered(folder):
        os.truncate("best", 0)
        assert Path("best").read_text() == ""


def test_clearing_follows_no_link_that_took_a_new_folders_place(folder, monkeypatch):
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: sorted(listdir(path), reverse=backwards))
    for backwards in (False, True):  # noqa: B007
        with sheltered(folder):
            Path("new").mkdir()
            Path("new/log").touch()
            shutil.rmtree("new")
            Path("new").symlink_to("old")


def test_the_file_at_which_ranks_met_is_not_left_for_the_next_run(folder):
    with sheltered(folder):
        store = torch.distributed.FileStore("meeting", 2)
        store.set("key", "value")
        assert Path("meeting").exists()


def test_a_large_file_is_not_copied_but_may_be_replaced(folder, monkeypatch):
    monkeypatch.setattr(shelter, "_LARGEST_COPY", 2)
    with sheltered(folder):
        with pytest.raises(PermissionError, match="over 1 GiB"):
            append("best", None)
        Path("best").write_text("larger")


def test_clearing_spares_caches_and_what_another_program_moved(folder, tmp_path_factory):
    os.utime("best", (0, 0))
    with (guard := Shelter(str(tmp_path_factory.mktemp("private")))):
        for name in ("raw", ".cache"):
            Path(name).mkdir()
            Path(name, "new").touch()
        subprocess.run(["mv", "best", "raw"], check=True)
    guard.clear(time.time())
    assert os.listdir("raw") == ["best"] and Path(".cache/new").exists()  # noqa: PTH208
