"""Turns PyG's loaders and sampler into Stoker's, as they are constructed.

A `NeighborLoader` makes a `NeighborSampler` and hands it to `NodeLoader`, and so does Lightning.
Each of the two is taken over by itself. So a loader that stays PyG's still has Stoker's sampler.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from torch_geometric import loader, sampler
from torch_geometric import typing as pyg_typing

from stoker.accelerating.account import WHY_PYGS, Account
from stoker.accelerating.stock import is_stokers, replaced_method
from stoker.profiler.patches import Function, Patches

# For each constructor that is patched, the classes whose objects it takes over.
_TAKEN: dict[type, tuple[type, ...]] = {
    loader.DataLoader: (loader.DataLoader,),
    loader.LinkLoader: (loader.LinkLoader, loader.LinkNeighborLoader),
    loader.NodeLoader: (loader.NodeLoader, loader.NeighborLoader),
    sampler.NeighborSampler: (sampler.NeighborSampler,),
}
_LEFT = (
    loader.ClusterLoader,
    loader.DataListLoader,
    loader.DenseDataLoader,
    loader.GraphSAINTSampler,
    loader.NeighborSampler,
    loader.RandomNodeLoader,
    loader.ShaDowKHopSampler,
    loader.TemporalDataLoader,
)
_STEPS = ("collate_fn", "filter_fn", "sample_from_nodes", "sample_from_edges", "_sample")


def take_over_loaders(patches: Patches, account: Account) -> None:
    for base in (*_TAKEN, *_LEFT):
        patches.wrap(base, "__init__", partial(_taking, _TAKEN.get(base, ()), account))
    patches.wrap(sampler.NeighborSampler, "_sample", partial(_without_pyg_lib, account))
    if not pyg_typing.WITH_PYG_LIB:  # PyG's constructor asks whether `_sample` can do these.
        for flag in ("WITH_EDGE_TIME_NEIGHBOR_SAMPLE", "WITH_WEIGHTED_NEIGHBOR_SAMPLE"):
            patches.on_undo(partial(setattr, pyg_typing, flag, getattr(pyg_typing, flag)))
            setattr(pyg_typing, flag, True)
    if both_ways := getattr(sampler, "BidirectionalNeighborSampler", None):  # From PyG 2.7.
        patches.wrap(both_ways, "__init__", _with_pygs_parts)


def _without_pyg_lib(account: Account, sample: Function) -> Function:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if pyg_typing.WITH_PYG_LIB:
            with suppress(ImportError):  # Induced subgraphs need torch-sparse too.
                return sample(self, *args, **kwargs)
        from stoker.accelerating import pygs_arrays

        account.took(f"the draws of {type(self).__name__}", "sample")
        return pygs_arrays.sample(self, *args, **kwargs)

    return wrapper


def _with_pygs_parts(initialise: Function) -> Function:
    """It drives two samplers by their internals, perhaps in a worker, where that is too late."""

    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        _ = self.forward_sampler._sample, self.backward_sampler._sample

    return wrapper


def _taking(kinds: tuple[type, ...], account: Account, initialise: Function) -> Function:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        kind = type(self)
        if is_stokers(kind):
            return initialise(self, *args, **kwargs)
        name = kind.__name__
        unit = "sampler" if isinstance(self, sampler.BaseSampler) else "loader"
        why: str | None
        if kind not in kinds:
            why = f"Stoker has no {unit} of this class"
        elif method := replaced_method(kind, _STEPS):
            why = f"the script has replaced its {method}"
        elif (why := vars(self).pop(WHY_PYGS, None) or _become(self, args, kwargs)) is None:
            if slow := getattr(self, "why_not_packed", ""):
                account.say_once(f"{name} fetches its graphs one by one, as PyG's does: {slow}")
            return account.took(name, unit)
        account.left(name, unit, why)
        return initialise(self, *args, **kwargs)

    return wrapper


def _become(self: Any, args: Any, kwargs: Any) -> str | None:
    """Makes the object Stoker's, or leaves it as it was and says why."""
    from stoker.accelerating import stand_ins

    kind, fields = type(self), dict(vars(self))  # Lightning has left the arguments there.
    stand_in = getattr(stand_ins, kind.__name__)
    begin: Callable[..., None] = getattr(stand_in, "from_sampler", stand_in.__init__)
    try:
        object.__setattr__(self, "__class__", stand_in)
        begin(self, *args, **kwargs)
    except Exception as error:  # If the mistake is the script's, PyG will say so in its own words.
        object.__setattr__(self, "__class__", kind)
        object.__setattr__(self, "__dict__", fields)
        return str(error).partition("\n")[0]
    return None
