"""Runs collective jobs in the background, in the same order on every rank.

A lane is a thread with a Gloo group of its own. The n-th job that a rank submits goes to the same
lane everywhere, and meets the n-th job of each other rank. A job is never cancelled, since ranks
do not drop their iterators at the same moment.

A job that fails on one rank fails on all, and the next one runs. Ranks that are out of step, or
have lost one of their number, close the lanes, which ends the others' waits too.
"""

import os
import threading
import time
import weakref
import zlib
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import timedelta
from enum import IntEnum
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from stoker._native.engine import core
from stoker.runtime.pickling import readers
from stoker.runtime.ranks import Ranks, new_group

T = TypeVar("T")
Bytes = NDArray[np.uint8]

_MOST_LANES = 8
_MOST_SOCKETS = 256  # A lane takes one for every other rank.
_IDLE_BLOCKS, _IDLE_BLOCKS_PER_RANK = 32, 16  # What a batch's messages take, in all their sizes.
_SECONDS_TO_FINISH = 0.75  # At the end, other ranks may still need a job that this one has dropped.


class PeerError(RuntimeError):
    """The cause is on another rank: `rank`, or None if it is not known which."""

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


class _Status(IntEnum):
    WORKING = 0
    DONE = 1
    FAILED = 2


class _BrokenError(PeerError):
    """No later job can meet its partners."""


class Lane:
    """A job's way to the other ranks."""

    def __init__(self, ranks: Ranks) -> None:
        self.rank, self.size = ranks.rank, ranks.size
        self.pool = core.BufferPool()
        """For one job's messages. Jobs that recur may put a lasting one here."""
        self._group: Any = new_group("gloo") if ranks.size > 1 else None
        self._purpose = ""
        self._all_know = False  # That the job has failed.
        self._nbytes, self._seconds = 0, 0.0

    def exchange(self, sent: Bytes, sizes: list[int]) -> tuple[Bytes, list[int]]:
        """Sends the next `sizes[r]` bytes to each rank r, and gives what came in the same form."""
        if self.size == 1:
            return sent, sizes
        began = time.perf_counter()
        expected = self._announce(_Status.WORKING, sizes)
        received = self._send(sent, sizes, expected)
        self._nbytes += len(sent) + len(received) - 2 * sizes[self.rank]
        self._seconds += time.perf_counter() - began
        return received, expected

    def least(self, number: int) -> int:
        """Of all ranks' numbers."""
        return min(self._announce(_Status.WORKING, [number] * self.size))

    def lap(self) -> tuple[int, float]:
        """The bytes to and from other ranks since the last lap, and the seconds that they took."""
        lap, self._nbytes, self._seconds = (self._nbytes, self._seconds), 0, 0.0
        return lap

    def run(self, purpose: str, job: Callable[["Lane"], T]) -> T:
        self._purpose, self._all_know = purpose, False
        self.lap()
        try:
            result = job(self)
        except _BrokenError:
            raise
        except Exception as error:
            if not self._all_know:
                self._announce(_Status.FAILED, [0] * self.size, str(error) or repr(error))
            raise
        finally:
            self.pool = core.BufferPool()
        self._announce(_Status.DONE, [0] * self.size)
        return result

    def hang_up(self) -> None:
        """Ends every wait on this lane, on all ranks. Any thread may call it.

        Torch cannot abort a Gloo group, but Gloo closes its sockets when a receive times out.
        """
        interfaces = os.environ.get("GLOO_SOCKET_IFNAME", "").count(",") + 1
        for peer in set(range(self.size)) - {self.rank}:  # One that is lost fails at once.
            for tag in range(interfaces):
                with suppress(RuntimeError):
                    nothing = torch.empty(1, device="cpu")
                    self._group.recv([nothing], peer, tag).wait(timedelta(milliseconds=1))

    def _announce(self, status: _Status, sizes: list[int], cause: str = "") -> list[int]:
        """The sizes that the others will send, if all are at the same point of the same job."""
        if self.size == 1:
            return sizes
        tag = zlib.crc32(self._purpose.encode())
        tags, statuses, expected = self._trade([[tag, status, size] for size in sizes])
        in_step, failed = len(set(tags)) == 1, _Status.FAILED in statuses
        if in_step and failed:
            causes, rank = self._share(cause), statuses.index(_Status.FAILED)
            self._all_know = True
            if status != _Status.FAILED:
                raise PeerError(f"rank {rank} failed: {causes[rank]}", rank)
        elif not in_step or len(set(statuses)) > 1:
            purposes = self._share(self._purpose)
            other = next((r for r in range(self.size) if tags[r] != tags[0]), self.size - 1)
            raise _BrokenError(
                f"rank 0 is {purposes[0]}, but rank {other} is {purposes[other]}; all ranks must "
                "start the same passes, and take the same number of batches from each"
            )
        return expected

    def _share(self, text: str) -> list[str]:
        own = np.frombuffer(bytearray(text, "utf-8", "replace"), np.uint8)
        (sizes,) = self._trade([[len(own)]] * self.size)
        texts = self._send(np.tile(own, self.size), [len(own)] * self.size, sizes)
        return [t.tobytes().decode(errors="replace") for t in np.split(texts, np.cumsum(sizes))]

    def _trade(self, numbers: list[list[int]]) -> list[list[int]]:
        """Sends each rank a row, and gives the columns of the rows that came."""
        sent = np.array(numbers, np.int64)
        sizes = [sent[0].nbytes] * self.size
        received = self._send(sent.view(np.uint8).reshape(-1), sizes, sizes)
        return [column.tolist() for column in received.view(np.int64).reshape(sent.shape).T]

    def _send(self, sent: Bytes, sizes: list[int], expected: list[int]) -> Bytes:
        try:
            if min(expected) < 0:
                raise ValueError(f"it announced {min(expected)} bytes")
            received = self.pool.acquire(sum(expected))
            into, source = torch.from_numpy(received), torch.from_numpy(sent)
            dist.all_to_all_single(into, source, expected, sizes, self._group)
        except Exception as error:
            lost = f"rank {self.rank} lost another rank while {self._purpose}: {error}"
            raise _BrokenError(lost) from error
        return received


