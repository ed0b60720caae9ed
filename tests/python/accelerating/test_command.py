"""`python` is the oracle for what a script sees of its process."""

import os
import signal
import subprocess
import sys

import pytest

STOKER = [sys.executable, "-m", "stoker", "run"]

SURROUNDINGS = """
import signal, sys
print(__name__, __file__, __spec__ and __spec__.name, sys.argv, sys.path, sys.stdin.read())
print([signal.getsignal(each) for each in signal.valid_signals()], "torch" in sys.modules)
print(sys.stdout.write_through, sys.stdout.errors, getattr(sys, "customised", None))
sys.exit(7)
"""

RANKS = """
import os, subprocess, sys
assert "torch" not in sys.modules
import torch, torch.multiprocessing as mp
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

def train(rank):
    os.environ["RANK"] = str(rank)
    ring = Data(edge_index=torch.stack([torch.arange(8).roll(-1), torch.arange(8)]), num_nodes=8)
    loader = NeighborLoader(ring, [1], torch.arange(8)[rank::2], batch_size=4)
    print(rank, [batch.n_id.tolist() for batch in loader], flush=True)

if __name__ == "__main__":
    for rank, method in enumerate(["fork", "spawn"]):
        child = mp.get_context(method).Process(target=train, args=[rank])
        child.start()
        child.join()
"""


def run(*command, folder, **options):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("flags", "start"), [([], ["job.py"]), (["-u"], ["-m", "job"]), ([], ["test"])]
)
def test_the_script_sees_what_it_would_under_python(flags, start, tmp_path):
    """A program is named `test` too."""
    for name in ("job.py", "test/__main__.py", "site/sitecustomize.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(SURROUNDINGS)
    (tmp_path / "site/sitecustomize.py").write_text("import sys; sys.customised = True")
    own = ["--help", "-m", "--", "a b", "", "--no-layers"]
    options = {"folder": tmp_path, "input": "typed", "env": os.environ | {"PYTHONPATH": "site"}}
    plain = run(sys.executable, *flags, *start, *own, **options)
    ours = run(sys.executable, *flags, *STOKER[1:], *start, *own, **options)
    assert (ours.returncode, ours.stdout) == (7, plain.stdout) and plain.stdout.endswith("True\n")
    assert ours.stderr == "stoker: took over nothing in the main process\n"


def test_a_traceback_has_only_the_scripts_frames(tmp_path):
    (tmp_path / "job.py").write_text("1 / 0")
    plain, ours = (run(*start, "job.py", folder=tmp_path) for start in (STOKER[:1], STOKER))
    assert ours.returncode == 1 and ours.stderr.startswith(plain.stderr)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_script_itself(number, tmp_path):
    (tmp_path / "job.py").write_text("import os; print(os.getpid(), flush=True); input()")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*STOKER, tmp_path / "job.py"], **pipes) as job:
        assert int(job.stdout.readline()) == job.pid
        job.send_signal(number)
        assert job.wait() == -number


def test_forked_and_spawned_ranks_are_taken_over_under_another_program(tmp_path):
    (tmp_path / "job.py").write_text(RANKS)
    done = run(*STOKER, "env", sys.executable, "-Wignore", "job.py", folder=tmp_path)
    assert done.stdout == "0 [[0, 2, 4, 6, 1, 3, 5, 7]]\n1 [[1, 3, 5, 7, 2, 4, 6, 0]]\n"
    assert done.stderr.splitlines() == [
        "stoker, rank 0: took over NeighborSampler (1 sampler), NeighborLoader (1 loader)",
        "stoker, rank 1: took over NeighborSampler (1 sampler), NeighborLoader (1 loader)",
        "stoker: took over nothing in the main process",
    ]


def test_a_missing_script_is_named(cli):
    status, _, complaint = cli("run", "trian.py")
    assert status == 2 and "trian.py is no script" in complaint
