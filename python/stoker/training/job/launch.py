"""`--devices`: starts a rank per device on this machine, through torch's own launcher."""

import logging
import os
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory
from typing import Any, cast

import torch
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes
from torch.distributed.elastic.multiprocessing.api import SignalException, SubprocessContext

from stoker._native.engine import core
from stoker.runtime.errors import InputError
from stoker.store.parts import check_parts, count_parts
from stoker.training.job.meeting import MEETING_FILE
from stoker.training.settings import Settings

_SECONDS_BETWEEN_LOOKS = 0.1
_LOOKS_AFTER_A_FAILURE = 5  # In which the other ranks can tidy up.


def ranks_wanted(settings: Settings) -> int:
    """One per GPU for `all`. Ranks share a device only if it is the CPU or is named by index."""
    gpus = _gpus_for(settings)
    if settings.devices == "all":
        return gpus or 1
    wanted = int(settings.devices or 1)
    if 0 < gpus < wanted:
        raise InputError(f"--devices is {wanted}, but PyTorch sees {gpus}; give fewer, or all")
    return wanted


def ranks_for_parts(settings: Settings, graph: str) -> int:
    """One for each, if this machine has them all."""
    count, here = count_parts(graph), len(check_parts(graph))
    if here < count:
        raise InputError(
            f"{graph} has {here} of its graph's {count} parts; copy the others here, or run this "
            f"command on each machine under torchrun, with {count} ranks in all"
        )
    suits = str(settings.devices or "all") in ("all", str(count))
    settings.require("devices", suits, f"{count} or left out: each part of {graph} takes a rank")
    if 0 < (gpus := _gpus_for(settings)) < count:
        raise InputError(
            f"{graph} has {count} parts, which take a GPU each, but PyTorch sees {gpus}; make "
            "fewer parts, or have them share --device cuda:0 or cpu"
        )
    return count


def launch(ranks: int, arguments: Sequence[str]) -> int:
    """Runs `stoker ARGUMENTS` on each rank, and returns the exit status. Ranks report errors."""
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, core.usable_cores() // ranks)))
    logging.disable(logging.ERROR)
    with TemporaryDirectory(prefix="stoker-") as folder:
        job = {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
        job[MEETING_FILE] = str(Path(folder, "meeting"))
        processes = start_processes(
            "stoker",
            sys.executable,
            dict.fromkeys(range(ranks), ("-m", "stoker", *arguments)),
            {rank: job | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)},
            DefaultLogsSpecs(folder),
        )
        handlers = cast(SubprocessContext, processes).subprocess_handlers
        try:
            statuses = _own_ends({rank: handler.proc for rank, handler in handlers.items()})
        except SignalException as stop:
            processes.close(stop.sigval)
            return 128 + int(stop.sigval)
        processes.close()
    rank = min(statuses, key=lambda rank: (statuses[rank] == 0, statuses[rank] > 0))
    if (status := statuses[rank]) < 0:
        cause = signal.Signals(-status).name
        print(f"stoker: rank {rank} was killed by {cause}, so all stopped", file=sys.stderr)
    return 1 if status < 0 else status


def _gpus_for(settings: Settings) -> int:
    """Those of which each rank would take its own."""
    on_gpus = settings.device in ("auto", "cuda") and torch.cuda.is_available()
    return torch.cuda.device_count() if on_gpus else 0


def _own_ends(processes: dict[int, Popen[Any]]) -> dict[int, int]:
    """The exit status of every rank, or else of those that end soon after the first failure."""
    looks_left = _LOOKS_AFTER_A_FAILURE
    while True:
        statuses = {rank: end for rank, p in processes.items() if (end := p.poll()) is not None}
        looks_left -= any(statuses.values())
        if len(statuses) == len(processes) or not looks_left:
            return statuses
        time.sleep(_SECONDS_BETWEEN_LOOKS)
