"""Tables as users have them, delimited text or Parquet, read strictly and queried in SQL."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from stoker.importing.job import Job
from stoker.importing.readers.base import Block, NoRows, Table, Vectors
from stoker.importing.readers.dialect import take_sample
from stoker.importing.readers.lines import WHITESPACE, TextOptions, first_bytes, read_head
from stoker.importing.readers.networkx import open_networkx
from stoker.importing.readers.sql import integer_of
from stoker.importing.readers.text import TextTable

__all__ = [
    "Block",
    "NoRows",
    "Table",
    "TextOptions",
    "TextTable",
    "Vectors",
    "integer_of",
    "open_columns",
    "open_table",
]


def open_table(job: Job, path: Path, options: TextOptions, asked: Collection[str] = ()) -> Table:
    """Open a table by its content. `asked` are names that the user expects in a header."""
    if _is_parquet(path):
        from stoker.importing.readers.parquet import ParquetTable  # pyarrow is slow to load

        return ParquetTable(job, path)
    return open_networkx(job, path, options) or TextTable(job, path, options, asked)


def open_columns(job: Job, path: Path, options: TextOptions, asked: Collection[str] = ()) -> Table:
    """Like `open_table`, where one column is enough, so that in a .csv file spaces split none."""
    if options.delimiter is None and ".csv" in path.suffixes[-2:] and not _is_parquet(path):
        sample = take_sample(path, read_head(path, options).data, options)
        if sample.delimiter == WHITESPACE:
            options = replace(options, delimiter=",")
    return open_table(job, path, options, asked)


def _is_parquet(path: Path) -> bool:
    if path.is_dir():
        return True
    start = first_bytes(path)  # text, which has no zero bytes, may begin with the gene PAR1
    return start.startswith(b"PAR1") and (b"\0" in start or path.suffix.lower() == ".parquet")
