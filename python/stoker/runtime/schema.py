"""Builds dataclasses, by their annotations, from JSON that anyone may have written."""

import math
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin

from stoker.runtime.errors import InputError

Rule = Callable[[type, Any], str | None]
"""What is wrong with a value as one of JSON's own types, if anything."""


class SchemaError(InputError):
    """A value does not fit its annotation."""


def misfit(kind: type, value: Any) -> str | None:
    """The usual rule: whole numbers are counts, and floats are finite."""
    if type(value) is int:
        fits = kind in (int, float) and 0 <= value < 2**63
    elif type(value) is float:
        fits = kind is float and math.isfinite(value)
    else:
        fits = type(value) is kind
    return None if fits else f"is {value!r:.60}, which is not a valid {kind.__name__}"


def build(kind: Any, value: Any, where: str, rule: Rule = misfit) -> Any:
    """`value` as an instance of the annotation `kind`. `where` names it in the first error."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if origin is UnionType:
        fitting = (option for option in arguments if not rule(_in_json(option), value))
        return build(next(fitting, arguments[0]), value, where, rule)
    if complaint := rule(_in_json(kind), value):
        raise SchemaError(f"{where} {complaint}")
    if origin is list:
        return [build(arguments[0], item, f"{where}[{i}]", rule) for i, item in enumerate(value)]
    if origin is dict:
        keys = [build(str, key, f"a key of {where}", rule) for key in value]
        return {key: build(arguments[1], value[key], f"{where}[{key!r:.40}]", rule) for key in keys}
    return _dataclass(kind, value, where, rule) if is_dataclass(kind) else value


def _in_json(kind: Any) -> type:
    return dict if is_dataclass(kind) else get_origin(kind) or kind


def _dataclass(kind: Any, value: dict[str, Any], where: str, rule: Rule) -> Any:
    members = {member.name: member for member in fields(kind)}
    # A key that this release does not know could change what the data means.
    if unknown := value.keys() - members.keys():
        raise SchemaError(f"{where} has the unknown key {min(unknown)!r:.40}")
    for name, member in members.items():
        if name not in value and member.default is MISSING and member.default_factory is MISSING:
            raise SchemaError(f"{where} lacks the key {name!r}")
    return kind(**{k: build(members[k].type, v, f"{where}.{k}", rule) for k, v in value.items()})
