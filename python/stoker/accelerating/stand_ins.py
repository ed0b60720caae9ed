"""Stoker's loaders, for a script that was written for PyG's and knows none of their rules.

Each is named as the class that it stands in for, and takes that one's arguments: Lightning makes a
loader again, with another sampler, from its class.
"""

import copy
import inspect
from functools import wraps
from typing import Any

from torch.utils import data as torch_data
from torch_geometric import loader as pyg
from torch_geometric import sampler as pyg_sampler
from torch_geometric import typing as pyg_typing
from torch_geometric.loader.utils import infer_filter_per_worker

from stoker import collating, loader
from stoker.accelerating.account import WHY_PYGS
from stoker.accelerating.snapshot import Snapshot
from stoker.graph.source import PygData
from stoker.loader.seeds import LinkSeeds
from stoker.sampling.graph import PlacedGraph
from stoker.sampling.sample import Sample
from stoker.sampling.sampler import Sampler

_SETTABLE = ("num_neighbors", "replace", "subgraph_type", "disjoint", "temporal_strategy")
_INTERNALS = {
    *("colptr", "row", "perm", "colptr_dict", "row_dict", "node_time", "edge_time", "edge_weight"),
    *("to_rel_type", "to_edge_type", "data_type", "keep_orig_edges", "_sample"),
}


