"""Is the model waiting for data?"""

from math import ceil

from stoker.doctor.evidence import Evidence
from stoker.doctor.finding import Finding, costing
from stoker.profiler.summary import Loader, Timing

_WAITING_SHARE = 0.15
_LEAST_WAIT_MILLISECONDS = 1.0  # a worker takes almost this long to hand over a ready batch
_SATURATED_CPU_PERCENT = 85
_MOST_WORKERS = 32

_OWNERS = {"pyg": "PyG's ", "graphs": "PyG's ", "stoker": "Stoker's "}
_PARTS = {
    "dataset": "reading the dataset",
    "collate": "collating",
    "sample": "sampling neighbours",
    "deduplicate": "de-duplicating",
    "gather": "gathering features",
    "hops": "waiting for other ranks' neighbours",
    "exchange": "fetching other ranks' rows",
    "copy": "copying to the GPU",
    "workers": "waiting for its workers",
    "start": "starting each pass",
}
_ON_DEMAND = (
    "If graphs are built or transformed on demand, and not at random, do that once, with "
    "`pre_transform=` or `list(dataset)`."
)


def input_bound(evidence: Evidence) -> Finding | None:
    """Judged by the typical rank: one that alone waits is a straggler."""
    timings = sorted(evidence.timings, key=lambda timing: timing.share("loader"))
    if not timings:
        return None
    timing = timings[(len(timings) - 1) // 2]
    profile = next((p for p in evidence.profiles if p.timing is timing), None)
    who = "The GPU has nothing to do" if timing.on_gpu else "Training waits"
    if _waits(timing, share := timing.share("loader")):
        text = f"{who} for {timing.portion('loader')}, until the loader gives a batch."
        return _finding(evidence, share, text, timing, profile.loader if profile else None)
    if profile and (apart := profile.evaluation) and profile.seconds:
        share = apart.timing.stages.get("loader", 0) / profile.seconds
        if _waits(apart.timing, share):
            text = (
                f"Validation and the test take {apart.timing.seconds / profile.seconds:.0%} of the "
                f"time, and wait for their loader for {apart.timing.portion('loader', 'batch')}."
            )
            return _finding(evidence, share, text, apart.timing, apart.loader)
    return None


def _waits(timing: Timing, share: float) -> bool:
    return share >= _WAITING_SHARE and timing.milliseconds("loader") >= _LEAST_WAIT_MILLISECONDS


def _finding(
    evidence: Evidence, share: float, text: str, timing: Timing, loader: Loader | None
) -> Finding:
    if loader is None:
        return costing(share, "input-bound", text, _fix_from_a_trace(evidence, timing))
    part = max(loader.part_seconds, key=loader.part_seconds.__getitem__, default=None)
    if part and (seconds := sum(loader.part_seconds.values())):
        owner = _OWNERS.get(loader.kind, "The ")
        workers = f", with num_workers={loader.workers}," * loader.uses_workers
        text += (
            f" {owner}{loader.name}{workers} spends {loader.part_seconds[part] / seconds:.0%} "
            f"of its time {_PARTS.get(part, part)}."
        )
    return costing(share, "input-bound", text, _fix(evidence, timing, loader, part))


def _fix(evidence: Evidence, timing: Timing, loader: Loader, part: str | None) -> str:
    if loader.kind == "pyg":
        return (
            f"Replace it with `stoker.{'Link' * ('Link' in loader.name)}NeighborLoader(..., "
            'device="cuda")`, which takes the same arguments and samples and gathers on the GPU.'
        )
    if loader.kind == "graphs" and not loader.iterable:
        fix = (
            "Replace it with `stoker.DataLoader`, which takes the same arguments and collates the "
            "graphs in C++; `stoker run train.py` does so with no edit."
        )
        return fix if part == "collate" else f"{fix} {_ON_DEMAND}"
    if loader.unpacked:
        workers = _more_workers(evidence, timing, loader, part)
        return f"It handles each graph in Python, as {loader.unpacked}. {_ON_DEMAND} {workers}"
    if loader.kind == "stoker" and "collate" in loader.part_seconds:
        return "Give the loader more cores with `threads=`, or raise `batch_size`."
    if loader.kind == "stoker":
        if part in ("hops", "exchange") and "hops" in loader.part_seconds:
            return "Partition the graph with more `--replicas`, or store its rows in float16."
        if part == "exchange":
            return "Give the distributed table a larger `cache=`, or store its rows in float16."
        if not timing.on_gpu:
            return "Lower `num_neighbors`, or give the loader more cores with `threads=`."
        if part in ("gather", "copy"):
            return (
                "Keep more features on the GPU: raise the loader's `gpu_memory=`, or store them "
                "in float16."
            )
        if loader.backend == "cpu":
            return (
                'Sample on the GPU: pass `device="cuda"`, and raise `gpu_memory=` to fit the graph.'
            )
        return "Raise `batch_size`, or lower `num_neighbors`."
    return _more_workers(evidence, timing, loader, part)


def _more_workers(evidence: Evidence, timing: Timing, loader: Loader, part: str | None) -> str:
    if part == "start" and loader.workers and not loader.persistent_workers:
        return "Pass `persistent_workers=True` to the DataLoader, to start its workers only once."

    if loader.workers:
        needs_cores = (evidence.host.mean("cpu.utilization") or 0) >= _SATURATED_CPU_PERCENT
    else:
        needs_cores = loader.computed > loader.waited / 2
    cores = max(1, int((evidence.allowed_cores() or _MOST_WORKERS) / len(evidence.timings)))
    most = min(cores, _MOST_WORKERS) if needs_cores else _MOST_WORKERS
    wanted = _workers_to_keep_up(timing, loader.workers)
    cheaper = "make items cheaper: preprocess them once, index whole batches, or move it to the GPU"
    if most <= loader.workers:
        return f"Its {loader.workers} workers have all the CPU they can get, so {cheaper}."
    options = [f"num_workers={min(wanted, most)}", "persistent_workers=True"]
    options += ["prefetch_factor=4"] * (loader.workers > 0 and (loader.prefetch_factor or 2) < 4)
    options += ["pin_memory=True"] * (timing.on_gpu and not loader.pin_memory)
    fix = f"Pass `{', '.join(options)}` to the DataLoader."
    return fix if wanted <= most else f"{fix} It would take {wanted} to keep up, so also {cheaper}."


def _fix_from_a_trace(evidence: Evidence, timing: Timing) -> str:
    trace = next((trace for trace in evidence.traces if trace.timing is timing), None)
    if trace is None or trace.loader_has_workers is None:
        return "Prepare batches ahead, in a `DataLoader` with `num_workers=4` or on a thread."
    pin = ", pin_memory=True" * (trace.pageable_bytes > trace.pinned_bytes)
    if trace.loader_has_workers:
        factor = _workers_to_keep_up(timing, 1) - 1
        return (
            f"Multiply the DataLoader's `num_workers` by {factor}, with `prefetch_factor=4{pin}`."
        )
    workers = min(_workers_to_keep_up(timing, 0), _MOST_WORKERS)
    return f"It loads in the training process: pass `num_workers={workers}{pin}` to the DataLoader."


def _workers_to_keep_up(timing: Timing, workers: int) -> int:
    """Enough to make a batch in the time that the rest of a step takes, and some to spare."""
    share = min(timing.share("loader"), 0.999)
    steps_per_batch = workers / (1 - share) if workers else share / (1 - share)
    return max(4 if workers == 0 else 0, ceil(1.25 * steps_per_batch) + 1)
