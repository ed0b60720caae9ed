"""Builds readings from JSON that anyone may have written, by their dataclasses' annotations."""

from dataclasses import MISSING, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from stoker.errors import InputError

_LARGEST_NUMBER = 2**64
_WORDS = {bool: "true or false", int: "an integer", float: "a number", str: "text", list: "a list"}


def build(kind: Any, value: Any, where: str) -> Any:
    """`value` as an instance of the annotation `kind`. Raises InputError at the first misfit."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        fitting = (option for option in arguments if _fits(option, value))
        return build(next(fitting, arguments[0]), value, where)
    if not _fits(origin or kind, value):
        raise InputError(f"{where} is not {_WORDS.get(origin or kind, 'an object')}")
    if origin is list:
        return [build(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(value)]
    if origin is dict:
        return {
            build(str, key, f"a key of {where}"): build(arguments[1], item, f"{where}[{key!r:.40}]")
            for key, item in value.items()
        }
    return _dataclass(kind, value, where) if is_dataclass(kind) else value


def _fits(kind: Any, value: Any) -> bool:
    if kind in (int, float):
        return type(value) in (int, kind) and abs(value) <= _LARGEST_NUMBER
    if kind is str:  # JSON can spell half a surrogate pair, which no file can hold
        return type(value) is str and value.encode(errors="replace").decode() == value
    return type(value) is (kind if kind in (NoneType, bool, list) else dict)


def _dataclass(kind: Any, value: dict[str, Any], where: str) -> Any:
    members = {member.name: member for member in fields(kind)}
    if unknown := value.keys() - members.keys():
        raise InputError(f"{where} has the unknown key {min(unknown)!r:.40}")
    for name, member in members.items():
        if name not in value and member.default is MISSING and member.default_factory is MISSING:
            raise InputError(f"{where} lacks the key {name!r}")
    return kind(**{key: build(members[key].type, value[key], f"{where}.{key}") for key in value})