@pyg_sampler.NeighborSampler.register
class NeighborSampler(loader.NeighborSampler):
    """Turns back into PyG's if the script reaches for one of that class's internals."""

    _has_sampled = False
    _negatives = Snapshot([])

    @wraps(pyg_sampler.NeighborSampler.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, data: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(data, *args, **kwargs)
        drawn = zip(self._edges.topology, self._source.topology.values(), strict=True)
        if pyg_typing.WITH_PYG_LIB and any(own.num_edges < whole.num_edges for own, whole in drawn):
            raise NotImplementedError("pyg-lib may take an edge of weight 0, and Stoker never does")
        counts = self._source.num_nodes
        self.num_nodes = dict(counts) if self.is_hetero else sum(counts.values())
        if self.is_hetero:
            self.node_types, self.edge_types = list(counts), list(self._source.edge_types)
        if isinstance(data, PygData):  # As it is now, but free to drop its features.
            data = copy.copy(data)
            for store in data.node_stores:
                store.num_nodes = store.num_nodes
                store.pop("x", None)
        self._made_with = (data, *args), kwargs

    def sample_from_nodes(self, *args: Any, **kwargs: Any) -> Any:
        self._has_sampled = True
        return _plain(self).sample_from_nodes(*args, **kwargs)

    def sample_from_edges(self, inputs: Any, neg_sampling: Any = None) -> Any:
        self._has_sampled = True
        if not self._negatives.is_of(fields := _fields_of(neg_sampling)):
            self._negatives, self._links = Snapshot(fields), None
        return _plain(self).sample_from_edges(inputs, neg_sampling)

    @property
    def _sample(self) -> Any:
        """PyG's method. Stoker's class has another of this name."""
        return self.__getattr__("_sample")

    def __getattr__(self, name: str) -> Any:
        if name not in _INTERNALS:
            raise AttributeError(f"'NeighborSampler' object has no attribute {name!r}")
        self._turn_back(name)
        return getattr(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _INTERNALS:
            self._turn_back(name)
        object.__setattr__(self, name, value)

    def _turn_back(self, name: str) -> None:
        # The two number edges differently, and a sample must go with its sampler's numbering.
        if self._has_sampled or torch_data.get_worker_info() is not None:
            raise NotImplementedError(
                f"Stoker's NeighborSampler has no {name}, and cannot give way to PyG's once "
                f"sampling has begun; read sampler.{name} right after making the sampler"
            )
        args, kwargs = self._made_with
        options = {option: getattr(self, option) for option in _SETTABLE}
        object.__setattr__(self, "__class__", pyg_sampler.NeighborSampler)
        object.__setattr__(self, "__dict__", {WHY_PYGS: f"the script uses its {name}"})
        type(self).__init__(self, *args, **kwargs)
        for option, value in options.items():
            setattr(self, option, value)


def _plain(sampler: loader.NeighborSampler) -> Any:
    """An object of Stoker's own class, with the very same attributes."""
    plain = object.__new__(loader.NeighborSampler)
    plain.__dict__ = vars(sampler)
    return plain


def _fields_of(negatives: Any) -> list[Any]:
    return [] if negatives is None else list(vars(negatives).values())


class _LoaderLayout(torch_data.DataLoader[Any]):
    """As the first base, it gives a class the layout that lets an object of PyG's change to it."""


class DataLoader(_LoaderLayout, collating.DataLoader):
    pass


class _Sampling(_LoaderLayout):
    _engine: Any
    """Stoker's class."""
    _pygs: inspect.Signature
    """That of PyG's constructor which takes a sampler."""
    _sampler_name: str
    _given_sampler: Any = None
    _gathers_late = True
    """Whether PyG would gather a batch's rows only as it delivers the batch."""

    def from_sampler(self, *args: Any, **kwargs: Any) -> None:
        given = self._pygs.bind(self, *args, **kwargs).arguments
        given |= given.pop("kwargs", {})
        _, data, sampler = map(given.pop, ("self", "data", self._sampler_name))
        if type(sampler) not in (NeighborSampler, loader.NeighborSampler):
            explained = isinstance(sampler, pyg_sampler.NeighborSampler)  # as that was made
            raise NotImplementedError("" if explained else f"it has a {type(sampler).__name__}")
        if given.get("num_workers") and given.get("transform") is not None:
            raise NotImplementedError("Stoker has no workers to run its transform side by side")
        plain = _plain(sampler)  # The engine would merely call a subclass.
        self._engine.__init__(self, data, plain.num_neighbors, neighbor_sampler=plain, **given)
        vars(self)[self._sampler_name] = self._given_sampler = sampler
        in_workers = given.get("filter_per_worker")
        in_workers = infer_filter_per_worker(data) if in_workers is None else in_workers
        self._gathers_late = not (self.num_workers and in_workers)

    @property
    def _step_size(self: Any) -> int:
        """Torch forbids setting `batch_size` later, so scripts set the batch sampler's."""
        if self._users_order or self.batch_sampler is None:
            return int(self._engine._step_size.fget(self))
        return int(self.batch_sampler.batch_size * self._graph.world_size)

    def _follow_sampler(self: Any) -> None:
        sampler, given = getattr(self, self._sampler_name), self._given_sampler
        if given and (sampler is not given or not isinstance(sampler, loader.NeighborSampler)):
            self._foreign, self._followed = sampler, None  # It was replaced, or is PyG's again.
        self._engine._follow_sampler(self)

    def _finish(self: Any, sampler: Sampler, sample: Sample) -> PygData:
        if self._gathers_late and sampler.placement.watch.sees_change(self._attributes()):
            sampler = self._graph.sampler(self._attributes(), gather=True)
            sample.columns.clear()
        batch: PygData = self._engine._finish(self, sampler, sample)
        return batch


class NeighborLoader(_Sampling, loader.NeighborLoader):  # type: ignore[misc]
    _engine, _sampler_name = loader.NeighborLoader, "node_sampler"
    _pygs = inspect.signature(pyg.NodeLoader.__init__)


class LinkNeighborLoader(_Sampling, loader.LinkNeighborLoader):  # type: ignore[misc]
    _engine, _sampler_name = loader.LinkNeighborLoader, "link_sampler"
    _pygs = inspect.signature(pyg.LinkLoader.__init__)

    def _seeds_for(self, graph: PlacedGraph) -> LinkSeeds:
        self._negatives = Snapshot(_fields_of(self.neg_sampling))
        return super()._seeds_for(graph)

    def _follow_sampler(self) -> None:
        super()._follow_sampler()
        if not self._negatives.is_of(_fields_of(self.neg_sampling)):
            self._seeds = self._seeds_for(self._graph)


class NodeLoader(NeighborLoader):
    @wraps(pyg.NodeLoader.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.from_sampler(*args, **kwargs)


class LinkLoader(LinkNeighborLoader):
    @wraps(pyg.LinkLoader.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.from_sampler(*args, **kwargs)
