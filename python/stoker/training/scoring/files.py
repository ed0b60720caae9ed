"""Writes a model's output for all nodes, a piece at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.graph import NodeSet
from stoker.runtime.errors import InputError

Columns = dict[str, NDArray[Any]]

FORMATS = (".csv", ".parquet", ".npy")

# A spreadsheet would run such a cell, unless an apostrophe precedes it. Numbers are left alone.
_FORMULA = r"[=+\-@\t\r](?s:.*)"
_NUMBER = r"[+\-]?(\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?"


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"--out is {path}, but must end in one of {', '.join(FORMATS)}")
    return path.suffix.lower()


def write_nodes(
    pieces: Iterable[Tensor],
    nodes: NodeSet,
    path: Path,
    kind: str,
    as_array: Callable[[Tensor], Tensor],
    as_columns: Callable[[Tensor], Columns],
) -> None:
    """Writes consecutive rows of output, which together cover the nodes, as one of `FORMATS`."""
    checked = _checked(pieces, nodes)
    if kind != ".npy":
        named = ({"node": id_column(nodes, ids)} | as_columns(piece) for ids, piece in checked)
        write_table(named, path, kind)
        return
    with path.open("wb") as file:
        for _, piece in checked:
            array = as_array(piece).numpy()
            if not file.tell():
                header = np.lib.format.header_data_from_array_1_0(array)
                header["shape"] = (nodes.num_nodes, *array.shape[1:])
                np.lib.format.write_array_header_1_0(file, header)
            file.write(array.tobytes())


def write_embeddings(pieces: Iterable[Tensor], nodes: NodeSet, path: Path, kind: str) -> None:
    def columns(piece: Tensor) -> Columns:
        return {f"embedding_{i}": column for i, column in enumerate(piece.T.contiguous().numpy())}

    write_nodes(pieces, nodes, path, kind, lambda piece: piece, columns)


def _checked(pieces: Iterable[Tensor], nodes: NodeSet) -> Iterator[tuple[Tensor, Tensor]]:
    """Each piece after the positions of its nodes."""
    start = 0
    for piece in pieces:
        if len(broken := (~piece.isfinite().all(1)).nonzero().flatten()):
            (node,) = nodes.original_ids(start + broken[:1])
            raise InputError(
                f"the output for node {node!r} is not finite; look for NaN, infinite or huge "
                "values in its features and its neighbours'"
            )
        yield torch.arange(start, start + len(piece)), piece
        start += len(piece)


def id_column(nodes: NodeSet, positions: Tensor) -> NDArray[Any]:
    """These nodes' ids in the user's files. There must be at least one."""
    ids = nodes.original_ids(positions)
    return np.array(ids, object if isinstance(ids[0], str) else np.int64)


def write_table(pieces: Iterable[Columns], path: Path, kind: str) -> None:
    """Writes pieces of columns as ".csv" or ".parquet", with scratch files beside `path`."""
    import duckdb

    try:
        with _plain_name(path.parent) as folder, duckdb.connect(config=_limits(folder)) as db:
            db.execute("SET enable_progress_bar = false")
            for index, piece in enumerate(pieces):
                db.register("piece", piece)
                action = "INSERT INTO output" if index else "CREATE TABLE output AS"
                db.execute(f"{action} SELECT * FROM piece")
            table, out = db.table("output"), f"{folder}/{path.name}"
            if kind == ".parquet":
                table.write_parquet(out)
            else:
                cells = map(_spreadsheet_cell, table.columns, map(str, table.types))
                table.project(", ".join(cells)).write_csv(out)
    except duckdb.IOException as error:
        raise OSError(str(error)) from error


def _limits(scratch: str) -> dict[str, Any]:
    return {"memory_limit": "1GB", "temp_directory": f"{scratch}/spill"}


@contextmanager
def _plain_name(folder: Path) -> Iterator[str]:
    """Another path to `folder`, in which DuckDB finds no pattern, query or bytes outside UTF-8."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def _spreadsheet_cell(column: str, sql_type: str) -> str:
    if sql_type != "VARCHAR":
        return column
    runs = f"{column} SIMILAR TO '{_FORMULA}' AND {column} NOT SIMILAR TO '{_NUMBER}'"
    return f"if({runs}, '''' || {column}, {column}) AS {column}"
