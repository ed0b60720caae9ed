"""`--devices`: starts a rank per device on this machine, through torch's own launcher."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import torch
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes
from torch.distributed.elastic.multiprocessing.api import SignalException, SubprocessContext

from stoker._native.engine import core
from stoker.runtime.errors import InputError
from stoker.training.job.meeting import MEETING_FILE
from stoker.training.settings import Settings

_SECONDS_BETWEEN_LOOKS = 0.1


def ranks_wanted(settings: Settings) -> int:
    """One per GPU for `all`. Ranks share a device only if it is the CPU or is named by index."""
    on_gpus = settings.device in ("auto", "cuda") and torch.cuda.is_available()
    gpus = torch.cuda.device_count()
    if settings.devices == "all":
        return gpus if on_gpus else 1
    wanted = int(settings.devices or 1)
    if on_gpus and wanted > gpus:
        raise InputError(f"--devices is {wanted}, but PyTorch sees {gpus}; give fewer, or all")
    return wanted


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
        try:
            processes.wait(period=_SECONDS_BETWEEN_LOOKS)
        except SignalException as stop:
            processes.close(stop.sigval)
            return 128 + int(stop.sigval)
    # The result holds only the first ranks to end, and a killed one may end after those it cut off.
    handlers = cast(SubprocessContext, processes).subprocess_handlers
    statuses = {rank: handler.proc.wait() for rank, handler in handlers.items()}
    rank = min(statuses, key=lambda rank: _innocence(statuses[rank]))
    if (status := statuses[rank]) < 0:
        cause = signal.Signals(-status).name
        print(f"stoker: rank {rank} was killed by {cause}, so all stopped", file=sys.stderr)
    return 1 if status < 0 else status


def _innocence(status: int) -> tuple[bool, bool, bool]:
    """A signal from elsewhere is the likeliest cause, then an error, then the launcher's signal."""
    return status == 0, status == -signal.SIGTERM, status > 0
