"""Columns that give the target away. A table without times is as it was when it was exported."""

import shlex
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.graph import EdgeType
from stoker.importing.columns.times import SECOND
from stoker.runtime.errors import InputError
from stoker.store.columns import Kind
from stoker.store.manifest import reverse_of
from stoker.training.data.features import read_rows, width_of
from stoker.training.data.owners import shared_rows
from stoker.training.relational.columns import spans_of
from stoker.training.relational.database import Database, reach
from stoker.training.relational.examples import TimedLabels
from stoker.training.relational.names import join_names

# How well a column alone must predict the labels of entities that it was not fitted on: by AUROC,
# or by R² of the ranks. A row with a time should be as it was then, so it must be all but a copy.
_TELLING = {"AUROC": 0.95, "R²": 0.9}
_COPY = 0.995
_ENTITIES_THAT_PROVE_IT = 12
_MOST_LABELS, _MOST_OUTPUTS, _WIDEST_COLUMN = 50_000, 32, 64


class _Reached(NamedTuple):
    """For each label, one row of a table or -1."""

    table: str
    rows: Tensor
    counts: Tensor | None = None
    """How many there are, if that could have changed since the label's time."""


class _Judge:
    """Scores a column on some labels, and on each entity's last, which an export is closest to."""

    def __init__(self, labels: TimedLabels) -> None:
        known = torch.cat(list(labels.splits.values()))
        known = known[labels.times[known].argsort(descending=True, stable=True)]
        last = known[np.unique(labels.rows[known], return_index=True)[1]]
        samples = [each[:: 1 + len(each) // _MOST_LABELS] for each in (known, last)]
        chosen, places = torch.cat(samples).unique(return_inverse=True)
        self.rows, self.times = labels.rows[chosen], labels.times[chosen]
        self.measure = "R²" if labels.kind.kind == Kind.NUMBER else "AUROC"
        truth, entities = _as_outputs(labels.values[chosen], self.measure), self.rows.numpy()
        self._samples = []
        for sample in (each.numpy() for each in places.split([*map(len, samples)])):
            proven = [_is_proven(output, entities[sample]) for output in truth[sample].T]
            if any(proven):
                self._samples.append((sample, truth[sample][:, proven], entities[sample]))

    def score(self, x: Tensor) -> float:
        from sklearn.metrics import r2_score, roc_auc_score
        from sklearn.model_selection import GroupKFold, cross_val_predict
        from sklearn.tree import DecisionTreeRegressor

        tree = DecisionTreeRegressor(max_leaf_nodes=64, min_samples_leaf=3, random_state=0)
        measure, scores = r2_score if self.measure == "R²" else roc_auc_score, [0.0]
        for sample, truth, entities in self._samples:
            rows = x[sample].numpy()
            guesses = cross_val_predict(tree, rows, truth, groups=entities, cv=GroupKFold(3))
            scores += map(measure, truth.T, guesses.reshape(truth.shape).T)
        return max(scores)


def require_no_leak(
    database: Database, labels: TimedLabels, hops: int, dropped: set[str], kept: set[str]
) -> None:
    judge, found = _Judge(labels), {}
    relations = [name for name in database.graph.edge_sets if name[0] not in dropped]
    relations = reach(relations, labels.table, hops)[-1]
    for reached in _reached(database, relations, _Reached(labels.table, judge.rows), judge.times):
        least = _COPY if database.origins[reached.table].time else _TELLING[judge.measure]
        for name, x in _suspects(database, reached, judge.times, dropped | kept):
            if (score := judge.score(x)) >= least:
                found[name] = score
                if name == reached.table:  # Its columns would only say the same by their gaps.
                    break
    if found:
        listed = ", ".join(f"{name} ({judge.measure} {score:.3f})" for name, score in found.items())
        drop, keep = (shlex.quote(join_names([*sorted(own), *found])) for own in (dropped, kept))
        raise InputError(
            f"the target is given away by {listed}, which may have been written after the labels' "
            f"times; add --drop {drop}, or --keep {keep} if it was known before them"
        )


def _reached(
    database: Database, relations: list[EdgeType], start: _Reached, times: Tensor
) -> Iterator[_Reached]:
    """From each label's row, with no foreign key taken twice. Of history, only the same moment."""
    waiting, taken = deque([start]), set[EdgeType]()
    keys = {name: key for key in database.references for name in (key, reverse_of(key))}
    while waiting:
        yield (here := waiting.popleft())
        for name in relations:
            if name[2] != here.table or (key := keys[name]) in taken:
                continue
            taken.add(key)
            if name != key or name[0] not in database.times:
                waiting.append(_last_neighbours(database, name, here.rows, times))
            elif here is start:
                yield _simultaneous(database, key, here.rows, times)


def _last_neighbours(database: Database, name: EdgeType, of: Tensor, times: Tensor) -> _Reached:
    source, edges = name[0], database.graph.edge_sets[name]
    ends, rows = edges.offsets[of + 1], torch.full_like(of, -1)
    counts = (ends - edges.offsets[of]).where(of >= 0, 0)
    rows[counts > 0] = shared_rows(edges.neighbors, ends[counts > 0] - 1).long()
    if source not in database.times:
        return _Reached(source, rows, counts)
    return _Reached(source, rows.where(database.times[source][rows] <= times, -1))


def _simultaneous(database: Database, key: EdgeType, of: Tensor, times: Tensor) -> _Reached:
    """Such as the labels themselves, if their table was imported with the others."""
    source, edges = key[0], database.graph.edge_sets[reverse_of(key)]
    own, moments = database.times[source], times.unique()
    rows = (torch.isin(own, moments) & (edges.offsets.diff() > 0)).nonzero().flatten()
    pairs = torch.cat([of, shared_rows(edges.neighbors, edges.offsets[rows])]) * len(moments)
    pairs += torch.searchsorted(moments, torch.cat([times, own[rows]]))
    distinct, places = pairs.unique(return_inverse=True)
    found = torch.full_like(distinct, -1).scatter_reduce(0, places[len(of) :], rows, "amax")
    found = found[places[: len(of)]]
    return _Reached(source, found, (found >= 0).long())


def _suspects(
    database: Database, reached: _Reached, times: Tensor, settled: Collection[str]
) -> Iterator[tuple[str, Tensor]]:
    """The number of the table's rows, and then each column. A date comes with its distance."""
    table, rows, counts = reached
    if table in settled:
        return
    if counts is not None:
        yield table, counts[:, None]
    if not width_of(nodes := database.tables[table]):
        return
    spans = spans_of(table, nodes).items()
    narrow = {
        name: own for name, own in spans if name not in settled and len(own[1]) <= _WIDEST_COLUMN
    }
    places = [place for _, span in narrow.values() for place in span]
    x = torch.cat([piece[:, places] for piece in read_rows(nodes, rows.clamp(min=0))])
    x[rows < 0] = torch.nan
    columns = x.split([len(span) for _, span in narrow.values()], dim=1)
    for (name, (field, _)), column in zip(narrow.items(), columns, strict=True):
        dated = field.kind == Kind.DATE
        yield name, torch.cat([column, column - times[:, None] / SECOND], 1) if dated else column


def _as_outputs(values: Tensor, measure: str) -> NDArray[Any]:
    """A column of ranks for each number, or of 0 and 1 for each of the commonest classes."""
    if measure == "R²":
        from scipy.stats import rankdata

        return np.asarray(rankdata(values, axis=0))
    if values.dim() == 1:
        commonest = values.bincount().argsort(descending=True)[:_MOST_OUTPUTS]
        return (values[:, None] == commonest).double().numpy()
    commonest = (values == 1).sum(0).argsort(descending=True)[:_MOST_OUTPUTS]
    return (values[:, commonest] == 1).double().numpy()


def _is_proven(output: NDArray[Any], entities: NDArray[Any]) -> bool:
    """Whether enough entities differ from the usual that chance could not match them."""
    return len(np.unique(entities[output != np.median(output)])) >= _ENTITIES_THAT_PROVE_IT
