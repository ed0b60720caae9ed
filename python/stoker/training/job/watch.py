"""Ends all ranks when one fails, with one message on each machine.

A rank that meets a fault calls the roll in the launcher's store. A thread on every rank answers,
whatever that rank is waiting for, with any fault of its own. Those that do not answer have died.
"""

import json
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from torch._C._distributed_c10d import Store

from stoker._native.engine import core
from stoker.training.job.faults import Fault, Kind, Verdict, judge

_SECONDS_BETWEEN_LOOKS = 0.1
# Ranks meet most mistakes together, but not in the same instant.
_SECONDS_FOR_OWN_FAULT = 0.5
_SECONDS_TO_ANSWER = 3.0
_SECONDS_TO_SPEAK = 2.0
# Over a link that is cut, a call to the store never returns.
_SECONDS_FOR_THE_STORE = 8.0
_ADDRESS_BYTES = 8


class Watch:
    """Making one is collective. It needs a connection to the store that nothing else waits on.

    Where the launcher `reports_deaths`, it knows the signal, and its SIGTERM needs no answer.
    """

    def __init__(
        self,
        store: Store,
        rank: int,
        size: int,
        timeout: float,
        remedy: str,
        *,
        reports_deaths: bool,
    ) -> None:
        self._store, self._rank, self._reports_deaths = store, rank, reports_deaths
        store.set(f"place/{rank}", json.dumps(_place()))
        places = [tuple(json.loads(store.get(f"place/{other}"))) for other in range(size)]
        self._machines, self._machine = len(set(places)), places.index(places[rank])
        self._neighbors = [other for other in range(size) if places[other] == places[rank]]
        self._names = [
            f"rank {other}" + f" on {host}" * (self._machines > 1)
            for other, (host, *_) in enumerate(places)
        ]
        self._judge = partial(judge, names=self._names, timeout=timeout, remedy=remedy)
        self._own: Fault | None = None
        self._verdict: Verdict | None = None
        self._failed, self._over = threading.Event(), threading.Event()
        self._speaking = threading.Lock()
        self._watcher = threading.Thread(target=self._watch, name="stoker-watch", daemon=True)
        self._watcher.start()
        self._listen()

    def close(self) -> None:
        self._over.set()
        self._watcher.join(_SECONDS_FOR_THE_STORE)

    def interrupt(self) -> NoReturn:
        """After Ctrl-C, of which only the other machines need to hear."""
        self._speaking.acquire(blocking=False)
        if self._machines > 1:
            self._own = Fault(Kind.SIGNAL, "Ctrl-C")
            self._failed.set()
            self._watcher.join(2 * _SECONDS_FOR_OWN_FAULT)
        os._exit(128 + signal.SIGINT)

    def fail(self, fault: Fault) -> NoReturn:
        """Tells the other ranks, and ends this process. Tidying up would wait for them again."""
        self._own = self._own or fault
        self._failed.set()
        self._watcher.join(_SECONDS_FOR_THE_STORE)
        # The store has gone, or cannot be reached. It is on the first rank's machine.
        answers: dict[int, Fault | None] = dict.fromkeys(range(1, len(self._names)))
        verdict = self._verdict or self._judge(answers | {self._rank: self._own})
        # Under older torchruns rank 0 holds the store, and so may be what has gone.
        speakers = [r for r in self._neighbors if r or self._verdict or r == self._rank]
        if self._rank == speakers[0]:
            self._say(verdict)
        else:
            time.sleep(_SECONDS_TO_SPEAK)  # Or the launcher would stop the one that speaks.
        os._exit(verdict.status)

    def _watch(self) -> None:
        with suppress(RuntimeError):  # Without the store, it is left to `fail`.
            while not self._failed.wait(_SECONDS_BETWEEN_LOOKS):
                if self._over.is_set():
                    return
                if self._store.check(["roll"]):
                    self._failed.wait(_SECONDS_FOR_OWN_FAULT)
                    break
            speaks = self._store.add(f"speaker/{self._machine}", 1) == 1
            self._store.add("yet to speak", int(speaks))
            self._verdict = self._call_the_roll()
            if speaks:
                self._say(self._verdict)
                self._store.add("yet to speak", -1)
            # The first rank to end may take the store, or its machine's speaker, with it.
            _wait_for(lambda: not self._store.add("yet to speak", 0), _SECONDS_TO_SPEAK)
        if self._verdict:
            # The others' ending breaks any wait here, and the work's own clean-up can then run.
            self._failed.wait(_SECONDS_FOR_OWN_FAULT)
            os._exit(self._verdict.status)

    def _call_the_roll(self) -> Verdict:
        store, keys = self._store, [f"answer/{rank}" for rank in range(len(self._names))]
        store.set(keys[self._rank], json.dumps(self._own))
        store.set("roll", "")
        _wait_for(lambda: store.check(keys) or store.check(["verdict"]), _SECONDS_TO_ANSWER)
        if not store.check(["verdict"]):
            given = {r: json.loads(store.get(k)) for r, k in enumerate(keys) if store.check([k])}
            answers = {rank: each and Fault(Kind(each[0]), each[1]) for rank, each in given.items()}
            store.compare_set("verdict", "", json.dumps(self._judge(answers)))
        return Verdict(*json.loads(store.get("verdict")))

    def _say(self, verdict: Verdict) -> None:
        left_to_the_launcher = verdict.of_a_death and self._reports_deaths
        if self._speaking.acquire(blocking=False) and not left_to_the_launcher:
            with suppress(OSError):  # The log may be on the disk that is full.
                print(f"stoker: {verdict.message}\n", end="", file=sys.stderr, flush=True)

    def _listen(self) -> None:
        """For signals, on a thread: the main one runs no handler while it waits for a rank."""
        (signals, to_signals), (addresses, to_addresses) = os.pipe2(os.O_NONBLOCK), os.pipe()
        core.report_bus_errors(to_addresses)
        if threading.current_thread() is threading.main_thread():
            signal.set_wakeup_fd(to_signals, warn_on_full_buffer=False)
            if not self._reports_deaths:
                signal.signal(signal.SIGTERM, lambda *_: None)

        def listen() -> None:
            while addresses not in select.select([signals, addresses], [], [])[0]:
                if signal.SIGINT in (received := os.read(signals, 256)):
                    self._speaking.acquire(blocking=False)
                elif signal.SIGTERM in received:
                    self._terminated()
            address = int.from_bytes(os.read(addresses, _ADDRESS_BYTES), sys.byteorder)
            cause = "it was cut short while in use, or its disk has failed"
            self.fail(Fault(Kind.DISK, f"cannot read {_file_at(address)}: {cause}"))

        threading.Thread(target=listen, name="stoker-signals", daemon=True).start()

    def _terminated(self) -> NoReturn:
        if self._over.is_set():
            os._exit(128 + signal.SIGTERM)
        self.fail(Fault(Kind.SIGNAL, "SIGTERM"))


def _place() -> tuple[object, ...]:
    """The host's name, and what tells apart machines that have the same, as containers may."""
    network = Path("/proc/self/ns/net").readlink()
    return socket.gethostname(), str(network), os.environ.get("GROUP_RANK")


def _wait_for(condition: Callable[[], bool], seconds: float) -> None:
    """It counts its own looks, so a pause of the whole job is held against no rank."""
    for _ in range(round(5 * seconds / _SECONDS_BETWEEN_LOOKS)):
        if condition():
            return
        time.sleep(_SECONDS_BETWEEN_LOOKS / 5)


def _file_at(address: int) -> str:
    for line in Path("/proc/self/maps").read_text(errors="backslashreplace").splitlines():
        bounds, *_, name = line.split(maxsplit=5)
        start, end = (int(bound, 16) for bound in bounds.split("-"))
        if start <= address < end:
            return name
    return "a mapped file"
