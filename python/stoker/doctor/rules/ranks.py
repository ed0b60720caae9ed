"""Do ranks wait for each other? The rank that waits least for its collectives is the slowest, so
its wait is the cost of communicating, and what the others wait beyond that is its fault."""

from dataclasses import replace
from statistics import median

from stoker.doctor.evidence import Evidence
from stoker.doctor.finding import Finding, costing
from stoker.profiler.breakdown import LABELS
from stoker.profiler.summary import Timing

_COMMUNICATION_SHARE = 0.2
_STRAGGLER_SHARE = 0.15
_ACCUMULATING_REDUCTIONS = 1.5  # for each update


def straggler(evidence: Evidence) -> Finding | None:
    if len(timings := _with_validation(evidence)) < 2:
        return None
    slow, *others = sorted(timings, key=lambda timing: timing.share("communication"))

    def excess(stage: str) -> float:
        return slow.share(stage) - median(other.share(stage) for other in others)

    if (share := -excess("communication")) < _STRAGGLER_SHARE:
        return None
    stage = max(slow.stages, key=excess)
    usual = median(other.milliseconds(stage) for other in others)
    fixes = {
        "loader": "Give every rank an equal share of the data, and this one more `num_workers`",
        "other": "Move what only this rank does (logging, checkpoints) out of the step",
        "validation": "Give every rank a share of the validation set, or validate less often",
    }
    default = "Balance the batches' sizes, and look for held-down clocks with `stoker gpus`"
    return costing(
        share,
        "straggler",
        f"The others wait {share:.0%} of each step for rank {slow.rank}, which spends "
        f'{slow.milliseconds(stage):.1f} ms in "{LABELS.get(stage, stage)}" where they spend '
        f"{usual:.1f} ms.",
        f"{fixes.get(stage, default)}.",
    )


def _with_validation(evidence: Evidence) -> list[Timing]:
    """As a stage of the step, since the other ranks wait in their steps for one that validates."""
    apart = {p.timing.rank: p.evaluation.timing.seconds for p in evidence.profiles if p.evaluation}
    return [
        replace(timing, stages=timing.stages | {"validation": apart.get(timing.rank, 0)})
        for timing in evidence.timings
    ]


def communication_bound(evidence: Evidence) -> Finding | None:
    timing = min(evidence.timings, key=lambda one: one.share("communication"), default=None)
    if timing is None or (share := timing.share("communication")) < _COMMUNICATION_SHARE:
        return None
    text = f"{timing.portion('communication')} go to communication that no computing hides."
    reductions = max((profile.reductions_per_update for profile in evidence.profiles), default=0)
    if reductions >= _ACCUMULATING_REDUCTIONS:
        text += f" Gradients are all-reduced {reductions:.0f} times for each optimiser step."
        fix = "Run every micro-batch but the last inside `with model.no_sync():`."
    else:
        fix = (
            "Compute more for each all-reduce: raise `batch_size`, or accumulate gradients inside "
            "`with model.no_sync():`. Check peer access with `stoker doctor`."
        )
    if len(evidence.timings) == 1:
        text += " With one rank's timing only, this may be waiting for a slower rank."
    return costing(share, "communication-bound", text, fix)
