"""Writes a model's output, a piece at a time."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.graph import NodeSet
from stoker.runtime.atomic import NO_ROOM
from stoker.runtime.errors import InputError
from stoker.runtime.ranks import ALONE, Ranks
from stoker.training.labels.base import Columns

FORMATS = (".csv", ".parquet", ".npy")

# A spreadsheet would run such a cell, unless an apostrophe precedes it. Numbers are left alone.
_FORMULA = r"[=+\-@\t\r](?s:.*)"
_NUMBER = r"[+\-]?(\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?"


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"--out is {path}, but must end in one of {', '.join(FORMATS)}")
    return path.suffix.lower()


def write_rows(
    pieces: Iterable[tuple[Tensor, Tensor]],
    count: int,
    path: Path,
    kind: str,
    as_array: Callable[[Tensor], Tensor],
    as_columns: Callable[[Tensor, Tensor], Columns],
    ranks: Ranks = ALONE,
) -> None:
    """Writes `count` rows of output, each piece after its keys, as one of `FORMATS`.

    The first of the `ranks` does. The others only help to make its pieces.
    """
    if ranks.rank:
        deque(pieces, maxlen=0)
        return
    if kind != ".npy":
        write_table((as_columns(*piece) for piece in pieces), path, kind)
        return
    with path.open("wb") as file:
        for _, piece in pieces:
            array = as_array(piece).contiguous().numpy()
            if not file.tell():
                header = np.lib.format.header_data_from_array_1_0(array)
                header["shape"] = (count, *array.shape[1:])
                np.lib.format.write_array_header_1_0(file, header)
            file.write(array.tobytes())


def embedding_columns(rows: Tensor) -> Columns:
    return {f"embedding_{i}": column for i, column in enumerate(rows.T.contiguous().numpy())}


def numbered(pieces: Iterable[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each of these consecutive pieces after the positions of its rows."""
    start = 0
    for piece in pieces:
        yield torch.arange(start, start + len(piece)), piece
        start += len(piece)


def require_finite(rows: Tensor, name: Callable[[int], str]) -> Tensor:
    if not (finite := rows.isfinite()).all():
        raise InputError(
            f"the output for {name(int(finite.all(1).byte().argmin()))} is not finite; look for "
            "NaN, infinite or huge values in its features and its neighbours'"
        )
    return rows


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
        for code in NO_ROOM:  # DuckDB's own words name the file by its other path.
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code)) from error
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


def _spreadsheet_cell(name: str, sql_type: str) -> str:
    column = '"' + name.replace('"', '""') + '"'
    if sql_type != "VARCHAR":
        return column
    runs = f"{column} SIMILAR TO '{_FORMULA}' AND {column} NOT SIMILAR TO '{_NUMBER}'"
    return f"if({runs}, '''' || {column}, {column}) AS {column}"
