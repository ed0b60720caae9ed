"""Why is the GPU's stream without a kernel, when the loader is not to blame?"""

from stoker.doctor.evidence import Evidence
from stoker.doctor.finding import Finding, costing
from stoker.doctor.trace import Trace

_COPY_SHARE = 0.15
_SYNC_SHARE = 0.15
_LAUNCH_SHARE = 0.3
_TINY_KERNEL_MICROSECONDS = 30
_FEWEST_KERNELS = 100
_BUSY_PERCENT = 70


def transfer_bound(evidence: Evidence) -> Finding | None:
    timings = [*evidence.timings, *(trace.timing for trace in evidence.traces)]
    timing = next((t for t in timings if t.on_gpu and t.share("copy") >= _COPY_SHARE), None)
    if timing is None:
        return None
    text = f"{timing.portion('copy')} are copies between host and GPU, with no kernel running."
    fix = (
        "Keep the data on the GPU, or in float16. For graphs, `stoker.NeighborLoader(..., "
        'device="cuda")` copies while the model computes.'
    )
    trace = _worst(evidence, "copy")
    if trace is None or trace.pageable_bytes > trace.pinned_bytes:
        fix = f"Use `pin_memory=True` and `.to(device, non_blocking=True)`. {fix}"
    if trace and (size := trace.pageable_bytes + trace.pinned_bytes):
        text += (
            f" They move {size / max(trace.timing.steps, 1) / 1e6:,.1f} MB a step, "
            f"{trace.pageable_bytes / size:.0%} of it in pageable memory."
        )
    return costing(timing.share("copy"), "transfer-bound", text, fix)


def sync_bound(evidence: Evidence) -> Finding | None:
    trace = _worst(evidence, "sync")
    if trace is None or (share := trace.timing.share("sync")) < _SYNC_SHARE:
        return None
    lines = f" They come from {'; '.join(trace.sync_lines)}." if trace.sync_lines else ""
    return costing(
        share,
        "sync-bound",
        f"The host waits for the GPU {_per_step(trace, trace.syncs)}, and the GPU then idles "
        f"{share:.0%} of the time until it is given work again.{lines}",
        "Take `.item()`, `.cpu()`, `print(tensor)` and boolean masks out of the step: add up "
        "`loss.detach()` on the GPU, and read it once an epoch.",
    )


def launch_bound(evidence: Evidence) -> Finding | None:
    trace = _worst(evidence, "launch")
    if trace is None or (share := trace.timing.share("launch")) < _LAUNCH_SHARE:
        return None
    tiny = trace.median_kernel_microseconds <= _TINY_KERNEL_MICROSECONDS
    # Tracing slows launches, so it can open gaps in a GPU that is otherwise kept busy.
    loads = [series.mean("utilization.gpu") or 0 for _, series in evidence.used_gpus()]
    if not tiny or trace.kernels < _FEWEST_KERNELS or min(loads, default=0) >= _BUSY_PERCENT:
        return None
    return costing(
        share,
        "launch-bound",
        f"Kernels are launched {_per_step(trace, trace.kernels)}, and the median one takes "
        f"{trace.median_kernel_microseconds:.0f} µs; the GPU idles {share:.0%} of the time "
        "between them.",
        "Raise `batch_size`, pass `fused=True` to the optimiser, or use "
        '`torch.compile(model, mode="reduce-overhead")`.',
    )


def _worst(evidence: Evidence, stage: str) -> Trace | None:
    return max(evidence.traces, key=lambda trace: trace.timing.share(stage), default=None)


def _per_step(trace: Trace, count: int) -> str:
    steps = trace.timing.steps
    return f"{count / steps:,.0f} times a step" if steps else f"{count:,} times"
