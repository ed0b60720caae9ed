"""`stoker doctor --try` on real processes."""

import json
import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from oracles.planted import HERE
from stoker.doctor.trying import contest
from stoker.doctor.trying.contest import Entrant
from stoker.doctor.trying.fixes import AS_IT_IS, Fix
from stoker.doctor.trying.runner import Runner

pytestmark = pytest.mark.alone

PYTHON = sys.executable


@pytest.fixture(autouse=True)
def _a_users_folder(tmp_path, monkeypatch):
    """Afterwards the checkpoint is as it was, and nothing else is left on disk or running."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(contest, "allowed_cores", lambda: 1)
    shutil.copy(HERE / "untidy.py", "train.py")
    Path("best.pt").write_text("a week's training")
    Path("news").touch()
    yield
    assert sorted(os.listdir()) == ["best.pt", "news", "train.py"]  # noqa: PTH208
    assert Path("best.pt").read_text() == "a week's training"
    pids = Path("news").read_text().split()
    assert "saved" not in pids
    living = [psutil.Process(pid) for pid in map(int, pids) if psutil.pid_exists(pid)]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in living)


def run(*command, fix=AS_IT_IS, steps=None):
    with Runner(command, steps, 200, lambda _: None) as runner:
        return runner.run(fix)


def test_it_finds_the_fix(cli):
    command = PYTHON, "train.py", "endless", "--token=hunter2"
    status, out, err = cli("doctor", "--try", "--json", "--steps=26", "--", *command)
    assert status == 0 and err.index("several times") < err.index("Run 1: as it is")
    found = json.loads(out)
    [trial] = [trial for trial in found["trials"] if trial["fix"] == found["recommended"]]
    assert trial["fix"] == "workers=8" and trial["speedup"] > 2 and not trial["changes_numbers"]
    assert trial["keep"] == ["Pass `num_workers=8, persistent_workers=True` to each DataLoader."]
    assert found["unit"] == "sample" and 0.01 < found["baseline"]["seconds"] < 0.015
    assert "hunter2" not in out


def test_ranks_are_timed_together_and_all_stopped():
    torchrun = PYTHON, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    done = run(*torchrun, "--nproc-per-node=2", "train.py", "endless", steps=12)
    assert (done.failure, done.ranks, done.ended) == (None, 2, False)
    assert 0.005 < Entrant(AS_IT_IS, [done]).seconds < 0.009


def test_a_script_that_ends_first_is_timed_too():
    done = run(PYTHON, "train.py", "short")
    assert (done.failure, done.ended, done.record.laps[-1][:2]) == (None, True, [5, 20])


def test_a_fix_that_breaks_the_script_is_a_failure():
    done = run(PYTHON, "train.py", "fragile", fix=Fix("", "", "", changes={"workers": 1}))
    assert done.failure == "it ended with KeyError" and "no database" in done.output
    Path("news").write_text(Path("news").read_text().replace("saved", ""))  # at its own exit


def test_what_lost_its_parent_and_its_environment_is_stopped_too():
    assert run("sh", "-c", "env -i sleep 100 & echo $! >> news; sleep 0.1").ended


def test_few_steps_do_not_time_only_what_workers_made_ahead():
    done = run(PYTHON, "train.py", "endless", fix=Fix("", "", "", changes={"workers": 2}), steps=5)
    assert done.record.laps[-1][0] >= 12


def test_ctrl_c_does_not_reach_the_script(cli):
    assert cli("doctor", "--try", "--", PYTHON, "train.py", "interrupt")[0] == 130


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--try", "--", PYTHON, "-I", "train.py", "endless"], "python -I"),
        (["--try", "--time-limit=1", "--", "sleep", "100"], "raise --time-limit"),
        (["--try", "--", "sh", "-c", "echo no such flag; exit 3"], "status 3. Its last lines were"),
        (["--try", "--", "true"], "fewer than the 5 training steps"),
        (["--try", "--steps=2", "--", "true"], "at least 5"),
        (["--try", "--", "no-such-program"], "cannot run"),
        (["--try", "--", "/no/such/docker", "run"], "put it first"),
        (["--try"], "--try goes with a command"),
        (["--time-limit=9", "--", "true"], "--time-limit with --try"),
    ],
)
def test_mistakes(cli, arguments, message):
    status, out, err = cli("doctor", *arguments)
    assert (status, out) == (2, "") and message in err
