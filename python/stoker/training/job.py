"""This process as one rank of a job that a launcher started: joining it, and leaving it."""

import ctypes
import os
import re
import signal
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TypeVar, cast

import psutil
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

from stoker import datasets
from stoker.errors import InputError
from stoker.graph import Graph
from stoker.ranks import job_ranks
from stoker.training.settings import Settings

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1
_TIME_TO_ARRIVE = timedelta(minutes=10)
# Gloo raises plain RuntimeErrors.
_LOST_CONTACT = re.compile(r"gloo|timed out|timeout|connection (closed|reset)", re.IGNORECASE)


def is_launched() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def launcher_start_time() -> float | None:
    """When the `torchrun` began that started this rank, and perhaps others before it."""
    return psutil.Process(os.getppid()).create_time() if _under_torchrun() else None


@contextmanager
def joined(settings: Settings, device: torch.device) -> Iterator[None]:
    """Holds the default process group, if there are other ranks, and explains how it ends."""
    if _under_torchrun():  # A killed launcher would otherwise leave its ranks training.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if not is_launched() or int(os.environ["WORLD_SIZE"]) == 1:
        yield
        return
    try:
        store, rank, size = _meet()
        # NCCL refuses two ranks on one GPU.
        backend = "nccl" if device.type == "cuda" and ":" not in settings.device else "gloo"
        timeout = timedelta(seconds=settings.timeout)
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
        with _said_once(store):
            yield
        job_ranks().tell("finishing")
        dist.destroy_process_group()
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGINT)  # The launcher can only begin its own exit after this one.
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and not _LOST_CONTACT.search(str(error)):
            raise
        cause = re.sub(r"^\[.*?\] ", "", str(error).splitlines()[0]).split(". ")[0]
        print(
            f"stoker: rank {os.environ['RANK']} lost contact with another rank, which died or was "
            f"silent for --timeout {settings.timeout:g} s ({cause}); "
            "--resume continues a run that has --out",
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)  # Tidying up would wait for the same rank again.


def from_first_rank(purpose: str, action: Callable[[], T]) -> T:
    """Only rank 0 acts, since only its machine need have the run's folder. All get the outcome."""
    ranks = job_ranks()
    outcome: T | InputError | OSError | None = None
    if ranks.rank == 0:
        try:
            outcome = action()
        except (InputError, OSError) as error:
            outcome = error
    outcome = ranks.gather(purpose, outcome)[0]
    if isinstance(outcome, InputError | OSError):
        raise outcome
    return cast(T, outcome)


def load_graph(settings: Settings) -> Graph:
    """Each machine's first rank goes ahead, because it may have to download the graph."""
    ranks = job_ranks()
    graph = datasets.load(settings.graph, settings.root) if ranks.rank == ranks.local[0] else None
    ranks.tell("loading the graph")
    return graph or datasets.load(settings.graph, settings.root)


def require_agreement(facts: dict[str, object]) -> None:
    everyones = job_ranks().gather("comparing settings", facts)
    for rank, theirs in enumerate(everyones):
        for name, value in everyones[0].items():
            if theirs[name] != value:
                raise InputError(
                    f"{name} is {value} on rank 0 but {theirs[name]} on rank {rank}; "
                    "give every machine the same graph and flags"
                )


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _meet() -> tuple[Store, int, int]:
    """Waits for all ranks, and gives them a part of the launcher's store that is theirs alone.

    The store outlives a restart, and with it the addresses of the ranks that died. So rank 0 names
    a new part, and tells each rank in answer to a name that is new as well.
    """
    try:
        store, rank, size = next(rendezvous("env://", timeout=_TIME_TO_ARRIVE))
    except ValueError as error:
        raise InputError(f"RANK is set, but the ranks cannot meet: {error}") from error
    name = uuid.uuid4().hex
    if rank:
        store.set(f"stoker/hello/{rank}", name)
        name = store.get(f"stoker/answer/{name}").decode()
        store.add(f"stoker/{name}/arrived", 1)
    else:
        deadline = time.monotonic() + _TIME_TO_ARRIVE.total_seconds()
        while store.add(f"stoker/{name}/arrived", 0) < size - 1:
            if time.monotonic() > deadline:
                raise RuntimeError(f"timed out after {_TIME_TO_ARRIVE} waiting for ranks to start")
            for other in range(1, size):
                store.set(f"stoker/answer/{store.get(f'stoker/hello/{other}').decode()}", name)
            time.sleep(0.02)
        store.set(f"stoker/{name}/complete", "")
    store.wait([f"stoker/{name}/complete"])
    return PrefixStore(f"stoker/{name}", store), rank, size


@contextmanager
def _said_once(store: Store) -> Iterator[None]:
    """All ranks meet most mistakes together. On each machine only the first to do so says it."""
    try:
        yield
    except (InputError, OSError) as error:
        with suppress(RuntimeError):  # The store has gone with the rank that held it.
            if store.add(f"said/{os.environ.get('GROUP_RANK')}/{error}", 1) > 1:
                raise SystemExit(2) from error
        raise
