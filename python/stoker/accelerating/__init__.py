"""Runs an unchanged PyG script on Stoker.

PyG's classes are patched in place, and no name is bound to another class. So it does not matter
how or when a script imported them, and `isinstance`, subclasses and pickles see PyG's own.

Nothing of weight is imported until the script imports PyG, since scripts set environment variables
first. That import may be one of Stoker's own, so Stoker's loaders and layers wait longer still,
until the script uses one of PyG's.
"""

import os
from contextlib import ExitStack
from typing import Self

from stoker.accelerating.account import Account
from stoker.accelerating.launch import variables
from stoker.runtime.imports import after_import


class Acceleration:
    """Its `repr` says what has been taken over so far. A `with` block ends it."""

    def __init__(self, layers: bool) -> None:
        self.layers = layers
        self._account, self._undoing = Account(), ExitStack()
        self._undoing.callback(self._account.close)
        self._undoing.enter_context(after_import("torch_geometric", self._take_over))
        for name, value in variables(layers).items():
            self._export(name, value)

    def __repr__(self) -> str:
        return self._account.summary()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._undoing.close()
        if self in _current:
            _current.remove(self)

    def _take_over(self) -> None:
        from stoker.accelerating.layers import take_over_layers
        from stoker.accelerating.loaders import take_over_loaders
        from stoker.profiler.patches import Patches

        patches = Patches()
        self._undoing.callback(patches.undo)
        self._account.follow_forks()
        take_over_loaders(patches, self._account)
        if self.layers:
            take_over_layers(patches, self._account)

    def _export(self, name: str, value: str) -> None:
        before, os.environ[name] = os.environ.get(name), value
        if before is None:
            self._undoing.callback(os.environ.pop, name, None)
        else:
            self._undoing.callback(os.environ.update, {name: before})


_current: list[Acceleration] = []


def accelerate(*, layers: bool = True) -> Acceleration:
    """From now on PyG's loaders run on Stoker, here and in the processes that this one starts.

    It may come before or after PyG's imports. Loaders that exist already stay PyG's. A second call
    gives the first one's result, whose `repr` says what has been taken over.

    Args:
        layers: Also computes PyG's layers with Stoker's kernels, where those are faster.
    """
    if _current and _current[0].layers != layers:
        _current[0].__exit__()
    if not _current:
        _current.append(Acceleration(layers))
    return _current[0]
