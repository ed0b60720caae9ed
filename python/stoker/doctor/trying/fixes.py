"""The fixes that can be applied from outside. Each rule offers those that suit the script."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from stoker.doctor.trying.record import Record

_MOST_WORKERS = 8  # each may copy the data set
_WAITING_SHARE = 0.05
_SYSTEM_SHARE = 0.2
_REUSE_MEMORY = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("hugetlb=1", "mmap_max=0", f"trim_threshold={1 << 34}")
)


@dataclass
class Fix:
    id: str
    title: str
    rivals: str
    """Fixes with the same word here exclude each other."""
    variables: dict[str, str] = field(default_factory=dict)
    accelerate: dict[str, Any] | None = None
    changes: dict[str, Any] = field(default_factory=dict)
    edits: list[str] = field(default_factory=list)
    """How the user makes `changes`."""
    numbers: str = ""
    """How it is known to change the results."""


AS_IT_IS = Fix("none", "as it is", "")


def together(fixes: Sequence[Fix]) -> Fix:
    whole = Fix("+".join(fix.id for fix in fixes), "the winners together", "")
    for fix in fixes:
        whole.variables |= fix.variables
        whole.changes |= fix.changes
        whole.edits += fix.edits
        whole.accelerate = fix.accelerate or whole.accelerate
    whole.numbers = "; ".join(fix.numbers for fix in fixes if fix.numbers)
    return whole


def fixes_for(record: Record, cores: int) -> list[Fix]:
    """The likeliest first. `cores` is one rank's share."""
    rules = (stoker_fixes(record), _workers(record, cores), _threads(record, cores))
    return [fix for rule in (*rules, _on_a_gpu(record), _memory(record)) for fix in rule]


def stoker_fixes(record: Record) -> Iterator[Fix]:
    if not record.habits.uses_pyg or record.habits.accelerated:
        return
    kind = record.profile.loader and record.profile.loader.kind
    draws = "draws other neighbours, by the same rule" * (kind == "pyg")
    if replaces := kind in ("pyg", "graphs"):
        only = {"layers": False}
        yield Fix("stoker-loaders", "Stoker's loaders", "stoker", accelerate=only, numbers=draws)
    title = f"Stoker's {'loaders and ' * replaces}layers"
    yield Fix("stoker-run", title, "stoker", accelerate={"layers": True}, numbers=draws)


def _workers(record: Record, cores: int) -> Iterator[Fix]:
    loader = record.profile.loader
    if loader is None or not loader.uses_workers or loader.iterable:
        return
    waits = record.profile.timing.share("loader") >= _WAITING_SHARE
    with_a_core = loader.waited * (1 - (record.profile.starved or 0))
    sleeps = waits and not loader.workers and loader.computed < with_a_core / 2
    usual = _MOST_WORKERS if sleeps else min(cores, _MOST_WORKERS)
    if not loader.workers:
        counts = [usual]
    else:
        counts = [max(usual, min(2 * loader.workers, loader.workers + _MOST_WORKERS))] * waits
        counts += [loader.workers] * (not loader.persistent_workers) + [0] * waits
    for count in counts:
        arguments = f"num_workers={count}" + ", persistent_workers=True" * (count > 0)
        edit = f"Pass `{arguments}` to each {loader.name}."
        if not count:
            edit = f"Remove `num_workers` and the other options of workers from each {loader.name}."
        title = f"{count} persistent worker{'s' * (count > 1)}" if count else "no workers"
        yield Fix(f"workers={count}", title, "workers", changes={"workers": count}, edits=[edit])


def _threads(record: Record, cores: int) -> Iterator[Fix]:
    profile = record.profile
    for count in sorted({cores, max(cores // 2, 1), 1} - {profile.threads}, reverse=True):
        fix = Fix(f"threads={count}", f"{count} thread{'s' * (count > 1)} for torch", "threads")
        if record.habits.sets_threads:
            fix.changes = {"threads": count}
            fix.edits = [f"Change the script's call to `torch.set_num_threads({count})`."]
        else:
            names = ["OMP_NUM_THREADS", *{"MKL_NUM_THREADS"} & os.environ.keys()]
            fix.variables = dict.fromkeys(names, str(count))
        yield fix


def _on_a_gpu(record: Record) -> Iterator[Fix]:
    profile, loader = record.profile, record.profile.loader
    if not (profile.model_device or "").startswith("cuda"):
        return
    if loader and loader.uses_workers and not loader.pin_memory and profile.batch_device == "cpu":
        edit = f"Pass `pin_memory=True` to each {loader.name}."
        yield Fix("pin-memory", "pinned memory", "pin", changes={"pin_memory": True}, edits=[edit])
    if record.habits.lacks_tf32:
        edit = 'Call `torch.set_float32_matmul_precision("high")` at the top of the script.'
        rounds = "rounds the factors of matrix products to 10 bits"
        yield Fix(
            "tf32", "TF32", "tf32", changes={"precision": "high"}, edits=[edit], numbers=rounds
        )
    if name := record.habits.unfused:
        edit = f"Pass `fused=True` to torch.optim.{name}."
        yield Fix("fused", f"fused {name}", "fused", changes={"fused": True}, edits=[edit])


def _memory(record: Record) -> Iterator[Fix]:
    """glibc maps each large tensor afresh, and the kernel then clears its pages one by one."""
    if record.habits.system_share >= _SYSTEM_SHARE and "GLIBC_TUNABLES" not in os.environ:
        variables = {"GLIBC_TUNABLES": _REUSE_MEMORY}
        yield Fix("malloc", "malloc keeps freed memory", "malloc", variables=variables)
