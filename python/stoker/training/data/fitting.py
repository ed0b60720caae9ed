"""Chooses each table's `Encoding`, with the statistics of the rows that train.

Ordinary features are left as they are, so that PyG's own models can load a run's weights.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from stoker.graph import Graph, NodeSet
from stoker.store.columns import Field, Kind, Role, places
from stoker.training.data.encoding import Cycle, Encoding, Encodings, Skew
from stoker.training.data.features import read_rows, sample_rows, width_of

# A column is huge if its root mean square is above this.
_HUGE = 30.0
# It is faint if its values span less than this, or lie so many deviations from zero and beyond 1.
_FAINT_SPAN, _FAINT_OFFSET = 0.01, 8.0
# Embeddings have a few dead columns, and bags of words a few rare ones, which mean nothing.
_SHARE_OF_FAINT_COLUMNS = 0.02
# A matrix that is wider or emptier is one vector, not a table of columns with their own meanings.
_WIDEST_TABLE, _LEAST_FILLED = 64, 0.2
# Columns whose deviations differ by more than this factor drown each other.
_UNEVEN = 30.0
# A normal distribution has 3, and an exponential one 9.
_HEAVY_KURTOSIS = 8.0
_QUANTILES, _FEWEST_QUANTILES = 64, 8
_DAY = 86_400
_CYCLES = 31_556_952, 7 * _DAY, _DAY
# A category that one training row has would only let the model learn that row by heart.
_FEWEST_ROWS_OF_A_CATEGORY = 2
_MOST_CATEGORIES = 50_000


def fit_encodings(graph: Graph, training: Mapping[str, Tensor | None]) -> Encodings:
    """For the node types in `training` that have features, from those nodes or, for None, all."""
    found = {
        name: fit_encoding(graph.node_sets[name], rows)
        for name, rows in training.items()
        if width_of(graph.node_sets[name])
    }
    return {name: encoding for name, encoding in found.items() if encoding != Encoding()}


def fit_encoding(
    table: NodeSet, training: Tensor | None, most_categories: int = _MOST_CATEGORIES
) -> Encoding:
    """Any row can show that plain numbers need scaling, but statistics are the training rows'."""
    fields, rows = table.fields(Role.FEATURES), sample_rows(table, training)[1]
    rows = rows.where(rows.isfinite(), torch.nan)  # Whatever goes on to use them reports them.
    mean, std = _moments(rows)
    own = _with_own_meaning(rows, fields) & ~((rows == 0) | (rows == 1) | rows.isnan()).all(0)
    dates = places(fields, Kind.DATE)
    kurtosis = ((rows - mean) / std).pow_(4).nanmean(0)
    heavy = (own & (kurtosis > _HEAVY_KURTOSIS)).nonzero().flatten().tolist()
    skews = [skew for column in heavy if (skew := _skew(rows, column))]

    extreme, spread = _extreme(table)
    deviations = std[own & (std > 0)]
    uneven = len(deviations) and deviations.max() > _UNEVEN * deviations.min()
    if table.kind_of(Role.FEATURES) == Kind.MIXED or skews or uneven or extreme.any():
        extreme |= own
    extreme[places(fields, Kind.CATEGORY)] = False
    std = std.where(std > 0, spread).nan_to_num(0)
    columns = extreme.nonzero().flatten()
    return Encoding(
        columns.tolist(),
        mean[columns].nan_to_num(0).tolist(),
        std.where(std > 0, 1)[columns].tolist(),
        skews,
        [cycle for column in dates for cycle in _cycles(rows, column)],
        [start for start, each in _starts(fields) if each.gaps and rows[:, start].isnan().any()],
        _with_known_categories(table, training, most_categories),
    )


