"""Several names or values in one text, written as in a line of CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def split_names(text: str | None) -> list[str]:
    return [name.strip() for line in csv.reader((text or "").splitlines()) for name in line]


def join_names(names: Iterable[str]) -> str:
    csv.writer(line := io.StringIO(), lineterminator="").writerow(names)
    return line.getvalue()


def as_ids(columns: Sequence[Any]) -> NDArray[Any]:
    """As a store has them: the parts of a composite key are one text."""
    ids = columns[0] if len(columns) == 1 else [*map(join_names, zip(*columns, strict=True))]
    return np.array(ids, object)
