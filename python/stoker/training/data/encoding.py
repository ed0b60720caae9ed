"""From a table's columns as the user gave them to a model's inputs. `fitting.py` decides how.

The work is done in float64, before anything narrows the values. A whole graph is encoded into a
copy that loaders and tables treat as they would a store's own array; a few rows, as they are read.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stoker.graph import Graph, NodeSet
from stoker.runtime.errors import InputError
from stoker.store.columns import Field, Kind, Role, places
from stoker.table.files import collected
from stoker.training.data.features import (
    CODES,
    FEATURES,
    features_of,
    name_node,
    rows_at_hand,
    width_of,
)
from stoker.training.data.owners import at_hand, held_like

MOST_ONE_HOT = 32
"""So few categories get a column each, whose weights in the first layer are their vectors."""
# One stray value must not swamp every node that hears of it.
_MOST_DEVIATIONS = 100.0


@dataclass(frozen=True)
class Skew:
    """A column's quantiles, and those of a normal distribution at the same ranks."""

    column: int
    values: list[float]
    scores: list[float]


@dataclass(frozen=True)
class Cycle:
    """A period within which a column of dates has a phase."""

    column: int
    seconds: int


@dataclass(frozen=True)
class Encoding:
    """How one table's columns become inputs. A run keeps it.

    A row of x has the columns that are not categories, and then each skewed one's normal score,
    each cycle's sine and cosine, a flag for each of `gaps`, and the categories: one-hot if they are
    few, and otherwise as a flag for a value that training did not know.
    """

    columns: list[int] = field(default_factory=list)
    """These become `(x - mean) / std`, cut off at ±100. A gap is then 0, in any column."""
    mean: list[float] = field(default_factory=list)
    std: list[float] = field(default_factory=list)
    skews: list[Skew] = field(default_factory=list)
    cycles: list[Cycle] = field(default_factory=list)
    gaps: list[int] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    """The table's, if it names them, with only the categories that training knew."""

    def __post_init__(self) -> None:
        if not len(self.columns) == len(self.mean) == len(self.std) or min([1, *self.std]) <= 0:
            raise ValueError("a scaling needs a mean and a positive std for each column")
        if not all(0 < len(skew.values) == len(skew.scores) for skew in self.skews):
            raise ValueError("a skewed column needs a score for each value")
        if any(each.width != 1 for each in self._categories):
            raise ValueError("a category takes one column")

    @property
    def adds_columns(self) -> bool:
        return bool(self.skews or self.cycles or self.gaps or self._categories)

    @property
    def changes_nothing(self) -> bool:
        return not (self.adds_columns or self.columns or any(each.gaps for each in self.fields))

    @property
    def embedded(self) -> list[int]:
        """For each column of codes, how many there are. 0 stands for every other value."""
        return [size for size in self._sizes if size > MOST_ONE_HOT + 1]

    def width(self, given: int) -> int:
        """Of x, for a table of so many columns."""
        one_hot = sum(self._sizes) - sum(self.embedded) + len(self.embedded)
        added = len(self.skews) + 2 * len(self.cycles) + len(self.gaps) + one_hot
        return given - len(self._sizes) + added

    def counts(self) -> dict[str, int]:
        """For the user: how many columns have each treatment."""
        return {
            "standardised": len(self.columns),
            "skewed": len(self.skews),
            "with gaps": len(self.gaps),
            "of dates": len(places(self.fields, Kind.DATE)),
            "of categories": len(self._sizes),
        }

    def tensors(self) -> dict[str, Tensor]:
        statistics = torch.tensor([self.mean, self.std], dtype=torch.float64)
        mean, std = (row.clone() for row in statistics)
        return {"columns": torch.tensor(self.columns, dtype=torch.int64), "mean": mean, "std": std}

    @property
    def _categories(self) -> list[Field]:
        return [each for each in self.fields if each.kind == Kind.CATEGORY]

    @property
    def _sizes(self) -> list[int]:
        return [len(each.categories or ()) + 1 for each in self._categories]


Encodings = dict[str, Encoding]
"""By table, such as a node type."""


class Encoded(NamedTuple):
    x: Tensor
    """float32."""
    codes: Tensor
    """int32, a column for each of `Encoding.embedded`, as `CategoryVectors` takes them."""


