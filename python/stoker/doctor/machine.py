"""`stoker doctor` with no arguments: is this machine fit to train on?"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress

from stoker.doctor.evidence import Evidence, Machine, Trial
from stoker.monitor.live import Sampler

_START_SECONDS = 90  # importing torch from a cold network disk
_SECONDS_PER_GPU = 20


def examine() -> Evidence:
    """Takes readings during the trials, as links and clocks can be judged only under load."""
    with Sampler(0.25) as sampler:
        before = sampler.next()
        machine = _run_trials(_START_SECONDS + _SECONDS_PER_GPU * len(before.gpus))
        if readings := sampler.readings():
            readings.snapshot = sampler.with_faults(before)
    machine.visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    with suppress(OSError):
        machine.shared_memory_bytes = shutil.disk_usage("/dev/shm").total
    return Evidence(readings, machine=machine)


def _run_trials(seconds: float) -> Machine:
    command = [sys.executable, "-m", "stoker.doctor.trial"]
    try:
        done = subprocess.run(command, capture_output=True, timeout=seconds)
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        crash = f"torch crashed with status {done.returncode}: {last_words}"
        output, failure = done.stdout, crash if done.returncode else ""
    except subprocess.TimeoutExpired as timeout:
        output, failure = timeout.stdout or b"", f"torch did not answer within {seconds:.0f} s"
    reports = [line for line in output.splitlines() if line.startswith(b'{"torch_version"')]
    if not reports:
        return Machine(error=failure)
    machine = Machine.from_dict(json.loads(reports[-1]))
    if failure:
        machine.trials.append(Trial(f"cuda:{len(machine.trials)}", error=failure))
    return machine
