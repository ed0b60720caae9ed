"""NetworkX's edge lists, `1 2 {'weight': 4}`, as tables with a column for each attribute."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.readers import dialect, lines, sql
from stoker.importing.readers.lines import WHITESPACE, Lines, TextOptions
from stoker.importing.readers.text import TextTable
from stoker.importing.readers.text_block import TextBlock
from stoker.runtime.errors import InputError

_ENDS = ["source", "target"]
_DICT = len(_ENDS)  # its column in the file
_MOST_ATTRIBUTES = 100
_MOST_NESTING = 4
_DICT_START = re.compile(r"""(?:([\t,;|]) ?| )\{(?:\}$|['"\d])""")
_SPACES_IN_NAMES = (
    "if names hold spaces, write the file with networkx.write_edgelist(..., delimiter='\\t')"
)

_STRING = r"'(?:[^'\\]|\\.)*'" + r'|"(?:[^"\\]|\\.)*"'
_SPECIAL = r"""'"(){}\[\]"""


def _value(ends: str = "", depth: int = _MOST_NESTING) -> str:
    """A pattern for what Python prints, up to one of `ends` outside quotes and brackets."""
    nested = rf"|[(\[{{]{_value('', depth - 1)}[)\]}}]" if depth else ""
    return rf"(?:{_STRING}{nested}|[^{ends}{_SPECIAL}])*"


_KEY, _VALUE, _END = _value(",:"), _value(","), "(?:, ?|$)"
_ITEMS = f"c{_DICT}[2:-2]"


def open_networkx(job: Job, path: Path, options: TextOptions) -> "NetworkxTable | None":
    """Open a file if most of its lines are two names and a dict, as `write_edgelist` has them."""
    head = lines.read_head(path, options)
    rows = [row.values[0] for row in dialect.first_rows(head.data, options.dialect("\n", 1))]
    starts = [start for row in rows if row.endswith("}") and (start := _DICT_START.search(row))]
    if not starts or 2 * len(starts) < len(rows):
        return None
    delimiter = options.delimiter or starts[0][1] or WHITESPACE
    names = (start.string[: start.start()].encode() for start in starts)
    found = (row for text in names for row in dialect.first_rows(text, options.dialect(delimiter)))
    widths = {len(row.values) for row in found}
    if len(_ENDS) in widths:
        has_header = not rows[0].endswith("}") if options.header is None else options.header
        return NetworkxTable(job, path, replace(options, delimiter=delimiter, header=has_header))
    if delimiter == WHITESPACE and min(widths, default=0) > len(_ENDS):
        raise InputError(
            f"{path}: {quoted(starts[0].string)} has more than two words before its attributes; "
            + _SPACES_IN_NAMES
        )
    return None


class NetworkxBlock(TextBlock):
    def matrix(self, columns: Sequence[int], number: Callable[[str], str]) -> NDArray[Any]:
        return np.stack(self.fetch([number(f"c{column}") for column in columns]), axis=1)

    def attributes(self) -> list[str]:
        """The names of the attributes, in the order in which they first appear."""
        keys = f"regexp_extract_all({_ITEMS}, {sql.literal(f'({_KEY}): ?{_VALUE}{_END}')}, 1)"
        source = super()._source([_DICT])
        (names,) = self._table.query(f"SELECT {_bare(f'unnest({keys})')} AS name FROM {source}")
        return list(dict.fromkeys(names))

    def _value(self, row: int, column: int) -> str:
        return super()._value(row, min(column, _DICT))

    def _source(self, columns: Sequence[int]) -> str:
        names = self._table.names
        selected = ["c0", "c1", *(f"{_item(names[c])} AS c{c}" for c in columns if c >= _DICT)]
        is_dict = f"c{_DICT} LIKE '{{%}}'"
        problem = f"is not a dict; {_SPACES_IN_NAMES}"
        refusal = sql.refusal("after two names,", f"coalesce(c{_DICT}, '')", problem)
        return (
            f"(SELECT {', '.join(selected)} FROM {super()._source(range(_DICT + 1))} "
            f"WHERE CASE WHEN {is_dict} THEN true ELSE {refusal} END)"
        )


class NetworkxTable(TextTable):
    _block = NetworkxBlock
    _most_values = _DICT + 1

    def __init__(self, job: Job, path: Path, options: TextOptions) -> None:
        super().__init__(job, path, options, titles=False)
        head = lines.read_head(path, options).start_at(self._first_line)
        rows = dialect.first_rows(head.data, self.dialect)
        rest = head.start_at(head.first + rows[-1].line + 1).data
        block = NetworkxBlock(self, Lines(head.data.removesuffix(rest), head.first, 0))
        ends = self.names[:_DICT] if options.header else _ENDS
        self.names = ends + block.attributes()[:_MOST_ATTRIBUTES]
        columns = block.fetch([f"coalesce(trim(c{c}), '')" for c in range(len(self.names))])
        self.sample = [list(row) for row in zip(*columns, strict=True)]


def _item(name: str) -> str:
    """SQL for the value of a key of the dict itself, not of one inside it; empty if it has none."""
    key = re.sub(r"[^\w\s]", lambda mark: rf"\x{{{ord(mark[0]):x}}}", name)
    pattern = rf"""^(?:{_KEY}: ?{_VALUE}, ?)*?['"]?{key}['"]?: ?(?:None|({_VALUE})){_END}"""
    return _bare(f"regexp_extract({_ITEMS}, {sql.literal(pattern)}, 1)")


def _bare(value: str) -> str:
    """SQL for `value` without its quotes, or the `np.float64(...)` around a NumPy number."""
    return rf"""regexp_replace({value}, '^np\.\w+\((.*)\)$|^[''"](.*)[''"]$', '\1\2')"""
