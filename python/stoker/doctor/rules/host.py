"""Is the host holding the job back?"""

from stoker.doctor.evidence import Evidence
from stoker.doctor.finding import Finding, costing
from stoker.monitor.text import figure, sentence

_STARVED_SHARE = 0.2
_THROTTLED_PERCENT = 25
_SWAP_IN_MEGABYTES = 1.0  # a second
_LEAST_SHARED_MEMORY = 1 << 30


def cpu_quota(evidence: Evidence) -> Finding | None:
    if (cores := evidence.allowed_cores()) is None:
        return None
    profiles, machine = evidence.profiles, evidence.machine
    workers = sum(profile.loader.workers for profile in profiles if profile.loader)
    threads = machine.threads if machine else sum(profile.threads for profile in profiles)
    starved = max((profile.starved or 0 for profile in profiles), default=0)
    throttled = evidence.host.mean("cpu.throttled") or 0
    is_quota = evidence.host.peak("cpu.quota") == cores
    limit = f"{'a CPU quota of ' * is_quota}{cores:g} core{'s' * (cores != 1)}"

    facts = []
    if threads > max(cores, len(profiles)) or workers > cores:
        also = f" and {workers} loader workers" if workers else ""
        facts.append(f"the job runs {threads} torch threads{also} on {limit}")
        if starved >= _STARVED_SHARE:
            facts.append(f"the training thread waits for a core {starved:.0%} of the time")
        elif not (machine and threads >= 2 * cores):
            facts.clear()
    measured = len(facts) == 2
    if throttled >= _THROTTLED_PERCENT and not machine:
        facts.append(f"the container used up {limit} in {throttled:.0f}% of its periods")
    if not facts:
        return None

    ranks = max(len(profiles), 1)
    each = max(1, int(cores / ranks))
    keep = min(workers // ranks, each)
    fix = f"Run with `OMP_NUM_THREADS={max(1, each - keep)}`"
    fix += f" and `num_workers={keep}`" if workers > cores else ""
    fix += ", and remove any larger `torch.set_num_threads()`."
    fix += " Or raise the quota: `docker run --cpus`." if is_quota else ""
    text = f"{sentence('; '.join(facts))}."
    if measured:
        return costing(starved, "cpu-quota", text, fix)
    return Finding("cpu-quota", "warning", text, fix)


def host_swapping(evidence: Evidence) -> Finding | None:
    """Pages that leave and stay out cost nothing; those that come back stall whoever needs them."""
    host = evidence.host
    if (rate := host.mean("swap.in") or 0) < _SWAP_IN_MEGABYTES:
        return None
    return Finding(
        "host-swapping",
        "warning",
        f"The host reads {rate:.0f} MB/s back from swap, with {figure(host.peak('ram.used'))} of "
        f"{figure(host.peak('ram.total'), ' MiB')} of RAM in use.",
        "Lower `num_workers`, as each may copy the dataset, or map the graph from disk with "
        "`stoker.open(STORE)`.",
    )


def shm_small(evidence: Evidence) -> Finding | None:
    size = evidence.machine.shared_memory_bytes if evidence.machine else None
    if size is None or size >= _LEAST_SHARED_MEMORY:
        return None
    return Finding(
        "shm-small",
        "warning",
        f"/dev/shm holds {size >> 20} MiB. DataLoader workers and NCCL pass data through it, and "
        "crash with a bus error when it is full.",
        "Start the container with `docker run --shm-size=8g`.",
    )
