"""What a reading's JSON may hold. No message repeats a value, which could be a secret."""

from functools import partial
from types import NoneType
from typing import Any

from stoker.runtime import schema

_LARGEST_NUMBER = 2**64
_WORDS = {bool: "true or false", int: "an integer", float: "a number", str: "text", list: "a list"}


def _misfit(kind: type, value: Any) -> str | None:
    if kind in (int, float):
        fits = type(value) in (int, kind) and abs(value) <= _LARGEST_NUMBER
    elif kind is str:  # JSON can spell half a surrogate pair, which no file can hold
        fits = type(value) is str and value.encode(errors="replace").decode() == value
    else:
        fits = type(value) is (kind if kind in (NoneType, bool, list) else dict)
    return None if fits else f"is not {_WORDS.get(kind, 'an object')}"


build = partial(schema.build, rule=_misfit)
