import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from oracles import nvml
from stoker.monitor.saved import read_readings

pytestmark = pytest.mark.alone

FIRST_LINE = "# stoker recording, format 1\n"


def start(path, *command, script=""):
    """A recorder that has written a few readings."""
    arguments = [*nvml.STOKER, "record", "--out", path, "--interval", "0.05", *command]
    process = subprocess.Popen(arguments, env=nvml.environment(script), start_new_session=True)
    while not path.exists() or path.read_text().count(",host,") < 5:
        assert process.poll() is None
        time.sleep(0.02)
    return process


def test_history_survives_a_kill_and_grows_on(tmp_path):
    path = tmp_path / "run.csv"
    recorder = start(path, script="gpus=2 1.mig=3:700 util=10")
    assert "another `stoker record`" in nvml.stoker("record", "--out", path).stderr
    recorder.kill()
    recorder.wait()
    with path.open("a") as file:
        file.write("1766690000.5,0,9")  # as if it died in the middle of a row
    before = read_readings(path)
    assert before.notes == [] and before.of("0").mean("utilization.gpu") == 10
    assert before.of("1:3").mean("memory.used") == 700
    assert before.of("1").mean("utilization.gpu") is None

    assert nvml.stoker("record", "--out", path, "--", "true", script="util=90").returncode == 0
    after = read_readings(path)
    assert after.notes == [] and after.snapshot.gpus[0].values["utilization.gpu"] == 90
    assert len(after.of("0").rows(after.of("0")["utilization.gpu"] == 10)) == len(before.of("0"))


def test_the_command_keeps_its_output_and_status_and_is_measured(tmp_path):
    burn = "import sys, time\nwhile time.process_time() < 0.4: pass\nprint(sys.argv[1:]); exit(7)"
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", burn, "--token=secret"]
    done = nvml.stoker("record", "--out", tmp_path / "run", "--interval", "0.05", "--", *command)
    assert (done.returncode, done.stdout) == (7, "['--token=secret']\n")
    host = read_readings(tmp_path / "run").of("host")
    assert host.peak("job.cpu") > 10 and host.peak("cpu.utilization") > 0


def test_arguments_are_not_recorded(tmp_path):
    code = f"import subprocess as s; s.run({[*nvml.STOKER, 'record', '-o', 'run', 'true']})"
    environment = nvml.environment("processes=parent:100")
    subprocess.run([sys.executable, "-c", code, "secret"], env=environment, cwd=tmp_path)
    [process] = read_readings(tmp_path / "run").snapshot.gpus[0].processes
    assert process.arguments == [sys.executable]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_command(tmp_path, number):
    recorder = start(tmp_path / "run", "--", "sleep", "60")
    recorder.send_signal(number)
    assert recorder.wait(10) == 128 + number


@pytest.mark.parametrize(
    "content",
    [
        "mine",
        "timestamp,index,utilization.gpu\n1766690000,0,9",
        f"{FIRST_LINE}timestamp,index,utilization.gpu",
        f"{FIRST_LINE}timestamp,index,memory.used\n1766690000,0,9\n",
        f"{FIRST_LINE}timestamp,index,utilization.gpu\n1766690000,0,9\n# the fan was off here",
        "# stoker recording, format 2\ntimestamp,index,utilization.gpu\n1766690000,0,9",
    ],
)
def test_another_file_is_left_alone(cli, tmp_path, content):
    (tmp_path / "notes").write_text(content)
    status, _, err = cli("record", "--out", tmp_path / "notes", "--", "true")
    assert status == 2 and "not a recording" in err
    assert (tmp_path / "notes").read_text() == content


def test_a_recording_of_the_release_grows_in_its_own_columns(tmp_path):
    [original] = (Path(__file__).parents[1] / "release").glob("**/recording.csv")
    path = Path(shutil.copyfile(original, tmp_path / "run.csv"))
    assert nvml.stoker("record", "--out", path, "--", "true", script="util=12").returncode == 0
    before, after = original.read_text(), path.read_text()
    assert after.startswith(before) and "power.draw.instant" not in before
    assert len({line.count(",") for line in after.splitlines() if line[0] != "#"}) == 1
    old, *_, new = (json.loads(line[1:]) for line in after.splitlines() if line[:2] == "#{")
    assert new["gpus"][0].keys() == old["gpus"][0].keys()
    readings = read_readings(path)
    assert readings.notes == [] and readings.of("0")["utilization.gpu"][-1] == 12


def test_without_a_driver_the_host_is_recorded(tmp_path):
    done = nvml.stoker("record", "--out", tmp_path / "run", "--", "true", script="init=!9")
    assert done.returncode == 0 and "no NVIDIA driver" in done.stderr
    assert list(read_readings(tmp_path / "run").series) == ["host"]
