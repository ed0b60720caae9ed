"""Keeps, of a `torch.profiler` trace's events, the few numbers that a diagnosis needs."""

import re
from array import array
from collections import Counter, defaultdict
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.profiler.summary import TRACE_RANGE

# Categories have old and new spellings. `cuda_sync` and `gpu_user_annotation` are not work.
_DEVICE_WORK = {"kernel", "memcpy", "gpu_memcpy", "memset", "gpu_memset"}
_RUNTIME = {"runtime", "cuda_runtime", "cuda_driver"}
_HOST = {"operator", "cpu_op", "user_annotation", "python_function"}
_WAITING_CALLS = {
    "cudaStreamSynchronize",
    "cudaDeviceSynchronize",
    "cudaEventSynchronize",
    "cudaMemcpy",
}
_WAITING_OPERATORS = {"aten::item", "aten::_local_scalar_dense", "aten::nonzero", "aten::to"}
_LARGEST = 1e19  # the profiler counts time and bytes in 64 bits
_LOADER_RANGES = ("enumerate(DataLoader)", TRACE_RANGE)
_SOURCE_LINE = re.compile(r"(\.py|>)\(\d+\): ")
_LIBRARY = re.compile(r"(site|dist)-packages/|^torch(_geometric)?/|^<frozen|/lib/python3")


class Track:
    """The starts and ends of events of one kind, in microseconds."""

    def __init__(self) -> None:
        self._starts, self._ends = array("d"), array("d")

    def __len__(self) -> int:
        return len(self._starts)

    def add(self, start: float, end: float) -> None:
        self._starts.append(start)
        self._ends.append(end)

    @property
    def starts(self) -> NDArray[np.float64]:
        return np.frombuffer(self._starts)

    @property
    def ends(self) -> NDArray[np.float64]:
        return np.frombuffer(self._ends)


class Events:
    def __init__(self) -> None:
        self.devices: dict[str, dict[str, Track]] = defaultdict(lambda: defaultdict(Track))
        """Each device's "kernel", "fill", "copy" and "communication"."""
        self.host, self.steps, self.loader, self.syncs = Track(), Track(), Track(), Track()
        self.updates = 0
        self.user_code = Track()
        self.user_lines: list[str] = []
        """The source line of each event in `user_code`."""
        self.copied: Counter[str] = Counter()
        """Bytes, "pageable" and "pinned"."""
        self.loader_has_workers: bool | None = None

    def add(self, event: dict[str, Any]) -> None:
        if event.get("ph") != "X":
            return
        category, name = event.get("cat", "").lower(), event.get("name", "")
        start = float(event["ts"])
        end = start + float(event.get("dur", 0))
        if not abs(start) + abs(end) < _LARGEST:
            raise ValueError(f"an event lasts from {start} to {end}")
        if category in _DEVICE_WORK:
            self._add_work(event, category, name, start, end)
        elif category in _RUNTIME:
            if name in _WAITING_CALLS:
                self.syncs.add(start, end)
        elif category in _HOST:
            self._add_host(event, name, start, end)

    def _add_work(
        self, event: dict[str, Any], category: str, name: str, start: float, end: float
    ) -> None:
        arguments = event.get("args", {})
        if category == "kernel":
            kind = "communication" if name[:4].lower() == "nccl" else "kernel"
        elif "HtoD" in name or "DtoH" in name:
            kind = "copy"
            if not 0 <= (size := int(arguments.get("bytes", 0))) < _LARGEST:
                raise ValueError(f"a copy moves {size} bytes")
            self.copied["pageable" if "Pageable" in name else "pinned"] += size
        else:
            kind = "fill"
        self.devices[str(arguments.get("device", event.get("pid")))][kind].add(start, end)

    def _add_host(self, event: dict[str, Any], name: str, start: float, end: float) -> None:
        self.host.add(start, end)
        if name.startswith("aten::"):
            if name in _WAITING_OPERATORS:
                stack = event.get("args", {}).get("Call stack", "").split(";")
                self._add_line(next(filter(_user_line, stack), ""), start, end)
        elif name.startswith("ProfilerStep#"):
            self.steps.add(start, end)
        elif name.startswith("Optimizer.step#"):
            self.updates += 1
        elif name.startswith(_LOADER_RANGES):
            self.loader.add(start, end)
            if "DataLoaderIter" in name:
                self.loader_has_workers = "MultiProcessing" in name
        else:
            self._add_line(name, start, end)

    def _add_line(self, name: str, start: float, end: float) -> None:
        if line := _user_line(name):
            self.user_code.add(start, end)
            self.user_lines.append(line)


@lru_cache(maxsize=1 << 14)
def _user_line(name: str) -> str | None:
    """Cached also so that the many events of one line share one string."""
    return name.strip() if _SOURCE_LINE.search(name) and not _LIBRARY.search(name) else None
