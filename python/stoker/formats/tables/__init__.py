"""Tables as users have them, delimited text or Parquet, read strictly through DuckDB."""

from collections.abc import Collection
from pathlib import Path

from stoker.formats.job import Job
from stoker.formats.tables.base import Block, Table, integer_of
from stoker.formats.tables.lines import TextOptions, first_bytes
from stoker.formats.tables.parquet import ParquetTable
from stoker.formats.tables.text import TextTable

__all__ = ["Block", "Table", "TextOptions", "TextTable", "integer_of", "open_table"]


def open_table(job: Job, path: Path, options: TextOptions, asked: Collection[str] = ()) -> Table:
    """Open a table by its content. `asked` are names that the user expects in a header."""
    if first_bytes(path).startswith(b"PAR1"):
        return ParquetTable(job, path)
    return TextTable(job, path, options, asked)
