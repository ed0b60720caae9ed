"""Brings features of a huge or tiny scale, or far from zero, into the range that a model expects.

Ordinary features are left as they are. Others are standardised in float64 before anything narrows
them, into a copy that loaders and tables treat as they would a store's own array.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from stoker.graph import Graph, NodeSet
from stoker.runtime.errors import InputError
from stoker.store.columns import Role
from stoker.table.files import collected
from stoker.training.data.features import first_not_finite, read_rows, sample_rows, width_of

# A column is huge if its root mean square is above this.
_HUGE = 30.0
# It is faint if its values span less than this, or lie so many deviations from zero and beyond 1.
_FAINT_SPAN, _FAINT_OFFSET = 0.01, 8.0
# Embeddings have a few dead columns, and bags of words a few rare ones, which mean nothing.
_SHARE_OF_FAINT_COLUMNS = 0.02
# One stray value must not swamp every node that hears of it.
_MOST_DEVIATIONS = 100.0


@dataclass(frozen=True)
class Scaling:
    """These columns of x become `(x - mean) / std`, cut off at ±100."""

    columns: list[int]
    mean: list[float]
    std: list[float]

    def __post_init__(self) -> None:
        if not len(self.columns) == len(self.mean) == len(self.std) or min(self.std) <= 0:
            raise ValueError("a scaling needs a mean and a positive std for each column")

    def tensors(self) -> dict[str, Tensor]:
        statistics = torch.tensor([self.mean, self.std], dtype=torch.float64)
        mean, std = (row.clone() for row in statistics)
        return {"columns": torch.tensor(self.columns), "mean": mean, "std": std}


Scalings = dict[str, Scaling]
"""By node type, for those whose features are not ordinary."""


def fit_scalings(graph: Graph, training: Mapping[str, Tensor | None]) -> Scalings:
    """Scalings for the node types in `training`, from those nodes' rows, or from all for None."""
    found = {
        name: _fit(graph.node_sets[name], nodes)
        for name, nodes in training.items()
        if width_of(graph.node_sets[name])
    }
    return {name: scaling for name, scaling in found.items() if scaling}


def scaled(graph: Graph, scalings: Scalings) -> Graph:
    node_sets = dict(graph.node_sets)
    for name, scaling in scalings.items():
        nodes = node_sets.get(name)
        if nodes is None or width_of(nodes) <= max(scaling.columns):
            raise InputError(
                f"the run scales column {max(scaling.columns)} of the features of {name!r}, which "
                "the graph does not have; give the same graph that the run was trained on"
            )
        standard = {str(nodes.name_of(Role.FEATURES)): _copy(nodes, scaling)}
        node_sets[name] = replace(nodes, attributes=nodes.attributes | standard)
    return replace(graph, node_sets=node_sets)


def _fit(nodes: NodeSet, training: Tensor | None) -> Scaling | None:
    """Any node can show that a column needs scaling, but the statistics are the training nodes'."""
    rows = _finite_sample(nodes)
    mean, std = _moments(rows)
    size, span = mean.hypot(std), rows.amax(0) - rows.amin(0)
    faint = (span > 0) & ((span < _FAINT_SPAN) | (mean.abs() > (_FAINT_OFFSET * std).clamp(min=1)))
    if not (size > _HUGE).any() and faint.double().mean() <= _SHARE_OF_FAINT_COLUMNS:
        return None
    # Flags and shares stay as they are: standardising would blow up the rare ones.
    columns = (faint | (size > 1)).nonzero().flatten()
    if training is not None:
        mean, in_training = _moments(_finite_sample(nodes, training))
        std = in_training.where(in_training > 0, std)
    std = std.where(std > 0, 1)
    return Scaling(columns.tolist(), mean[columns].tolist(), std[columns].tolist())


def _finite_sample(nodes: NodeSet, among: Tensor | None = None) -> Tensor:
    """Values that are not finite are reported by whatever goes on to use them."""
    return sample_rows(nodes, among)[1].nan_to_num_(0, 0, 0)


def _moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation, in units whose squares cannot overflow."""
    largest = torch.maximum(rows.amax(0), -rows.amin(0))
    unit = largest.where(largest > 0, 1).log2().floor().exp2()  # Dividing by it is exact.
    std, mean = torch.std_mean(rows / unit, dim=0, correction=0)
    return mean * unit, std * unit


def _copy(nodes: NodeSet, scaling: Scaling) -> Tensor:
    columns, mean, std = scaling.tensors().values()

    def chunks() -> Iterator[Tensor]:
        for rows in read_rows(nodes, range(nodes.num_nodes)):
            if not rows.isfinite().all():
                raise InputError(first_not_finite(nodes))
            narrow, standard = rows.float(), (rows[:, columns] - mean) / std
            narrow[:, columns] = standard.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).float()
            yield narrow

    return collected(chunks(), (nodes.num_nodes, width_of(nodes)))
