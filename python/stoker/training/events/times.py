"""The times of a graph's edges, and those that a user asks about.

They are `dated` if they are microseconds since 1970, and otherwise integers in the user's own unit.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.graph import EdgeSet
from stoker.graph.ids import integers_among
from stoker.graph.sets import widened
from stoker.graph.timeline import as_times
from stoker.importing.columns.times import parse_times
from stoker.runtime.errors import InputError
from stoker.store.columns import Role, format_time
from stoker.store.timeline import NO_TIME, USUAL_TIMES

# So that the difference of two times is an int64.
_FURTHEST = 1 << 61


def is_dated(edges: EdgeSet) -> bool:
    return edges.name_of(Role.TIME) is not None


def time_name(edges: EdgeSet) -> str | None:
    """The attribute that was imported as their time, or else one of PyG's names."""
    return edges.name_of(Role.TIME) or next(
        filter(edges.attributes.__contains__, USUAL_TIMES), None
    )


def times_of(edges: EdgeSet) -> Tensor:
    """They must have some."""
    name = str(time_name(edges))
    return _bounded(as_times(widened(edges.attributes[name]), name, edges.num_edges, "edges"), name)


def read_times(values: Sequence[Any], name: str, *, dated: bool) -> Tensor:
    if dated:
        times = parse_times(values, name) if len(values) else np.empty(0, np.int64)
        valid, rule = times != NO_TIME, "a time"
    else:
        (times, valid), rule = integers_among(values), "a whole number, as the graph's times are"
    if not valid.all():
        raise InputError(f"{name} is {str(values[valid.argmin()])!r:.60}, but must be {rule}")
    return _bounded(torch.from_numpy(times), name)


def name_time(time: int, *, dated: bool) -> str:
    return format_time(time) if dated else str(time)


def time_column(times: Tensor, *, dated: bool) -> NDArray[Any]:
    return times.contiguous().numpy().astype("datetime64[us]" if dated else np.int64)


def _bounded(times: Tensor, name: str) -> Tensor:
    if len(far := times[(times < -_FURTHEST) | (times > _FURTHEST)]):
        raise InputError(f"{name} holds {int(far[0])}, but times must lie within 2^61 of zero")
    return times
