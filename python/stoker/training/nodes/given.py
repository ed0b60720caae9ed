"""Reads the nodes and edges that a caller gives in Python."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker.graph.ids import listed
from stoker.importing.columns.given import rows_of
from stoker.runtime.errors import InputError
from stoker.store.columns import Kind
from stoker.training.data.encoding import Encoded, Encoding, Reader


class GivenRows:
    """Encodes rows that are each a mapping by column name, or a vector."""

    def __init__(self, encoding: Encoding, width: int, noun: str) -> None:
        self._fields, self._width, self._noun = encoding.fields, width, noun
        self._reader = Reader(encoding, encoding.fields, width, f"the new {noun}s")

    def __call__(self, rows: Sequence[Any], name: Callable[[int], str]) -> Encoded:
        if not (rows and self._width):
            return self._reader(torch.empty(len(rows), self._width), name)
        if self._fields and all(isinstance(row, Mapping) for row in rows):
            return self._reader(torch.from_numpy(self._named(rows, name)), name)
        vectors = [self._vector(row, name(index)) for index, row in enumerate(rows)]
        return self._reader(torch.stack(vectors), name)

    def _named(self, rows: Sequence[Mapping[str, Any]], name: Callable[[int], str]) -> Any:
        for index, row in enumerate(rows):
            if lacking := [each.name for each in self._fields if each.name not in row]:
                raise InputError(
                    f"{name(index)} lacks the column {lacking[0]!r}; give its value, or None"
                )
        return rows_of(self._fields, {f.name: [row[f.name] for row in rows] for f in self._fields})

    def _vector(self, row: Any, name: str) -> Tensor:
        plain = all(each.kind in (Kind.NUMBER, Kind.BOOLEAN) for each in self._fields)
        try:
            vector = torch.from_numpy(np.array(listed(row) if np.ndim(row) else row, np.float64))
        except (TypeError, ValueError):
            vector = torch.empty(0)
        if plain and row is not None and vector.numel() == self._width:
            return vector.flatten()
        forms = [f"{self._width} numbers"] * plain
        forms += [f"a dict of {', '.join(f.name for f in self._fields):.200}"] * bool(self._fields)
        raise InputError(f"{name} has {row!r:.60}, but a {self._noun} needs {' or '.join(forms)}")


def split_edges(edges: Iterable[Any], weighted: bool) -> tuple[list[Any], list[Any], Tensor]:
    """Each edge's source and target in turn, each one's columns, and their weights."""
    ends, columns, weights = [], [], []
    for index, edge in enumerate(listed(edges)):
        parts = list(edge) if isinstance(edge, list | tuple) else []
        weight = parts.pop() if weighted and parts else 1
        if len(parts) not in (2, 3) or not (isinstance(weight, Real) and 0 <= float(weight) < 1e38):
            last = ", weight" * weighted
            raise InputError(
                f"edges[{index}] is {edge!r:.60}, but must be (source, target{last}) or "
                f"(source, target, columns{last}){', with a weight of 0 or more' * weighted}"
            )
        ends += parts[:2]
        columns.append(parts[2] if len(parts) == 3 else None)
        weights.append(float(weight))
    return ends, columns, torch.tensor(weights, dtype=torch.float32)
