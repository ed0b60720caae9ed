"""Reads a run's JSON, which may be anyone's, into the dataclasses that describe it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from stoker.runtime.errors import InputError

FORMAT_VERSION = 2


@contextmanager
def reading(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Turns whatever is wrong with a file's contents into one message."""
    faults += (LookupError, TypeError, ValueError, OverflowError, RecursionError)
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except faults as error:
        raise InputError(
            f"{path} is damaged or is not Stoker's ({error!r:.200}); restore it or train again"
        ) from error


def require_version(version: object) -> None:
    if not 1 <= build(int, version) <= FORMAT_VERSION:
        raise InputError(
            f"it has format version {version}, but this Stoker reads 1 to {FORMAT_VERSION}; "
            "upgrade Stoker"
        )


def build(kind: Any, value: Any) -> Any:
    """Parsed JSON as the annotation `kind`. Whole numbers are counts, and floats are finite."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None and NoneType in arguments else build(arguments[0], value)
    if kind is float and type(value) is int:
        value = float(value)
    expected: Any = dict if is_dataclass(kind) else origin or kind
    if (
        type(value) is not expected
        or (kind is int and not 0 <= value < 2**63)
        or (kind is float and not math.isfinite(value))
    ):
        raise ValueError(f"{value!r:.60} is not a valid {kind.__name__}")
    if origin is list:
        return [build(arguments[0], item) for item in value]
    if origin is dict:
        return {key: build(arguments[1], item) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        kinds = {field.name: field.type for field in fields(kind)}
        return kind(**{key: build(kinds[key], item) for key, item in value.items()})
    return value
