"""How `make gpu-check` survives its stages. These are stand-ins, in a tree of their own."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.alone

ROOT = Path(__file__).parents[2]

STAGES = """
import os, time
from benchmarks.table import Row

def run(name, small, out):
    yield Row(name, str(os.getpid()), "a target", False)
    exec(os.environ.get(f"IN_{name}", ""))
"""


@pytest.fixture
def check(tmp_path):
    for name in ("tests/gpu/check.py", "benchmarks/table.py"):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "tests/gpu/stages.py").write_text(STAGES)
    (tmp_path / "pip.py").touch()

    def run(*arguments, **mishaps):
        command = sys.executable, tmp_path / "tests/gpu/check.py", "--out", tmp_path / "out"
        variables = {f"IN_{stage}": code for stage, code in mishaps.items()}
        done = subprocess.run([*command, *arguments], env=variables, capture_output=True, text=True)
        assert done.stdout == (tmp_path / "out/results.md").read_text(), done.stderr
        return done.returncode, json.loads((tmp_path / "out/results.json").read_text())

    return run


def problems(stages):
    return {name: stage["problem"] for name, stage in stages.items() if stage["problem"]}


def test_a_stage_that_fails_or_crashes_costs_only_itself(check):
    status, stages = check(sage="1 / 0", pinned="os._exit(7)")
    assert status == 1
    assert problems(stages) == {
        "sage": "ZeroDivisionError: division by zero",
        "pinned": "crashed with status 7",
    }
    process = {name: row["result"] for name, stage in stages.items() for row in stage["rows"]}
    assert process.keys() == stages.keys() - {"build"}
    assert process["device"] == process["sage"] != process["gat"] != process["doctor"]


def test_named_stages_run_alone_and_add_to_the_folder(check):
    assert list(check("gat")[1]) == ["build", "device", "gat"]
    status, stages = check("loader", "sage")
    assert status == 0  # A missed target is no failure.
    assert list(stages) == ["build", "device", "gat", "sage", "loader"]


def test_a_stage_that_hangs_is_ended_and_keeps_its_rows(check):
    status, stages = check("--seconds", "5", "sage", "gat", sage="time.sleep(600)")
    assert status == 1 and stages["sage"]["rows"]
    assert stages["sage"]["problem"].startswith("ran past")
    assert stages["gat"]["problem"] == "no time was left"


def test_nothing_is_measured_without_a_gpu(check):
    status, stages = check(device="raise RuntimeError('no GPU')")
    assert (status, list(stages)) == (1, ["build", "device"])