def _with_own_meaning(rows: Tensor, fields: list[Field]) -> Tensor:
    """A mask of the columns that are each a quantity, and not part of a vector or a category."""
    if any(each.kind in (Kind.CATEGORY, Kind.DATE) or each.gaps for each in fields):
        is_table = True
    else:
        is_table = bool((rows != 0).double().mean() > _LEAST_FILLED)
    parts = fields or [Field("", Kind.NUMBER, rows.size(1))]
    own = [
        is_table and each.kind != Kind.CATEGORY and each.width <= _WIDEST_TABLE
        for each in parts
        for _ in range(each.width)
    ]
    return torch.tensor(own)


def _extreme(table: NodeSet) -> tuple[Tensor, Tensor]:
    """The columns to standardise if some are of an extreme scale, and every column's deviation."""
    rows = sample_rows(table)[1].nan_to_num_(0, 0, 0)
    mean, std = _moments(rows)
    size, span = mean.hypot(std), rows.amax(0) - rows.amin(0)
    faint = (span > 0) & ((span < _FAINT_SPAN) | (mean.abs() > (_FAINT_OFFSET * std).clamp(min=1)))
    needed = (size > _HUGE).any() | (faint.double().mean() > _SHARE_OF_FAINT_COLUMNS)
    # Flags and shares stay as they are: standardising would blow up the rare ones.
    return (faint | (size > 1)) & needed, std


def _moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and deviation without its NaNs, in units whose squares cannot overflow."""
    largest = rows.abs().nan_to_num_(0).amax(0)
    unit = largest.where(largest > 0, 1).log2().floor().exp2()  # Dividing by it is exact.
    rows = rows / unit
    mean = rows.nanmean(0)
    mean += (rows - mean).nanmean(0)  # What rounding lost, so that a constant has no deviation.
    return mean * unit, rows.sub_(mean).square_().nanmean(0).sqrt() * unit


def _skew(rows: Tensor, column: int) -> Skew | None:
    """Equal values share their middle rank."""
    ordered = rows[~rows[:, column].isnan(), column].sort().values
    values = ordered[torch.linspace(0, len(ordered) - 1, _QUANTILES + 1).long()].unique()
    if len(values) < _FEWEST_QUANTILES:
        return None
    below, up_to = (torch.searchsorted(ordered, values, right=right) for right in (False, True))
    scores = torch.special.ndtri((below + up_to).double() / (2 * len(ordered)))
    return Skew(column, values.tolist(), scores.tolist())


def _cycles(rows: Tensor, column: int) -> Iterator[Cycle]:
    """Those that the dates go round more than once, and at more than one phase."""
    dates = rows[~rows[:, column].isnan(), column]
    for seconds in _CYCLES if len(dates) else ():
        if dates.max() - dates.min() > seconds and len(dates.remainder(seconds).unique()) > 2:
            yield Cycle(column, seconds)


def _starts(fields: list[Field]) -> Iterator[tuple[int, Field]]:
    start = 0
    for each in fields:
        yield start, each
        start += each.width


def _with_known_categories(table: NodeSet, training: Tensor | None, most: int) -> list[Field]:
    """It counts in all the training rows, since a sample would miss most of a long tail."""
    fields = table.fields(Role.FEATURES)
    counts = {
        start: torch.zeros(len(each.categories or ()), dtype=torch.int64)
        for start, each in _starts(fields)
        if each.kind == Kind.CATEGORY
    }
    wanted = range(table.num_nodes) if training is None else training
    for rows in read_rows(table, wanted) if counts else ():
        for start, seen in counts.items():
            codes = rows[:, start]
            seen += codes[(codes >= 0) & (codes < len(seen))].long().bincount(minlength=len(seen))

    def known(each: Field, seen: Tensor) -> Field:
        commonest = seen.argsort(descending=True, stable=True)[:most]
        kept = commonest[seen[commonest] >= _FEWEST_ROWS_OF_A_CATEGORY].sort().values.tolist()
        return replace(each, categories=[(each.categories or [])[code] for code in kept])

    return [known(each, counts[at]) if at in counts else each for at, each in _starts(fields)]
