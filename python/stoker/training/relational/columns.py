"""Which columns a model takes, with the statistics of the past alone."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from stoker.graph import NodeSet
from stoker.runtime.errors import InputError
from stoker.store.columns import Column, Field, Kind, Role
from stoker.training.data.encoding import Encoding, Reader, with_inputs
from stoker.training.data.features import FEATURES, name_node, read_rows, rows_at_hand, width_of
from stoker.training.data.fitting import fit_encoding
from stoker.training.relational.database import Database
from stoker.training.relational.names import split_names

_MOST_VALUES_FITTED = 1 << 24


def named(database: Database, text: str | None, flag: str) -> set[str]:
    """The tables, and the columns as TABLE.COLUMN, that a flag lists."""
    columns = {name: [*spans_of(name, rows)] for name, rows in database.tables.items()}
    known = {*columns, *(column for own in columns.values() for column in own)}
    for name in (names := split_names(text)):
        if name not in known:
            near = [each for each in known if each.casefold().endswith(f".{name.casefold()}")]
            near = sorted(near) or columns.get(name.partition(".")[0]) or [*columns]
            raise InputError(
                f"{flag} names {name!r:.80}, but takes a table or a TABLE.COLUMN among its "
                f"features, such as {', '.join(near[:20])}"
            )
    return set(names)


def spans_of(table: str, rows: NodeSet) -> dict[str, tuple[Field, range]]:
    """Each field and its columns of x, by the name TABLE.COLUMN."""
    fields = rows.fields(Role.FEATURES)
    ends = accumulate(each.width for each in fields)
    return {
        f"{table}.{each.name}": (each, range(end - each.width, end))
        for each, end in zip(fields, ends, strict=True)
    }


def fit_columns(
    table: str, rows: NodeSet, past: Tensor, dropped: Collection[str]
) -> Encoding | None:
    """Of the columns that vary among the `past` rows. No other row has any say."""
    if not (width := width_of(rows)) or not len(past):
        return None
    step = 1 + len(past) * width // _MOST_VALUES_FITTED
    x = torch.cat([*read_rows(rows, past[::step].contiguous())])
    varies = ((x != x[0]) & ~(x.isnan() & x[0].isnan())).any(0)
    spans = spans_of(table, rows).items()
    kept = [(f, span) for name, (f, span) in spans if name not in dropped and varies[span].any()]
    if not kept:
        return None
    # Whether a column has gaps is a fact about all times, so any may have them.
    column = Column(Role.FEATURES, Kind.MIXED, [replace(each, gaps=True) for each, _ in kept])
    x = x[:, _places(kept)]
    return fit_encoding(NodeSet(len(x), {FEATURES: x}, schema={FEATURES: column}), None)


def input_width(encoding: Encoding) -> int:
    return encoding.width(sum(each.width for each in encoding.fields))


def encoded_columns(table: str, rows: NodeSet, encoding: Encoding) -> NodeSet:
    """Columns go by their names, so a later import may have more, or in another order."""
    spans, wanted = spans_of(table, rows), [f"{table}.{each.name}" for each in encoding.fields]
    if lacking := [name for name in wanted if name not in spans]:
        raise InputError(
            f"the run takes {lacking[0]}, which is not among the store's features; import the "
            "tables as for training, or train a new run"
        )
    kept = [spans[name] for name in wanted]
    places = _places(kept)
    reader = Reader(encoding, [each for each, _ in kept], len(places), table)

    pieces = (reader(x[:, places], partial(name_node, rows, ids)) for ids, x in rows_at_hand(rows))
    return with_inputs(rows, pieces, input_width(encoding))


def _places(spans: Iterable[tuple[Field, range]]) -> Sequence[int]:
    return [place for _, span in spans for place in span]
