"""How graphs, tables and loaders enter a pickle or a deep copy.

A value that can be had again from a store goes in as a recipe. Other tensors go in as torch sends
them, which between processes means that it first moves them to shared memory.
"""

import copy
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from types import NoneType
from typing import Any, Protocol, Self, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric.data.data import BaseData

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Call:
    """Is unpickled, or deeply copied, as `function(*arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


Recipe = Callable[[Any], Call | None]
"""Takes its value, and gives the call that makes it again, or None if that no longer would."""

_recipes = WeakIdKeyDictionary()


def remember(value: Any, recipe: Recipe) -> None:
    """`recipe` must not hold `value`, or neither is ever freed."""
    _recipes[value] = recipe


def call_for(value: Any) -> Call | None:
    return _recipes[value](value) if value in _recipes else None


def portable(value: Any) -> Any:
    """What to pickle in the place of `value`."""
    return call_for(value) or value


def derive(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, which is pickled as that call while its arrays have recipes."""

    def recipe(value: Any) -> Call | None:
        written = isinstance(value, Tensor) and not value.is_inference() and value._version > 0
        if written or not all(map(call_for, _arrays(arguments))):
            return None
        return Call(derive, (function, *map(portable, arguments)))

    result = function(*arguments)
    if all(array in _recipes for array in _arrays(arguments)):
        remember(result, recipe)
    return result


def _arrays(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, Portable):
            yield from _arrays(vars(value).values())
        elif not isinstance(value, int | str | NoneType):
            yield value


class Reader(Protocol):
    """Has threads that read tensors by their addresses."""

    def pause(self) -> None:
        """Stops them, and forgets the addresses."""


readers: weakref.WeakSet[Reader] = weakref.WeakSet()


def allow_moves() -> None:
    """Call before handing tensors to a pickler, which may move them."""
    for reader in list(readers):
        reader.pause()


def _generator(device: torch.device, state: bytes) -> torch.Generator:
    values = torch.frombuffer(bytearray(state), dtype=torch.uint8)
    return torch.Generator(device).set_state(values)


# Torch sends a generator's state in shared memory that it frees before a spawned child can map it.
ForkingPickler.register(
    torch.Generator, lambda own: (_generator, (own.device, own.get_state().numpy().tobytes()))
)


class Portable:
    """Pickles its fields, and the values in their dicts, tuples and PyG objects, by `portable`."""

    def __getstate__(self) -> dict[str, Any]:
        allow_moves()
        return portable_fields(vars(self))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def portable_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _with_portable_values(value) for name, value in fields.items()}


def _with_portable_values(holder: Any) -> Any:
    if type(holder) is dict:
        return {key: portable(value) for key, value in holder.items()}
    if type(holder) is tuple:
        return tuple(map(portable, holder))
    if not isinstance(holder, BaseData):
        return portable(holder)
    calls = [
        {key: call for key, value in store.items() if (call := call_for(value))}
        for store in holder.stores
    ]
    if any(calls):  # Otherwise it stays the one object that the user may be pickling too.
        holder = copy.copy(holder)
        for store, found in zip(holder.stores, calls, strict=True):
            store.update(found)
    return holder