_Job = tuple[str, Callable[[Lane], Any], Future[Any]]


class Lanes:
    """Making them is collective. They close when the ranks are dropped, or the program ends."""

    def __init__(self, ranks: Ranks) -> None:
        most = min(_MOST_LANES, max(1, _MOST_SOCKETS // ranks.size))
        count = min(most, *ranks.tell("opening lanes", core.usable_cores()))
        self._lanes = [Lane(ranks) for _ in range(count)]
        self._queues: list[SimpleQueue[_Job | None]] = [SimpleQueue() for _ in self._lanes]
        self._unfinished: set[Future[Any]] = set()
        self._threads = [
            threading.Thread(target=self._work, args=each, name="stoker-lane", daemon=True)
            for each in zip(self._lanes, self._queues, strict=True)
        ]
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._why_closed: str | None = None
        self.submitted = 0
        """The same on ranks that are in step, so it can name what is made at this point."""
        for thread in self._threads:
            thread.start()
        readers.add(self)

    def __len__(self) -> int:
        return len(self._lanes)

    def message_pool(self) -> core.BufferPool:
        """For jobs on all lanes to share, so that it grows only with those that run at once."""
        pool = core.BufferPool()
        pool.keep(len(self) * (_IDLE_BLOCKS + _IDLE_BLOCKS_PER_RANK * self._lanes[0].size))
        return pool

    def submit(self, purpose: str, job: Callable[[Lane], T]) -> Future[T]:
        """`purpose` follows "rank 0 is", and must tell this job from any other."""
        if os.getpid() != self._process:
            raise RuntimeError("a forked process cannot reach the other parts of a graph")
        future: Future[T] = Future()
        with self._lock:
            if self._why_closed:  # It is an error only to whoever needs the result.
                future.set_exception(PeerError(self._why_closed))
                return future
            self._unfinished.add(future)
            self._queues[self.submitted % len(self)].put((purpose, job, future))
            self.submitted += 1
        return future

    def run(self, purpose: str, job: Callable[[Lane], T]) -> T:
        return self.submit(purpose, job).result()

    def meet(self, purpose: str) -> None:
        """Checks that the ranks are in step."""
        self.run(purpose, lambda _: None)

    def pause(self) -> None:
        """Waits for the jobs under way, which read tensors by their addresses."""
        if os.getpid() == self._process:
            wait(self._unfinished.copy())

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        wait(self._unfinished.copy(), _SECONDS_TO_FINISH)
        self._shut("the process group has ended")
        # A job now ends at its next exchange. One that outlived the interpreter would abort it.
        for thread in set(self._threads) - {threading.current_thread()}:
            thread.join()

    def _shut(self, why: str) -> str:
        with self._lock:
            first, self._why_closed = not self._why_closed, self._why_closed or why
        if first:
            for lane, queue in zip(self._lanes, self._queues, strict=True):
                queue.put(None)
                lane.hang_up()
        return self._why_closed

    def _work(self, lane: Lane, queue: SimpleQueue[_Job | None]) -> None:
        while job := queue.get():
            self._attempt(lane, *job)
            del job  # An idle lane holds no batch and no graph.

    def _attempt(
        self, lane: Lane, purpose: str, job: Callable[[Lane], T], future: Future[T]
    ) -> None:
        try:
            future.set_result(lane.run(purpose, job))
        except _BrokenError as error:
            future.set_exception(PeerError(self._shut(str(error))))
        except BaseException as error:
            future.set_exception(error)
        self._unfinished.discard(future)


_opened: weakref.WeakKeyDictionary[Ranks, Lanes] = weakref.WeakKeyDictionary()


def lanes_of(ranks: Ranks) -> Lanes:
    """The first call for these ranks is collective."""
    if ranks not in _opened:
        _opened[ranks] = lanes = Lanes(ranks)
        weakref.finalize(ranks, lanes.close)
    return _opened[ranks]
