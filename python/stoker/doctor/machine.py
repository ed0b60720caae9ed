"""`stoker doctor` with no arguments: is this machine fit to train on?"""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import suppress

from stoker.doctor.evidence import Evidence, Machine, Trial
from stoker.monitor.fields import slowdowns
from stoker.monitor.live import Sampler
from stoker.monitor.readings import DRIVER_PROBLEMS, Gpu
from stoker.monitor.text import figure

_START_SECONDS = 90  # importing torch from a cold network disk
_SECONDS_PER_GPU = 20


def examine() -> Evidence:
    """Takes readings during the trials, as links and clocks can be judged only under load."""
    with Sampler(0.25) as sampler:
        before = sampler.next()
        machine = _run_trials(_START_SECONDS + _SECONDS_PER_GPU * len(before.gpus))
        readings = sampler.readings()
    if readings:
        readings.snapshot = before
    machine.visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    with suppress(OSError):
        machine.shared_memory_bytes = shutil.disk_usage("/dev/shm").total
    return Evidence(readings, machine=machine)


def _run_trials(seconds: float) -> Machine:
    command = [sys.executable, "-m", "stoker.doctor.trial"]
    try:
        done = subprocess.run(command, capture_output=True, timeout=seconds)
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        output = done.stdout
        failure = f"torch crashed with status {done.returncode}: {last_words}" * bool(
            done.returncode
        )
    except subprocess.TimeoutExpired as timeout:
        output, failure = timeout.stdout or b"", f"torch did not answer within {seconds:.0f} s"
    reports = [line for line in output.splitlines() if line.startswith(b'{"torch_version"')]
    if not reports:
        return Machine(error=failure)
    machine = Machine.from_dict(json.loads(reports[-1]))
    if failure:
        machine.trials.append(Trial(f"cuda:{len(machine.trials)}", error=failure))
    return machine


def checks(evidence: Evidence) -> dict[str, str]:
    """What was looked at and what was seen, sound or not."""
    machine, readings = evidence.machine, evidence.readings
    if machine is None or readings is None:
        return {}
    snapshot, host, gpus = readings.snapshot, evidence.host, evidence.gpus
    driver = f"{snapshot.driver_version}, for CUDA up to {snapshot.cuda_version or 'n/a'}"
    problem = DRIVER_PROBLEMS.get(snapshot.driver_state)
    torch_build = f"built for CUDA {machine.torch_cuda}" if machine.torch_cuda else "without CUDA"
    quota, shared = host.peak("cpu.quota"), machine.shared_memory_bytes
    visible = machine.visible_devices
    seen = {
        "Driver": problem[0] if problem else driver,
        "torch": f"{machine.torch_version}, {torch_build}" if machine.torch_version else "failed",
        "Stoker": f"built {'with' if machine.stoker_cuda else 'without'} CUDA",
        "CUDA_VISIBLE_DEVICES": "not set" if visible is None else repr(visible),
        "CPU": f"{figure(host.peak('cpu.cores'))} cores, "
        f"{f'a quota of {quota:g}' if quota else 'no quota'}; torch's threads: {machine.threads}",
        "/dev/shm": "missing" if shared is None else f"{shared / 2**30:.2f} GiB",
    }
    seen |= {f"GPU {gpu.index}": gpu.error or _gpu_check(evidence, gpu) for gpu in gpus}
    if peers := [peer for gpu in gpus for peer in gpu.peers if peer.index > gpu.index]:
        paths = Counter(peer.path or "unknown" for peer in peers)
        seen["Peer access"] = (
            f"{sum(bool(peer.access) for peer in peers)} of {len(peers)} pairs; "
            + ", ".join(f"{count} over {path}" for path, count in paths.items())
        )
    for trial in machine.trials:
        result = f"{trial.name} learned, and multiplied at {trial.teraflops:.1f} TFLOP/s"
        seen[f"Trial on {trial.device}"] = trial.error or result
    return seen


def _gpu_check(evidence: Evidence, gpu: Gpu) -> str:
    def best(name: str) -> str:
        return figure(evidence.history(gpu).peak(name))

    facts = [
        gpu.name or "unnamed",
        f"up to {best('clocks.current.sm')} of {best('clocks.max.sm')} MHz",
        *slowdowns(gpu.values.get("clocks_event_reasons.active", 0)),
        f"PCIe gen {best('pcie.link.gen.current')} x{best('pcie.link.width.current')}",
    ]
    if gpu.nvlinks:
        facts.append(f"{best('nvlink.active')} of {len(gpu.nvlinks)} NVLinks")
    if gpu.licensed is not None:
        facts.append("licensed" if gpu.licensed else "unlicensed")
    return ", ".join(facts)