class Reader:
    """Applies an encoding to rows of `width` columns that have these `fields`. Thread-safe.

    The table may have been imported again since training, so categories go by their names.
    """

    def __init__(self, encoding: Encoding, fields: list[Field], width: int, title: str) -> None:
        _require_alike(encoding, fields, width)
        self.encoding, self._standard, self._title = encoding, encoding.tensors(), title
        own = [each for each in encoding.fields for _ in range(each.width)]
        self._names = [repr(each.name) for each in own] or list(map(str, range(width)))
        lenient = [each.gaps or each.kind == Kind.CATEGORY for each in own]
        self._takes_gaps = torch.tensor(lenient or [False] * width, dtype=torch.bool)
        categories = places(encoding.fields, Kind.CATEGORY)
        self._numbers = torch.tensor(sorted(set(range(width)) - set(categories)), dtype=torch.int64)
        given = [each for each in fields for _ in range(each.width)]
        self._categories = [
            (place, _codes(own[place], given[place]), len(own[place].categories or ()) + 1)
            for place in categories
        ]

    def __call__(self, rows: Tensor, name: Callable[[int], str]) -> Encoded:
        """`name` says whose a row is, for an error."""
        rows, encoding = rows.double(), self.encoding
        self._require_finite(rows, name)
        (columns, mean, std), plain = self._standard.values(), rows.float()
        standard = (rows[:, columns] - mean) / std
        plain[:, columns] = standard.clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).float()
        parts = [plain[:, self._numbers] if self._categories else plain]
        for skew in encoding.skews:
            scores = np.interp(rows[:, skew.column].numpy(), skew.values, skew.scores)
            parts.append(torch.from_numpy(scores)[:, None])
        for cycle in encoding.cycles:
            phase = (rows[:, cycle.column] / cycle.seconds).frac() * math.tau
            parts.append(torch.stack([phase.sin(), phase.cos()], dim=1))
        parts.append(rows[:, encoding.gaps].isnan())
        embedded = [torch.empty(len(rows), 0, dtype=torch.int32)]
        for place, table, size in self._categories:
            codes = table[rows[:, place].nan_to_num(-1).clamp(-1, len(table) - 1).long()]
            if size > MOST_ONE_HOT + 1:
                embedded.append(codes[:, None].int())
                parts.append((codes == 0)[:, None])
            else:
                parts.append(F.one_hot(codes, size))
        x = torch.cat([part.float() for part in parts], dim=1)
        return Encoded(x.nan_to_num_(0), torch.cat(embedded, dim=1))

    def _require_finite(self, rows: Tensor, name: Callable[[int], str]) -> None:
        if (bad := ~rows.isfinite() & ~(rows.isnan() & self._takes_gaps)).any():
            row, column = divmod(int(bad.flatten().byte().argmax()), rows.size(1))
            raise InputError(
                f"column {self._names[column]} of {self._title} is {float(rows[row, column])} for "
                f"{name(row)}, but must be finite, or a gap in a column that had gaps when it was "
                "imported for training; fill in the value"
            )


def reader_of(nodes: NodeSet, encoding: Encoding) -> Reader:
    title = nodes.name_of(Role.FEATURES) or FEATURES
    return Reader(encoding, nodes.fields(Role.FEATURES), width_of(nodes), title)


def encoded_rows(nodes: NodeSet, reader: Reader) -> Iterator[tuple[Tensor, Encoded]]:
    """All that are at hand, in order, a few at a time, after their positions."""
    for positions, rows in rows_at_hand(nodes):
        yield positions, reader(rows, partial(name_node, nodes, positions))


def with_inputs(nodes: NodeSet, pieces: Iterable[Encoded], width: int) -> NodeSet:
    """These nodes with the pieces as `x` and any `codes`, and no other attribute.

    The pieces are for the nodes whose features are at hand, and are then held as those are.
    """
    given = features_of(nodes)
    count = nodes.num_nodes if given is None else at_hand(given).shape[0]
    kept: list[Tensor] = []

    def rows() -> Iterator[Tensor]:
        for x, codes in pieces:
            kept.append(codes)
            yield x

    attributes = {FEATURES: collected(rows(), (count, width))}
    attributes |= {CODES: torch.cat(kept)} if kept[0].size(1) else {}
    held = {name: held_like(given, values) for name, values in attributes.items()}
    return replace(nodes, attributes=held, metadata={}, schema={})


def encoded(graph: Graph, encodings: Encodings) -> Graph:
    """The graph with these node types' features as a model takes them: `x`, and any `codes`."""
    node_sets = dict(graph.node_sets)
    for name, encoding in encodings.items():
        nodes = node_sets.get(name) or NodeSet(0)
        reader = reader_of(nodes, encoding)
        if not encoding.changes_nothing:
            pieces = (piece for _, piece in encoded_rows(nodes, reader))
            inputs = with_inputs(nodes, pieces, encoding.width(width_of(nodes))).attributes
            kept, schema = dict(nodes.attributes), dict(nodes.schema)
            del kept[features := str(nodes.name_of(Role.FEATURES))]
            schema.pop(features, None)
            node_sets[name] = replace(nodes, attributes=kept | inputs, schema=schema)
    return replace(graph, node_sets=node_sets)


def _require_alike(encoding: Encoding, fields: list[Field], width: int) -> None:
    """A table without names may stand in for one whose columns are all plain numbers."""
    then, now = ([(f.name, f.width, _sort(f)) for f in each] for each in (encoding.fields, fields))
    if then != now and ((then and now) or any(sort != Kind.NUMBER for *_, sort in then + now)):
        pairs = zip([*then, None], [*now, None], strict=False)
        place, pair = next((i, pair) for i, pair in enumerate(pairs) if pair[0] != pair[1])
        wanted, found = (f"the {each[2]} {each[0]!r}" if each else "nothing named" for each in pair)
        raise InputError(
            f"the run takes {wanted} as column {place}, but the graph has {found} there; import "
            "it with the run's columns, of the same kinds and not in another order"
        )
    used = *encoding.columns, *encoding.gaps, *(e.column for e in encoding.skews + encoding.cycles)
    if (last := max([sum(each.width for each in encoding.fields) - 1, *used])) >= width:
        raise InputError(
            f"the run scales column {last} of the features, which the graph does not have; give "
            "the same graph that the run was trained on"
        )


def _sort(column: Field) -> str:
    return Kind.NUMBER if column.kind == Kind.BOOLEAN else column.kind


def _codes(known: Field, given: Field) -> Tensor:
    """For each of the table's codes the model's, and last the one for any other value."""
    codes = {name: code for code, name in enumerate(known.categories or (), 1)}
    return torch.tensor([*(codes.get(name, 0) for name in given.categories or ()), 0])
