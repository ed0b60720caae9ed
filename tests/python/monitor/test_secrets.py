"""A process's arguments reach no file unasked, even from a title that holds them all."""

import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from oracles import nvml
from stoker.monitor.readings import Process

TITLE = "train.py --token=s3cret --data https://user:s3cret@host/s3cret"


@pytest.mark.parametrize(
    ("title", "command"),
    [
        (TITLE, "train.py"),
        ("/usr/bin/python3 train.py keys/s3cret", "python3"),
        ("  train.py\ts3cret", "train.py"),
        ("TOKEN=s3cret python", "TOKEN"),
        ("https://user:s3cret@host/path", "https"),
        ("worker?key=s3cret", "worker"),
        ("worker:s3cret", "worker"),
        ("ray::Trainer.fit(s3cret)", "ray::Trainer.fit"),
        (r"C:\Program Files\app.exe --key s3cret.exe", r"C:\Program Files\app.exe"),
        ("/opt/conda-24.1/bin/python3.11", "python3.11"),
        ("VLLM::EngineCore_0", "VLLM::EngineCore_0"),
    ],
)
def test_a_command_is_only_the_program(title, command):
    assert Process(1, arguments=[title]).command == command


def test_a_program_may_be_in_a_folder_with_spaces(tmp_path):
    program = tmp_path / "My Files@2" / "python"
    program.parent.mkdir()
    program.touch()
    assert Process(1, arguments=[str(program)]).command == "python"


@pytest.fixture(scope="module")
def script():
    """Puts two processes on a GPU: one with a title, and one with ordinary arguments."""
    with (
        subprocess.Popen([TITLE, "600"], executable=shutil.which("sleep")) as titled,
        subprocess.Popen(["sh", "-c", "read _", "s3cret"], stdin=subprocess.PIPE) as plain,
    ):
        yield f"processes={titled.pid}:512,{plain.pid}:256"
        titled.kill()


def test_a_recording_and_its_report_hold_the_program_alone(script, cli, tmp_path):
    recording, page = tmp_path / "run.csv", tmp_path / "run.html"
    job = ["bash", "-c", f"exec -a '{TITLE}' sleep 0.2"]
    nvml.stoker("record", "--out", recording, "--interval", "0.05", "--", *job, script=script)
    assert cli("report", recording, "--out", page)[0] == 0
    for path in (recording, page):
        assert "train.py" in path.read_text() and "s3cret" not in path.read_text()


def test_json_and_pipes_get_arguments_only_when_asked(script):
    code = """
import stoker, stoker.cli
print([p["full_command"] for p in stoker.gpus()["gpus"][0]["processes"]])
for flags in ([], ["--json"]):
    try: stoker.cli.main(["gpus", *flags])
    except SystemExit: pass"""
    unasked = subprocess.check_output([sys.executable, "-c", code], env=nvml.environment(script))
    assert unasked.startswith(b"[['train.py'], ['sh']]")
    assert unasked.count(b"train.py") == 4 and b"s3cret" not in unasked
    [gpu] = json.loads(nvml.stoker("gpus", "--json", "--arguments", script=script).stdout)["gpus"]
    assert gpu["processes"][1]["full_command"] == ["sh", "-c", "read _", "s3cret"]


def test_a_terminal_shows_them(script):
    ours, theirs = pty.openpty()
    subprocess.run([*nvml.STOKER, "gpus"], env=nvml.environment(script), stdout=theirs, check=True)
    shown = os.read(ours, 4096)
    os.close(theirs)
    os.close(ours)
    assert b"train.py --token=s3cret" in shown
