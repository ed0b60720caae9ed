"""Writes a model's output for all nodes, a piece at a time."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.graph import NodeSet
from stoker.runtime.errors import InputError

FORMATS = (".csv", ".parquet", ".npy")

# A spreadsheet would run such a cell, unless an apostrophe precedes it. Numbers are left alone.
_FORMULA = r"[=+\-@\t\r](?s:.*)"
_NUMBER = r"[+\-]?(\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?"


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"--out is {path}, but must end in one of {', '.join(FORMATS)}")
    return path.suffix.lower()


@dataclass(frozen=True)
class Predictions:
    """Consecutive rows of logits, or of embeddings, that together cover the nodes."""

    pieces: Iterable[Tensor]
    nodes: NodeSet
    class_names: list[str] | None
    embeddings: bool

    def write(self, path: Path, kind: str) -> None:
        """Writes one of `FORMATS`, using the folder of `path` for scratch files."""
        if kind == ".npy":
            self._write_array(path)
        else:
            write_table(starmap(self._columns, self._checked()), path, kind)

    def _write_array(self, path: Path) -> None:
        with path.open("wb") as file:
            for start, piece in self._checked():
                array = (piece if self.embeddings else piece.argmax(1)).numpy()
                if start == 0:
                    header = np.lib.format.header_data_from_array_1_0(array)
                    header["shape"] = (self.nodes.num_nodes, *array.shape[1:])
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(array.tobytes())

    def _columns(self, start: int, piece: Tensor) -> dict[str, NDArray[Any]]:
        columns = {"node": id_column(self.nodes, torch.arange(start, start + len(piece)))}
        if self.embeddings:
            values = piece.T.contiguous().numpy()
            return columns | {f"embedding_{index}": column for index, column in enumerate(values)}
        classes = piece.argmax(1).numpy()
        if self.class_names is not None:
            classes = np.array(self.class_names, object)[classes]
        return columns | {"class": classes, "probability": piece.softmax(1).amax(1).numpy()}

    def _checked(self) -> Iterator[tuple[int, Tensor]]:
        """Each piece with the position of its first node."""
        start = 0
        for piece in self.pieces:
            if len(broken := (~piece.isfinite().all(1)).nonzero().flatten()):
                (node,) = self.nodes.original_ids(start + broken[:1])
                raise InputError(
                    f"the output for node {node!r} is not finite; look for NaN, infinite or huge "
                    "values in its features and its neighbours'"
                )
            yield start, piece
            start += len(piece)


def id_column(nodes: NodeSet, positions: Tensor) -> NDArray[Any]:
    """These nodes' ids in the user's files. There must be at least one."""
    ids = nodes.original_ids(positions)
    return np.array(ids, object if isinstance(ids[0], str) else np.int64)


def write_table(pieces: Iterable[dict[str, NDArray[Any]]], path: Path, kind: str) -> None:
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
