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

from stoker import collating, loader
from stoker.accelerating.account import WHY_PYGS
from stoker.graph.source import PygData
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

    @wraps(pyg_sampler.NeighborSampler.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, data: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(data, *args, **kwargs)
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

    def sample_from_edges(self, *args: Any, **kwargs: Any) -> Any:
        self._has_sampled = True
        return _plain(self).sample_from_edges(*args, **kwargs)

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

    def _follow_sampler(self: Any) -> None:
        sampler, given = getattr(self, self._sampler_name), self._given_sampler
        if given and (sampler is not given or not isinstance(sampler, loader.NeighborSampler)):
            self._foreign, self._followed = sampler, None  # It was replaced, or is PyG's again.
        self._engine._follow_sampler(self)

    def _finish(self: Any, sampler: Sampler, sample: Sample) -> PygData:
        # Without workers PyG gathers no rows ahead, so a script may write to them between batches.
        if not self.num_workers and sampler.placement.watch.sees_change(self._attributes()):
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


class NodeLoader(NeighborLoader):
    @wraps(pyg.NodeLoader.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.from_sampler(*args, **kwargs)


class LinkLoader(LinkNeighborLoader):
    @wraps(pyg.LinkLoader.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.from_sampler(*args, **kwargs)
