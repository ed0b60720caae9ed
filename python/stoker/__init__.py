"""Stoker finds out why a GPU idles in GNN training, and keeps it fed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stoker.runtime import forking

if TYPE_CHECKING:
    from stoker import nn, optim
    from stoker.accelerating import accelerate
    from stoker.collating import DataLoader
    from stoker.graph import Graph, open
    from stoker.loader import LinkNeighborLoader, NeighborLoader, NeighborSampler
    from stoker.monitor import gpus
    from stoker.nn.capture import capture
    from stoker.nn.embedding import Embedding
    from stoker.profiler import scope
    from stoker.report.profiled import profile
    from stoker.runtime.errors import InputError
    from stoker.sampling.last_hop import LastHop
    from stoker.table import Table
    from stoker.table.feature_store import FeatureStore
    from stoker.training.predictor import Predictor

__version__ = "0.1.0"
__all__ = [
    "DataLoader",
    "Embedding",
    "FeatureStore",
    "Graph",
    "InputError",
    "LastHop",
    "LinkNeighborLoader",
    "NeighborLoader",
    "NeighborSampler",
    "Predictor",
    "Table",
    "accelerate",
    "capture",
    "gpus",
    "nn",
    "open",
    "optim",
    "profile",
    "scope",
]

# Names load on first use, because torch takes seconds to import and `stoker gpus` needs none of it.
_HOMES = {
    "DataLoader": "collating",
    "Embedding": "nn.embedding",
    "FeatureStore": "table.feature_store",
    "Graph": "graph",
    "InputError": "runtime.errors",
    "LastHop": "sampling.last_hop",
    "LinkNeighborLoader": "loader",
    "NeighborLoader": "loader",
    "NeighborSampler": "loader",
    "Predictor": "training.predictor",
    "Table": "table",
    "accelerate": "accelerating",
    "capture": "nn.capture",
    "gpus": "monitor",
    "open": "graph",
    "profile": "report.profiled",
    "scope": "profiler",
}

forking.guard_forks()


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(import_module(f"stoker.{_HOMES[name]}"), name)
        return globals()[name]
    if name in __all__:
        return import_module(f"stoker.{name}")
    raise AttributeError(f"module 'stoker' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
