"""The facts that go above the findings."""

from collections import Counter
from collections.abc import Iterator

from stoker.doctor.evidence import Evidence
from stoker.monitor.fields import slowdowns
from stoker.monitor.readings import DRIVER_PROBLEMS, Gpu
from stoker.monitor.text import figure, sentence
from stoker.profiler.breakdown import detail_lines, timing_lines

_MOST_RANKS_SHOWN = 4


def overview(evidence: Evidence) -> Iterator[str]:
    yield from (f"{sentence(note)}." for note in evidence.notes)
    if evidence.machine:
        yield from (f"{name:22}{seen}" for name, seen in checks(evidence).items())
        return
    timings = evidence.timings
    if len(timings) > _MOST_RANKS_SHOWN:  # then the slowest rank, and the one that waits longest
        ordered = sorted(timings, key=lambda timing: timing.share("communication"))
        timings = [ordered[0], ordered[-1]]
    for timing in timings:
        yield from timing_lines(timing, show_rank=len(timings) > 1)
    for profile in evidence.profiles[:1]:
        yield from detail_lines(profile)
    for gpu in evidence.gpus:
        if not len(series := evidence.history(gpu)) and gpu.error:
            continue  # its finding says all that is known
        yield (
            f"GPU {gpu.label}{f' ({gpu.name})' if gpu.name else ''}: "
            f"utilisation {figure(series.mean('utilization.gpu'), '%')}, "
            f"peak memory {figure(series.peak('memory.used'), ' MiB')}, "
            f"power {figure(series.mean('power.draw'), ' W')}"
        )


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
    seen |= {f"GPU {gpu.label}": gpu.error or _gpu_check(evidence, gpu) for gpu in gpus}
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
