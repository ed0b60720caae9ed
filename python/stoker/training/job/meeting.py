"""How the ranks of a job find each other, and on which network interface they listen."""

import ipaddress
import os
import socket
import time
import uuid
from contextlib import suppress
from datetime import timedelta
from typing import cast

import psutil
from torch._C._distributed_c10d import FileStore, PrefixStore, Store, TCPStore
from torch.distributed.rendezvous import rendezvous

from stoker.runtime.errors import InputError

MEETING_FILE = "STOKER_MEETING_FILE"
"""Where `--devices` names a private file to meet in, since torch's TCP store is open to all."""

_TIME_TO_ARRIVE = timedelta(minutes=10)
_LOOPBACK = "lo"


def meet() -> tuple[Store, Store, int, int]:
    """Waits for all ranks, and connects twice to a part of the launcher's store that is theirs.

    The store outlives a restart, and with it the addresses of the ranks that died. So rank 0 names
    a new part, and tells each rank in answer to a name that is new as well.
    """
    store, rank, size = _launchers_store()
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
    first, second = (PrefixStore(f"stoker/{name}", each) for each in (store, _another_connection()))
    return first, second, rank, size


def choose_interface(store: Store, rank: int, size: int) -> None:
    """Keeps the ranks of one machine on loopback, and others where they reach the master from.

    Gloo would listen at the address of the host's name, which is public on some machines and
    loopback on others.
    """
    own = None if MEETING_FILE in os.environ else _address_towards(os.environ["MASTER_ADDR"])
    store.set(f"address/{rank}", own or "")
    addresses = (store.get(f"address/{other}").decode() for other in range(size))
    if own is None:  # This is the master's machine, so it looks towards the first other one.
        own = next(filter(None, map(_address_towards, filter(None, addresses))), None)
    elif all(address == own for address in addresses):  # There is no other one.
        own = None
    if own is None:
        os.environ.update(GLOO_SOCKET_IFNAME=_LOOPBACK, NCCL_SOCKET_IFNAME=_LOOPBACK)
        return
    for interface, entries in psutil.net_if_addrs().items():
        if interface != _LOOPBACK and any(entry.address == own for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


def _launchers_store() -> tuple[Store, int, int]:
    if file := os.environ.get(MEETING_FILE):
        return _file_store(file), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    try:
        return cast(tuple[Store, int, int], next(rendezvous("env://", timeout=_TIME_TO_ARRIVE)))
    except ValueError as error:
        raise InputError(f"RANK is set, but the ranks cannot meet: {error}") from error


def _another_connection() -> Store:
    """A call that waits for a key holds up all others on its connection."""
    if file := os.environ.get(MEETING_FILE):
        return _file_store(file)
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    return TCPStore(host, port, timeout=_TIME_TO_ARRIVE, wait_for_workers=False)


def _file_store(file: str) -> Store:
    store = FileStore(file, -1)
    store.set_timeout(_TIME_TO_ARRIVE)
    return store


def _address_towards(host: str) -> str | None:
    """This machine's address on its route to `host`, unless that is loopback. It sends nothing."""
    for family, kind, _, _, place in socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM):
        with suppress(OSError), socket.socket(family, kind) as probe:
            probe.connect(place)
            address: str = probe.getsockname()[0]
            return None if ipaddress.ip_address(address).is_loopback else address
    return None
