"""`stoker doctor -- COMMAND`, on real scripts with planted faults."""

import json
import os
import re
import subprocess
import sys

import pytest

from oracles import nvml
from oracles.planted import HERE, doctor, truth

pytestmark = pytest.mark.alone

PYTHON = sys.executable
TORCHRUN = [PYTHON, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
OF_THE_MACHINE = {"no-gpu", "not-on-gpu", "driver-mismatch", "host-swapping"}


def test_a_slow_dataset_and_its_fix(cli, tmp_path):
    before, after = tmp_path / "before.json", tmp_path / "after.json"
    findings, _, done = doctor(PYTHON, "slow_dataset.py", options=["--out", before])
    assert findings.keys() - OF_THE_MACHINE == {"input-bound"}
    found = findings["input-bound"]
    assert found["share"] == pytest.approx(truth(done)["share"], abs=0.05)
    assert "reading the dataset" in found["evidence"]

    fix = re.search("`(.*?)`", found["fix"])[1].split(", ")
    findings, _, done = doctor(PYTHON, "slow_dataset.py", *fix, options=["--steps=40", "-o", after])
    assert "input-bound" not in findings
    assert done.returncode == 0 and "share" not in done.stderr  # it stopped before printing

    _, out, _ = cli("report", before, after, "--out", tmp_path / "report.html")
    assert re.search(r"^input-bound +\w+ +- +gone$", out, re.MULTILINE)
    assert re.search(r"^Step .* -\d\d%$", out, re.MULTILINE)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="the pool spins only with two cores")
def test_too_many_threads_and_their_fix():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "ACTIVE"}
    findings, _, done = doctor(PYTHON, "many_threads.py", environment=environment)
    assert findings["cpu-quota"]["share"] == pytest.approx(truth(done)["share"], abs=0.05)
    fix = re.search("`(.*?)`", findings["cpu-quota"]["fix"])[1]
    findings, _, _ = doctor("env", fix, PYTHON, "many_threads.py", environment=environment)
    assert findings.keys() <= OF_THE_MACHINE


def test_a_slow_rank_and_its_fix():
    findings, _, done = doctor(*TORCHRUN, "--nproc-per-node=2", "slow_rank.py", 0.04)
    assert findings.keys() - OF_THE_MACHINE == {"straggler"}
    assert findings["straggler"]["share"] == pytest.approx(truth(done)["share"], abs=0.05)
    assert "rank 1" in findings["straggler"]["evidence"]
    assert "logging" in findings["straggler"]["fix"]
    findings, document, done = doctor(
        *TORCHRUN, "--nproc-per-node=2", "slow_rank.py", 0, options=["--steps=20"]
    )
    assert "straggler" not in findings and len(document["timings"]) == 2 and done.returncode == 0


@pytest.fixture(scope="module")
def unwatched():
    return json.loads(subprocess.check_output([PYTHON, HERE / "eventful.py", "end"]))


@pytest.mark.parametrize(("ending", "status"), [("crash", 1), ("interrupt", 130)])
def test_the_script_is_unchanged_and_reported_however_it_ends(unwatched, tmp_path, ending, status):
    arguments, run = [ending, "--json", "--", "a b"], tmp_path / "run.json"
    findings, document, done = doctor(PYTHON, "eventful.py", *arguments, options=["--out", run])
    assert "a b" not in run.read_text()
    assert truth(done) == unwatched | {"arguments": arguments}
    assert done.returncode == status and document["timings"][0]["steps"] > 0
    assert ("memory-pressure" in findings) == (ending == "crash")


def test_the_users_sitecustomize_still_runs_and_torch_is_not_imported(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 7")
    code = "import sys, sitecustomize as s; print([s.MARK, 'torch' in sys.modules])"
    _, _, done = doctor(PYTHON, "-c", code, environment=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.stderr == "[7, False]\n"


def test_any_other_command_gets_the_readings():
    """The driver gives the host's PIDs, so the job's GPU is known only by its new memory."""
    script = (
        "gpus=2 used=0 util=0 1.used@0.3=80000 1.processes@0.3=4000001:80000 1.reasons@0.3=0x48"
    )
    findings, document, done = doctor(
        "sh", "-c", "sleep 1.3; exit 3", environment=nvml.environment(script)
    )
    assert done.returncode == 3 and document["timings"] == []
    assert (
        list(findings) == ["clock-throttled"] and "GPU 1" in findings["clock-throttled"]["evidence"]
    )


def test_a_gpu_that_dies_under_the_command_is_reported():
    script = "gpus=2 1.processes=4000001:900 1.all@0.4=!15"
    findings, _, _ = doctor("sleep", "1.3", environment=nvml.environment(script))
    assert findings["no-gpu"]["evidence"].startswith("GPU 1: earlier in these readings, lost")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sh", "train.sh"], "goes after `--`"),
        (["--steps", "3"], "--steps goes with a command"),
        (["--", "no-such-program"], "cannot run 'no-such-program'"),
        (["--out", "run.txt", "--", "false"], "must end in .json"),
    ],
)
def test_mistakes(cli, arguments, message):
    status, _, err = cli("doctor", *arguments)
    assert status == 2 and message in err
