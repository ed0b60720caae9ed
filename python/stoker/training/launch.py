"""`--devices`: starts a rank per device on this machine, through torch's own launcher."""

import logging
import os
import signal
import sys
import uuid
from collections.abc import Sequence
from tempfile import TemporaryDirectory

import torch
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from stoker._native import core
from stoker.errors import InputError
from stoker.training.settings import Settings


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
    with TemporaryDirectory() as logs:
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=ranks,
            logs_specs=DefaultLogsSpecs(logs),
            run_id=uuid.uuid4().hex,
            rdzv_backend="c10d",
            rdzv_endpoint="localhost:0",
            local_addr="localhost",
            max_restarts=0,
        )
        try:
            elastic_launch(config, sys.executable)("-m", "stoker", *arguments)
        except SignalException as stop:
            return 128 + int(stop.sigval)
        except ChildFailedError as error:
            rank, failure = min(
                error.failures.items(), key=lambda item: item[1].exitcode == -signal.SIGTERM
            )
            if failure.exitcode < 0:
                cause = failure.signal_name()
                print(f"stoker: rank {rank} was killed by {cause}, so all stopped", file=sys.stderr)
            return max(1, failure.exitcode)
    return 0
