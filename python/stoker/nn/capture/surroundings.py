"""The Python values that a step can reach, which a graph takes for constants.

The walk follows the names in the user's code through globals, closures, attributes, containers
and methods, and takes modules, optimisers and schedulers whole. It reads no library's code.
"""

import dis
import functools
import inspect
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import UninitializedBuffer, UninitializedParameter
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from stoker.nn.capture.call import PLAIN
from stoker.table import Table

_MOST_ITEMS = 1024  # A larger container is data, and only its length is watched.
_LAZY = (UninitializedBuffer, UninitializedParameter)
_WHOLE = (torch.nn.Module, LRScheduler, Table)


class _Probes:
    """Each probe is a C function, so reading them all makes no Python call."""

    def __init__(self, same: Callable[[Any, Any], Any]) -> None:
        self._same = same
        self._paths: list[str] = []
        self._probes: list[Callable[[], Any]] = []
        self._values: list[Any] = []

    def add(self, path: str, probe: Callable[..., Any], *args: Any) -> Any:
        self._paths.append(path)
        self._probes.append(partial(probe, *args))
        self._values.append(probe(*args))
        return self._values[-1]

    def change(self) -> str:
        if all(map(self._same, map(operator.call, self._probes), self._values)):
            return ""
        for path, probe, before in zip(self._paths, self._probes, self._values, strict=True):
            now = probe()
            equal = type(now) is type(before) and type(now) in PLAIN and now == before
            if not (equal or self._same(now, before)):
                return path
        return ""


class Surroundings:
    def __init__(self, step: Callable[..., Any], others: Mapping[str, object]) -> None:
        self._home = _package(getattr(step, "__module__", None))
        self._names, known = {"forward", "__call__"}, 0
        while known < len(self._names):  # Code found late may name attributes of early objects.
            known = len(self._names)
            self._measures, self._references = _Probes(operator.eq), _Probes(operator.is_)
            self._seen: dict[int, object] = {}
            self._pending = [*others.items(), ("step", step)]
            if isinstance(root := inspect.unwrap(getattr(step, "__func__", step)), FunctionType):
                self._read(root)
            while self._pending:
                self._visit(*self._pending.pop())

    def change(self) -> str:
        """The path of a value that is no longer as it was, if there is one."""
        return self._measures.change() or self._references.change()  # Lengths before items.

    def all_of(self, kind: type) -> list[Any]:
        return [value for value in self._seen.values() if isinstance(value, kind)]

    def _watch(self, path: str, probe: Callable[..., Any], *args: Any) -> None:
        self._pending.append((path, self._references.add(path, probe, *args)))

    def _visit(self, path: str, value: Any) -> None:
        if type(value) in PLAIN or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, Tensor):
            if not isinstance(value, _LAZY) and value.layout == torch.strided:
                self._measures.add(path, value.data_ptr)
                self._measures.add(f"{path}.requires_grad", getattr, value, "requires_grad")
        elif isinstance(value, np.ndarray):
            if value.size <= _MOST_ITEMS:
                self._measures.add(path, value.tobytes)
        elif isinstance(value, Optimizer):
            self._visit_optimizer(path, value)
        elif isinstance(value, FunctionType):
            if self._is_users(value.__globals__.get("__name__")):
                self._read(value)
            self._pending.append((path, getattr(value, "__wrapped__", None)))
        elif isinstance(value, MethodType):
            self._pending += [("self", value.__self__), (path, value.__func__)]
        elif isinstance(value, partial):
            self._pending += [(path, part) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, property):
            self._pending.append((path, value.fget))
        elif isinstance(value, staticmethod | classmethod):
            self._pending.append((path, value.__func__))
        elif not isinstance(value, ModuleType) or self._is_users(value.__name__):
            self._visit_items(path, value)
            self._visit_attributes(path, value)

    def _visit_items(self, path: str, value: Any) -> None:
        if not isinstance(value, dict | list | tuple | set | deque):
            return
        if self._measures.add(path, len, value) > _MOST_ITEMS:
            return
        if isinstance(value, dict):
            for key in value:
                self._watch(_item(path, key), value.get, key)
        elif not isinstance(value, set):
            for index in range(len(value)):
                self._watch(f"{path}[{index}]", operator.getitem, value, index)

    def _visit_attributes(self, path: str, value: Any) -> None:
        own = getattr(value, "__dict__", {}) if not isinstance(value, type) else {}
        for name in own if isinstance(value, _WHOLE) else self._names & own.keys():
            self._watch(f"{path}.{name}", own.get, name)
        for kind in (value if isinstance(value, type) else type(value)).__mro__:
            if not self._is_users(kind.__module__):
                continue
            for name in self._names & vars(kind).keys():
                if isinstance(vars(kind)[name], MemberDescriptorType):
                    self._watch(f"{path}.{name}", getattr, value, name, None)
                else:
                    self._watch(f"{path}.{name}", vars(kind).get, name)

    def _visit_optimizer(self, path: str, optimizer: Optimizer) -> None:
        """A rate that is on the host may change, since each replay is told of it."""
        self._watch(f"{path}.state", vars(optimizer).get, "state")
        self._references.add(f"{path}.param_groups", vars(optimizer).get, "param_groups")
        self._measures.add(f"{path}.param_groups", len, optimizer.param_groups)
        for group in optimizer.param_groups:
            for key, setting in group.items():
                if key != "lr" or (isinstance(setting, Tensor) and setting.is_cuda):
                    self._watch(f"the optimiser's {key}", group.get, key)

    def _read(self, function: FunctionType) -> None:
        self._seen[id(function)] = function
        global_names, attributes = _names_in(function.__code__)
        self._names |= attributes
        for name in global_names & function.__globals__.keys():
            self._watch(name, function.__globals__.get, name)
        for name, cell in _cells(function):
            self._watch(name, getattr, cell, "cell_contents")
        defaults = function.__defaults__, function.__kwdefaults__
        self._pending += [(f"a default of {function.__name__}", each) for each in defaults]

    def _is_users(self, module: str | None) -> bool:
        package = _package(module)
        if package == "stoker" or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package == self._home or "-packages" not in file


def _package(module: str | None) -> str:
    return str(module).partition(".")[0]


def _item(path: str, key: object) -> str:
    holder, _, name = path.rpartition(".")
    if name in ("_modules", "_parameters", "_buffers"):
        return f"{holder}.{key}"
    return f"{path}[{key!r}]" if type(key) in PLAIN else path


def _cells(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            _ = cell.cell_contents
        except ValueError:  # The name has no value yet.
            continue
        yield name, cell


@functools.cache
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals and the attributes that the code, or any nested in it, may use."""
    global_names: set[str] = set()
    attributes: set[str] = set()
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if isinstance(value, CodeType):
            inner = _names_in(value)
            global_names |= inner[0]
            attributes |= inner[1]
        elif instruction.opname.endswith("_GLOBAL"):
            global_names.add(value)
        elif instruction.opname.endswith(("_ATTR", "_METHOD", "_CONST")) and type(value) is str:
            attributes.add(value)  # A string may be one for `getattr`.
    return frozenset(global_names), frozenset(attributes)
