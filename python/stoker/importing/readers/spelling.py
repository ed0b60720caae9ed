"""What the user said of how values are written, in a table of any format."""

import re
from dataclasses import dataclass
from functools import cached_property

from stoker.importing.missing import AMONG_NUMBERS, sql_list

# These patterns suit both Python and DuckDB.
NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?"
TRUE, FALSE = r"(?i:true|t|yes|y)", r"(?i:false|f|no|n)"


@dataclass(frozen=True)
class Spelling:
    """`--missing` and `--time-format`."""

    missing: tuple[str, ...] | None = None
    time_format: str | None = None

    def is_gap(self, text: str) -> bool:
        """Whether `text` stands for no value, in a column of numbers, booleans or dates."""
        return text in (self.missing or ()) or text.lower() in self._usual

    def gap(self, text: str) -> str:
        """SQL for `is_gap`."""
        return f"({self.listed(text)} OR lower({text}) IN {sql_list(self._usual)})"

    def listed(self, text: str) -> str:
        """SQL for whether `text` is empty or listed. Among names nothing else is a gap."""
        return f"(coalesce({text}, '') IN {sql_list(('', *(self.missing or ())))})"

    @cached_property
    def numbers(self) -> list[float]:
        """The numbers that stand for no value, however they are written."""
        return [float(text) for text in self.missing or () if re.fullmatch(NUMBER, text)]

    @property
    def _usual(self) -> list[str]:
        return [""] if self.missing == () else sorted(AMONG_NUMBERS)
