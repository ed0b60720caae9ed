"""What a test can see of the simulated GPU, on which `tests/simulator/run` starts a command."""

import ctypes
import sys
import unittest
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

_process = ctypes.CDLL(None)
SIMULATED = hasattr(_process, "simulator_open_log")
EVERY_STREAM = -1

needs_gpu = unittest.skipUnless(torch.cuda.is_available(), "there is no GPU")
needs_simulator = unittest.skipUnless(SIMULATED, "only the simulated GPU shows this")


def needs_real_gpu(what):
    """Skips a test that needs `what`, such as time or NVML, of which the simulated GPU has none."""
    if SIMULATED:
        return unittest.skip(f"the simulated GPU has no {what}")
    return needs_gpu


class Call(NamedTuple):
    kind: str  # launch, copy (a memset too) or wait
    stream: int  # as in `torch.cuda.Stream.cuda_stream`, or EVERY_STREAM
    name: str  # Stoker's operation, or torch's with its shapes and scalars, or "graph"


@dataclass
class Record:
    calls: list[Call] = field(default_factory=list)
    # What went into graphs, as kinds and names. It holds no address, so two traces can be equal.
    captured: list[tuple[str, str]] = field(default_factory=list)
    allocations: int = 0  # from torch's cache or not
    python_calls: int = 0  # on the recording thread, which runs the backward pass too

    def add(self, call):
        # A copy to pageable memory waits, and torch then waits for the same stream: one stall.
        if not (call.kind == "wait" and call.name != "event" and self.calls[-1:] == [call]):
            self.calls.append(call)

    def of(self, kind):
        return [call for call in self.calls if call.kind == kind]

    def counts(self):
        return {
            "launches": len(self.of("launch")),
            "copies": len(self.of("copy")),
            "waits": len(self.of("wait")),
            "allocations": self.allocations,
            "python_calls": self.python_calls,
        }

    def __str__(self):
        tally = Counter((call.kind, call.name.partition("(")[0]) for call in self.calls)
        lines = [f"{count:5} {kind:6} {name}" for (kind, name), count in tally.most_common()]
        return "\n".join([*lines, str(self.counts())])


def _allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


@contextmanager
def recording():
    """Gives a record of what every thread asks of the GPU, which is filled in as the block ends."""
    record, allocated, outer_profile = Record(), _allocations(), sys.getprofile()

    def count(frame, event, argument):
        record.python_calls += event == "call"

    _process.simulator_close_log.restype = ctypes.c_char_p
    with torch.autograd.set_multithreading_enabled(False):
        start = _process.simulator_open_log()
        sys.setprofile(count)
        try:
            yield record
        finally:
            sys.setprofile(outer_profile)
            lines = _process.simulator_close_log(ctypes.c_size_t(start)).decode().splitlines()
            record.python_calls -= 2  # Leaving the block.
            record.allocations = _allocations() - allocated
            for kind, stream, captured, name in (line.split("\t") for line in lines):
                if captured:
                    record.captured.append((kind, name))
                else:
                    record.add(Call(kind, int(stream), name))
