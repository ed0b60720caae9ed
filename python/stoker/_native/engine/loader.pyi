from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stoker._native.engine.core import BufferPool
from stoker._native.engine.graph import CscView
from stoker._native.engine.table import Encoding, TableView

_Bytes: TypeAlias = NDArray[np.uint8]

def batch_key(seed: int, epoch: int, index: int) -> int: ...
def shuffle_epoch(seed: int, epoch: int, order: Tensor) -> None: ...
def deal_by_work(work: Tensor, quotas: Tensor, owners: Tensor) -> None: ...

class EdgeSet:
    def __init__(
        self,
        source: int,
        destination: int,
        csc: CscView,
        fanouts: Sequence[int],
        cumulative_weights: Tensor | None,
        repeats: Tensor | None,
        times: Tensor | None,
        num_edge_ids: int,
    ) -> None: ...

class TimeRules:
    def __init__(self, strict: bool, last: bool, window: int | None) -> None: ...

class SamplingPlan:
    def __init__(
        self,
        num_nodes: Sequence[int],
        edge_sets: Sequence[EdgeSet],
        hops: int,
        replace: bool,
        disjoint: bool,
        induced: bool,
        labor: bool,
        time: TimeRules | None,
    ) -> None: ...

class Column:
    def __init__(self, table: TableView, encoding: Encoding, per_edge: bool, set: int) -> None: ...

class SampleSizes:
    @property
    def nodes(self) -> list[list[int]]: ...
    @property
    def edges(self) -> list[list[int]]: ...

_Batch: TypeAlias = tuple[
    SampleSizes,
    list[tuple[_Bytes, _Bytes]],  # ids and groups
    list[tuple[_Bytes, _Bytes, _Bytes]],  # index, ids and offsets
    list[_Bytes],  # columns
    tuple[float, float, float],  # seconds to sample, de-duplicate and gather
]

class Sampler:
    def __init__(self, plan: SamplingPlan, pool: BufferPool) -> None: ...
    def sample(
        self,
        seeds: Sequence[Tensor],
        excluded: Sequence[Tensor],
        key: int,
        times: Tensor | None,
        columns: Sequence[Column],
        pool: BufferPool,
    ) -> _Batch: ...

WIDEST_WINDOW: int

class Pipeline:
    def __init__(
        self, plan: SamplingPlan, columns: Sequence[Column], threads: int, pool: BufferPool
    ) -> None: ...
    def foresee(
        self, seeds: Sequence[Tensor], excluded: Sequence[Tensor], key: int, times: Tensor | None
    ) -> None: ...
    def proceed(self, window: int, depth: int) -> None: ...
    def waiting_bytes(self) -> int: ...
    def take(self) -> _Batch: ...
    def ready(self) -> int: ...

class DeviceSampler:
    def __init__(self, plan: SamplingPlan, device: int, stream: int) -> None: ...
    @property
    def capacities(self) -> list[int]: ...
    def reserve(self, capacities: Sequence[int]) -> None: ...
    @property
    def tally_bytes(self) -> int: ...
    def workspace_bytes(self, seeds: Sequence[Tensor], times: Tensor | None) -> int: ...
    def enqueue(
        self,
        seeds: Sequence[Tensor],
        excluded: Sequence[Tensor],
        key: int,
        times: Tensor | None,
        workspace: Tensor,
    ) -> None: ...
    def finish(self, tallies: Tensor) -> SampleSizes | None: ...
    def write_nodes(self, node_set: int, ids: Tensor, groups: Tensor) -> None: ...
    def write_edges(
        self, edge_set: int, index: Tensor, ids: Tensor, offsets: Tensor | None
    ) -> None: ...
