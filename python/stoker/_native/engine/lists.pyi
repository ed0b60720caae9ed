from typing import Any, overload

from stoker._native.engine.graph import CscView
from stoker._native.engine.loader import SamplingPlan

def is_resident(bytes: Any) -> bool: ...

class FileArray:
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(self, file: int, offset: int, width: int) -> None: ...
    def read(self, first: int, out: Any) -> None: ...

def find_edges(
    csc: CscView, neighbors: FileArray, sources: Any, destinations: Any, found: Any
) -> None: ...

class ListFiles:
    def __init__(
        self,
        neighbors: FileArray,
        edge_ids: FileArray,
        cumulative_weights: FileArray,
        repeats: FileArray,
        times: FileArray,
    ) -> None: ...

class ListCache:
    def __init__(self, csc: CscView, files: ListFiles, visits: Any, bytes: int) -> None: ...
    @property
    def num_edges(self) -> int: ...
    @property
    def nbytes(self) -> int: ...

class DiskLists:
    def __init__(self, files: ListFiles, cache: ListCache | None, owner: object) -> None: ...

def read_from_disk(plan: SamplingPlan, lists: tuple[DiskLists, ...]) -> None: ...
