"""Turns PyG's loaders and sampler into Stoker's, as they are constructed."""

from functools import partial
from typing import Any

from torch_geometric import loader

from stoker.accelerating.account import Account
from stoker.profiler.patches import Function, Patches

_TAKEN = (loader.NeighborLoader, loader.LinkNeighborLoader)
_LEFT = (
    loader.ClusterLoader,
    loader.DataListLoader,
    loader.DenseDataLoader,
    loader.GraphSAINTSampler,
    loader.HGTLoader,
    loader.NeighborSampler,
    loader.RandomNodeLoader,
    loader.ShaDowKHopSampler,
    loader.TemporalDataLoader,
)


def take_over_loaders(patches: Patches, account: Account) -> None:
    for kind in _TAKEN:
        patches.wrap(kind, "__init__", partial(_taking, kind, account))
    for kind in _LEFT:
        patches.wrap(kind, "__init__", partial(_leaving, account))


def _taking(kind: type, account: Account, initialise: Function) -> Function:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> None:
        from stoker.accelerating import stand_ins

        name = type(self).__name__
        if type(self) is not kind:
            why = f"it is a subclass of {kind.__name__}"
        elif (why := _become(self, getattr(stand_ins, name), args, kwargs)) is None:
            return account.took(name, "loader")
        account.left(name, "loader", why)
        return initialise(self, *args, **kwargs)

    return wrapper


def _become(self: Any, stokers: Any, args: Any, kwargs: Any) -> str | None:
    """Makes the object one of that class, or leaves it as it was and says why."""
    kind, fields = type(self), dict(vars(self))  # Lightning has left the arguments there.
    object.__setattr__(self, "__class__", stokers)
    try:
        stokers.__init__(self, *args, **kwargs)
    except Exception as error:  # If the mistake is the script's, PyG will say so in its own words.
        object.__setattr__(self, "__class__", kind)
        object.__setattr__(self, "__dict__", fields)
        return str(error).partition("\n")[0] or type(error).__name__
    return None


def _leaving(account: Account, initialise: Function) -> Function:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> None:
        account.left(type(self).__name__, "loader", "Stoker has no loader of this kind")
        initialise(self, *args, **kwargs)

    return wrapper
