import fcntl
import os
import random
import resource
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from stoker import InputError
from stoker.runtime import atomic
from stoker.store.reader import read_store

pytestmark = pytest.mark.alone

IMPORT = "import", "--out", "g", "--force"


@pytest.fixture(autouse=True)
def files(importer, cli):
    importer.file("old.csv", "0,1\n")
    importer.file("new.csv", "".join(f"{i},{i % 999}\n" for i in range(200_000)))
    assert cli(*IMPORT, "old.csv")[0] == 0


def verified_edges():
    with read_store("g") as store:
        store.verify()
        return store.manifest.edge_sets[0].num_edges


def listing():
    return sorted(path.name for path in Path().iterdir())


def start_import(source):
    """Start an import, and return once it has begun to write."""
    Path(".g.partial/new").mkdir(parents=True, exist_ok=True)
    Path(".g.partial/stale").touch()
    command = [sys.executable, "-m", "stoker", *IMPORT, source]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while Path(".g.partial/stale").exists() and child.poll() is None:
        time.sleep(0.001)
    return child


def test_sigkill_at_any_moment_leaves_a_whole_store(cli):
    started = time.monotonic()
    cli(*IMPORT, "new.csv")
    duration, moments = time.monotonic() - started, random.Random(0)
    for share in range(8):
        cli(*IMPORT, "old.csv")
        assert listing() == ["g", "new.csv", "old.csv"]
        child = start_import("new.csv")
        time.sleep(duration * (share + moments.random()) / 6)
        child.kill()
        child.communicate()
        assert verified_edges() in (1, 200_000)


def test_ctrl_c_leaves_the_old_store_and_nothing_else(importer):
    importer.file("new.csv", "".join(f"n{i},n{i % 999}\n" for i in range(100_000)) * 30)
    child = start_import("new.csv")
    time.sleep(0.4)
    child.send_signal(signal.SIGINT)
    assert "Traceback" not in child.communicate()[1]
    assert (child.returncode, verified_edges(), listing()) == (130, 1, ["g", "new.csv", "old.csv"])


@pytest.mark.parametrize("limit", [10, 5000, 1_700_000, 2_300_000])
def test_a_failed_write_leaves_the_old_store(cli, limit):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        status, _, error = cli("generate", "products", "--scale", 0.01, "--out", "g", "--force")
        import_status = cli(*IMPORT, "new.csv", "--undirected")[0]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (status, import_status) == (2, 2)
    assert "g: File too large" in error
    assert (verified_edges(), listing()) == (1, ["g", "new.csv", "old.csv"])


def test_only_a_store_is_replaced_and_only_with_force(cli):
    assert "--force" in cli("import", "new.csv", "--out", "g")[2]
    Path("folder").mkdir()
    Path("folder/manifest.json").write_text("{}")
    for other in ("old.csv", "folder"):
        assert "not a store" in cli("import", "new.csv", "--out", other, "--force")[2]
    Path("g/predictions.csv").touch()
    assert "predictions.csv" in cli(*IMPORT, "new.csv")[2]
    assert (verified_edges(), Path("old.csv").read_text()) == (1, "0,1\n")


def test_a_second_writer_is_refused():
    with atomic.staged_file("out.txt") as path:
        path.write_text("first")
        with pytest.raises(InputError, match="another process"), atomic.staged_file("out.txt"):
            pass
    assert Path("out.txt").read_text() == "first"


def test_writers_exclude_each_other_with_the_locks_that_nfs_shares(monkeypatch):
    """NFS keeps a folder's lock to one machine, and refuses a file that is open only to read."""
    flock = fcntl.flock

    def on_nfs(descriptor, operation):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", on_nfs)
    with atomic.staged_folder("folder") as stage:
        (stage.folder / "work").write_text("first")
        with pytest.raises(InputError, match="another process"), atomic.staged_folder("folder"):
            pass
    assert Path("folder/work").read_text() == "first"


def test_a_store_that_a_crash_left_between_two_renames_comes_back():
    Path(".g.partial").mkdir()
    Path("g").rename(".g.partial/old")
    with pytest.raises(KeyboardInterrupt), atomic.staged_folder("g"):
        raise KeyboardInterrupt
    assert (verified_edges(), listing()) == (1, ["g", "new.csv", "old.csv"])


def test_a_file_system_that_cannot_exchange_still_replaces(cli, monkeypatch):
    monkeypatch.setattr(atomic, "_exchange", lambda *paths: False)
    cli(*IMPORT, "new.csv")
    assert (verified_edges(), listing()) == (200_000, ["g", "new.csv", "old.csv"])
