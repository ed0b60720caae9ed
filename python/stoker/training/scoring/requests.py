"""Reads the files of `--ids` and `--pairs`."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stoker.graph import NodeSet
from stoker.importing.columns.small import SmallTable, read_columns
from stoker.runtime.errors import InputError

_ID_NAMES = ("node", "id", "source")
_ENDS = ("source", "target")
_LIKE_AN_ID_NAME = r"(?i:.*[ _]id)|.*[a-z]I[dD]"


def read_nodes(path: Path, nodes: NodeSet) -> Tensor:
    """The positions of the nodes that a table lists, in its order."""
    table = _open(path, _ID_NAMES, nodes)
    names, columns = [name.casefold() for name in table.names], _with_values(table)
    found = [names.index(name) for name in _ID_NAMES if name in names][:1]
    found = found or [c for c in columns if re.fullmatch(_LIKE_AN_ID_NAME, table.names[c])]
    if len(found := found or columns) > 1:
        raise InputError(
            f"--ids is {path}, which has {len(columns)} columns; name the one with the ids 'id'"
        )
    return _positions(table.ids(found[0]), nodes, path)


def open_pairs(path: Path, sources: NodeSet) -> SmallTable:
    return _open(path, _ENDS, sources)


def read_pairs(path: Path, sources: NodeSet, targets: NodeSet) -> Tensor:
    """[2, pairs], from the columns named source and target, or else the first two."""
    table = open_pairs(path, sources)
    names = [name.casefold() for name in table.names]
    named = [names.index(name) for name in _ENDS if name in names]
    if len(found := named if len(named) == 2 else _with_values(table)[:2]) < 2:
        raise InputError(
            f"--pairs is {path}, which has one column, but needs a source and a target"
        )
    ends = zip(found, (sources, targets), strict=True)
    return torch.stack([_positions(table.ids(column), nodes, path) for column, nodes in ends])


def _open(path: Path, usual: tuple[str, ...], nodes: NodeSet) -> SmallTable:
    """A first line that may be either is data, if it begins with an id or is not plainly names."""
    with suppress(InputError):
        table = read_columns(path, usual)
        if table.names[0].casefold() in usual or nodes.find(table.names[:1])[0] < 0:
            return table
    return read_columns(path, header=False)


def _with_values(table: SmallTable) -> list[int]:
    """Beside named columns, one without a name is the index that pandas wrote."""
    named = [column for column, name in enumerate(table.names) if name]
    return named or list(range(len(table.names)))


def _positions(ids: list[str], nodes: NodeSet, path: Path) -> Tensor:
    if not ids:
        raise InputError(f"{path} lists no ids")
    found = nodes.find(ids)
    if len(unknown := np.flatnonzero(found < 0)):
        raise InputError(
            f"{path} has ids that the graph lacks: {len(unknown):,}. The first is "
            f"{ids[unknown[0]]!r:.80}, in row {unknown[0] + 1:,}; stoker.Predictor scores new nodes"
        )
    return torch.from_numpy(found)
