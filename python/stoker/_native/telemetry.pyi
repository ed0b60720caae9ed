from typing import Any, TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray

UNITS: dict[str, str]

_Series: TypeAlias = tuple[str, NDArray[np.float64], list[NDArray[np.float32] | None]]

class Remark:
    text: str
    first_line: int
    last_line: int
    first_row: int

class LogText:
    first_line: int
    last_line: int
    last_cells: list[str]
    words: list[list[Remark]]

class _Log(TypedDict):
    series: list[_Series]
    texts: list[LogText]
    messages: list[Remark]
    last_comment: str
    headers: int
    skipped: int
    first_skipped: int

class Sampler:
    def __init__(self, interval: float, window: float, details: bool) -> None: ...
    def wait(self, after: int, seconds: float, /) -> dict[str, Any] | None: ...
    def follow(self, pid: int, /) -> None: ...
    def history(self) -> list[_Series]: ...
    def drain_rows(self, metrics: int, /) -> str: ...
    def stop(self) -> None: ...

class LogReader:
    def __init__(
        self,
        delimiter: str,
        names: list[str],
        header: str,
        time: int | None,
        device: int | None,
        values: list[int],
    ) -> None: ...
    def feed(self, lines: str, /) -> None: ...
    def finish(self) -> _Log: ...

def parse_value(text: str, /) -> float | None: ...
