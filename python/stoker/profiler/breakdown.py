"""Timings as lines of text."""

from collections.abc import Iterator, Sequence

from stoker.monitor.text import printable
from stoker.profiler.summary import STAGES, Loader, Profile, Timing

LABELS = {
    "loader": "waiting for the loader",
    "copy": "copies",
    "optimizer": "optimiser",
    "compute": "kernels",
    "sync": "idle after a synchronisation",
    "launch": "idle between launches",
}
_BAR_CELLS = 24
_SMALLEST_SHARE = 0.0005


def stages_of(timings: Sequence[Timing]) -> list[str]:
    """Those that took any time, in a step's order."""
    order = [*STAGES[:-1], "compute", "sync", "launch", "other"]
    return [s for s in order if any(timing.share(s) >= _SMALLEST_SHARE for timing in timings)]


def timing_lines(timing: Timing, *, show_rank: bool = False) -> Iterator[str]:
    rank = f"Rank {timing.rank}: " if show_rank else ""
    clock = " on the GPU" if timing.on_gpu else ""
    if timing.steps:
        steps = f"{timing.steps:,} step{'s' * (timing.steps > 1)}"
        yield f"{rank}{timing.milliseconds():.1f} ms a step{clock}, over {steps}"
    else:
        yield f"{rank}{timing.seconds:.2f} s{clock}, with no steps marked"
    yield from _stage_lines(timing)


def _stage_lines(timing: Timing) -> Iterator[str]:
    for stage in stages_of([timing]):
        share = timing.share(stage)
        figures = f"{timing.milliseconds(stage):9.2f} ms {share:6.1%}"
        bar = "█" * round(share * _BAR_CELLS)
        yield f"  {LABELS.get(stage, stage):28}{figures}  {bar}".rstrip()


def detail_lines(profile: Profile) -> Iterator[str]:
    if profile.evaluation and (timing := profile.evaluation.timing).seconds:
        yield (
            f"Validation and test: {timing.milliseconds():.1f} ms a batch, over {timing.steps:,} "
            f"batch{'es' * (timing.steps != 1)}; {timing.seconds / profile.seconds:.0%} of the time"
        )
        yield from _stage_lines(timing)
    if profile.model_device:
        batches = f", batches arrive on {profile.batch_device}" if profile.batch_device else ""
        yield f"The model is on {profile.model_device}{batches}"
    if profile.loader and profile.loader.batches:
        yield from _loader_lines(profile.loader)
    if profile.scopes:
        yield "Scopes, over the whole run"
    for name, seconds in profile.scopes.items():
        gpu = f", {profile.gpu_scopes[name]:.3f} s on the GPU" if name in profile.gpu_scopes else ""
        yield f"  {printable(name):28}{seconds:9.3f} s{gpu}"


def _loader_lines(loader: Loader) -> Iterator[str]:
    name = printable(loader.name)
    if loader.kind == "stoker" and not loader.workers:
        depth = loader.queued / loader.batches
        yield f"Stoker's {name} on {loader.backend}, for each batch (queue depth {depth:.1f})"
    else:
        yield f"{name} with num_workers={loader.workers}, for each batch"
    for part, seconds in loader.part_seconds.items():
        line = f"  {part:28}{1000 * seconds / loader.batches:9.2f} ms"
        if (size := loader.part_bytes.get(part)) and seconds:
            line += f" {size / loader.batches / 1e6:8.2f} MB {size / seconds / 1e9:7.2f} GB/s"
        if seconds >= _SMALLEST_SHARE * loader.waited:
            yield line
