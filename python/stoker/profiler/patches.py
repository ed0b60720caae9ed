"""Wraps functions of other libraries, and puts them back."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from types import MethodType
from typing import Any

from torch import Tensor

Function = Callable[..., Any]

_INHERITED = object()


class Patches:
    def __init__(self) -> None:
        self._applied: set[tuple[Any, str]] = set()
        self._undoing = ExitStack()

    def wrap(self, owner: Any, name: str, wrapper_of: Callable[[Function], Function]) -> None:
        """Does nothing the second time, or if this version of the library has no such function."""
        if (owner, name) in self._applied or not hasattr(owner, name):
            return
        original, before = getattr(owner, name), vars(owner).get(name, _INHERITED)
        replacement: object
        if owner is Tensor:
            inner = before.wrapper if isinstance(before, _TensorMethod) else original
            replacement = _TensorMethod(original, wrapper_of(inner))
        else:
            replacement = functools.wraps(original)(wrapper_of(original))
        setattr(owner, name, replacement)
        self._applied.add((owner, name))
        self.on_undo(lambda: _restore(owner, name, replacement, before))

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undoing.callback(action)

    def undo(self) -> None:
        """A wrapper that someone has wrapped in turn stays, so it must be harmless afterwards."""
        self._undoing.close()
        self._applied.clear()


class _TensorMethod:
    """Is the wrapper on plain tensors only. Subclasses, such as lazy parameters, recognise methods
    by their identity in `__torch_function__`, so they and the class must still see the original."""

    def __init__(self, original: Any, wrapper: Function) -> None:
        self.original, self.wrapper = original, wrapper

    def __get__(self, tensor: Tensor | None, kind: type | None = None) -> Any:
        if type(tensor) is Tensor:
            return MethodType(self.wrapper, tensor)
        return self.original.__get__(tensor, kind)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.original(*args, **kwargs)


def _restore(owner: Any, name: str, replacement: object, before: object) -> None:
    if vars(owner).get(name) is not replacement:
        return
    if before is _INHERITED:
        delattr(owner, name)
    else:
        setattr(owner, name, before)
