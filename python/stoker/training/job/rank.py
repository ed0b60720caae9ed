"""This process as one rank of a job that a launcher started: joining it, and leaving it."""

import ctypes
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import TypeVar, cast

import psutil
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store

from stoker.graph import Graph
from stoker.importing import datasets
from stoker.runtime.errors import InputError
from stoker.runtime.ranks import Ranks, job_ranks
from stoker.training.job.faults import Kind, cause_of, fault_of
from stoker.training.job.meeting import MEETING_FILE, choose_interface, meet
from stoker.training.job.watch import Watch
from stoker.training.settings import Settings

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1
_SECONDS_FOR_GLOO = 0.2


def is_launched() -> bool:
    """Whether this process is one of several. Some schedulers set the variables for one too."""
    return "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def launcher_start_time() -> float | None:
    """When the `torchrun` began that started this rank, and perhaps others before it."""
    return psutil.Process(os.getppid()).create_time() if under_torchrun() else None


@contextmanager
def joined(settings: Settings, device: torch.device, remedy: str = "") -> Iterator[None]:
    """Holds the default process group, if there are other ranks, and explains how it ends.

    `remedy` is what to do after a rank has been lost.
    """
    if under_torchrun() or _under_devices():
        # A killed launcher would otherwise leave its ranks training.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if not is_launched():
        yield
        return
    try:
        store, spare, rank, size = meet()
        watch = Watch(spare, rank, size, settings.timeout, remedy, reports_deaths=_under_devices())
    except RuntimeError as error:
        raise InputError(
            f"rank {os.environ['RANK']} could not meet the other ranks ({cause_of(error)}); see "
            "whether every machine has started its own"
        ) from error
    with _watched(watch):
        # NCCL refuses two ranks on one GPU.
        backend = "nccl" if device.type == "cuda" and ":" not in settings.device else "gloo"
        _connect(store, rank, size, backend, timedelta(seconds=settings.timeout))
        yield
        job_ranks().tell("finishing")
    # Gloo's thread needs the GIL to free the last call's tensors. In torch 2.4 a group's destructor
    # joins it while holding the GIL, and nothing tells when it is done.
    time.sleep(_SECONDS_FOR_GLOO)
    dist.destroy_process_group()


def from_first_rank(purpose: str, action: Callable[[], T], among: Ranks | None = None) -> T:
    """Only rank 0 acts, since only its machine need have the run's folder. All get the outcome."""
    ranks = among or job_ranks()
    outcome: T | InputError | OSError | None = None
    if ranks.rank == 0:
        try:
            outcome = action()
        except (InputError, OSError) as error:
            if is_launched():  # Its watch tells the others, and whose fault it is.
                raise
            outcome = error
    outcome = ranks.gather(purpose, outcome)[0]
    if isinstance(outcome, InputError | OSError):
        raise outcome
    return cast(T, outcome)


def load_graph(settings: Settings, download: bool = True) -> Graph:
    """Each machine's first rank goes ahead, because it may have to download the graph."""
    ranks = job_ranks()
    load = partial(datasets.load, settings.graph, settings.root, download=download)
    graph = load() if ranks.rank == ranks.local[0] else None
    ranks.tell("loading the graph")
    graph = graph or load()
    require_agreement({"the graph": "in parts" if graph.part else "whole"})
    if graph.part:
        graph.part.require_among(ranks)
    return graph


def require_agreement(facts: dict[str, object]) -> None:
    everyones = job_ranks().gather("comparing settings", facts)
    for rank, theirs in enumerate(everyones):
        for name, value in everyones[0].items():
            if theirs[name] != value:
                raise InputError(
                    f"{name} is {value} on rank 0 but {theirs[name]} on rank {rank}; "
                    "give every machine the same graph and flags"
                )


def _under_devices() -> bool:
    return MEETING_FILE in os.environ


def _connect(store: Store, rank: int, size: int, backend: str, timeout: timedelta) -> None:
    choose_interface(store, rank, size)
    try:
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
        job_ranks()
    except RuntimeError as error:
        interface = os.environ.get("GLOO_SOCKET_IFNAME", "the interface of the host's name")
        raise InputError(
            f"cannot connect to the other ranks on {interface} ({cause_of(error)}); set "
            "GLOO_SOCKET_IFNAME on each machine to the interface at which the others reach it"
        ) from error


@contextmanager
def _watched(watch: Watch) -> Iterator[None]:
    try:
        try:
            yield
        except Exception as error:
            if (fault := fault_of(error)).kind == Kind.BUG:
                traceback.print_exc()
            watch.fail(fault)
    except KeyboardInterrupt:  # Perhaps only after another rank's has broken an exchange.
        watch.interrupt()
    watch.close()
