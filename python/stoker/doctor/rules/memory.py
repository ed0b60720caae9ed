"""Why is the GPU's memory full?"""

from stoker.doctor.evidence import Evidence
from stoker.doctor.finding import Finding, Severity
from stoker.profiler.failure import OUT_OF_MEMORY
from stoker.profiler.summary import Profile

_FULL_SHARE = 0.85
_CACHED_SHARE = 0.3  # of what is reserved


def memory_pressure(evidence: Evidence) -> Finding | None:
    found = [finding for profile in evidence.profiles if (finding := _of_rank(profile))]
    return min(
        found, key=lambda one: (one.severity != "critical", one.severity == "info"), default=None
    )


def _of_rank(profile: Profile) -> Finding | None:
    ran_out = OUT_OF_MEMORY in (profile.error or "")
    if (memory := profile.memory) is None:
        if not ran_out:
            return None
        return Finding(
            "memory-pressure",
            "critical",
            f"Memory ran out before the first step: {profile.error}",
            "Leave the data on the host, and load it in batches: `stoker.NeighborLoader(data, "
            '[15, 10], batch_size=1024, device="cuda")`.',
        )
    if not (ran_out or memory.retries or memory.peak_reserved >= _FULL_SHARE * memory.total):
        return None

    facts = [
        f"Torch reserved {_gib(memory.peak_reserved)} of the GPU's {_gib(memory.total)}, and "
        f"tensors took at most {_gib(memory.peak_allocated)}."
    ]
    peaks = sorted(memory.peak_by_stage.items(), key=lambda item: -item[1])[:3]
    if peaks:
        facts.append(f"By stage: {', '.join(f'{stage} {_gib(size)}' for stage, size in peaks)}.")
    if memory.retries:
        facts.append(f"The allocator had to empty its cache and retry {memory.retries:,} times.")
    if ran_out:
        facts.append("The run ended out of memory.")

    if profile.whole_graph_edges:
        facts.append(f"Each step takes the whole graph, with {profile.whole_graph_edges:,} edges.")
        fix = (
            "Train on sampled batches: `stoker.NeighborLoader(data, [15, 10], batch_size=1024, "
            'input_nodes=data.train_mask, device="cuda")`.'
        )
    elif memory.peak_allocated < (1 - _CACHED_SHARE) * memory.peak_reserved:
        facts.append("The rest is cache, left by batches of changing size.")
        fix = "Run with `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
    elif peaks and peaks[0][0] == "optimizer":
        fix = "Pass `fused=True` to the optimiser, or train embeddings with `sparse=True`."
    else:
        fix = 'Lower `batch_size` or `num_neighbors`, or use `torch.autocast("cuda")`.'
    severity: Severity = "critical" if ran_out else "warning" if memory.retries else "info"
    return Finding("memory-pressure", severity, " ".join(facts), fix)


def _gib(size: int) -> str:
    return f"{size / 2**30:.1f} GiB"
