"""Columns of text that have few distinct values: labels and splits."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.files import Rows
from stoker.importing.arrays.npy_file import reading
from stoker.runtime.errors import InputError

MAX_CLASSES = 100_000


class Categories:
    """A column held as one small code per row."""

    def __init__(self, name: str, *, limited: bool = True) -> None:
        self.name, self._limited = name, limited
        self._codes: dict[str, int] = {}
        self._chunks = [np.empty(0, np.int32)]

    @classmethod
    def of_array(cls, rows: Rows) -> "Categories":
        """Read an array of text as a table's is read: trimmed, and in composed Unicode."""
        column = cls(rows.name)
        for chunk in rows.chunks():
            distinct, places = np.unique(chunk.ravel(), return_inverse=True)
            with reading(rows.name):
                texts = [unicodedata.normalize("NFC", text.strip()) for text in _decoded(distinct)]
            column._chunks.append(column._encode(texts)[places])
        return column

    @property
    def values(self) -> list[str]:
        """The distinct values."""
        return list(self._codes)

    def extend(self, values: Iterable[str]) -> None:
        self._chunks.append(self._encode(list(values)))

    def counts(self) -> dict[str, int]:
        """How many rows hold each value."""
        counts = sum(np.bincount(chunk, minlength=len(self._codes)) for chunk in self._chunks)
        return dict(zip(self._codes, np.asarray(counts).tolist(), strict=True))

    def translate(self, numbers: Mapping[str, int]) -> NDArray[np.int32]:
        """Return each row's entry in `numbers`, or -1."""
        table = np.array([numbers.get(value, -1) for value in self._codes], np.int32)
        return np.asarray(table[np.concatenate(self._chunks)])

    def _encode(self, values: list[str]) -> NDArray[np.int32]:
        for value in dict.fromkeys(values):
            self._codes.setdefault(value, len(self._codes))
        if self._limited and len(self._codes) > MAX_CLASSES:
            raise InputError(
                f"{self.name} has over {MAX_CLASSES:,} distinct values, the limit for classes; "
                "is it the right column? For a label that is an amount, add --label-kind number"
            )
        return np.fromiter(map(self._codes.__getitem__, values), np.int32, len(values))


def _decoded(texts: NDArray[Any]) -> list[str]:
    """Decode strictly: replacing bytes would merge names, and NumPy checks no code point."""
    encoding = "utf-8" if texts.dtype.kind == "S" else "utf-32-le"
    raw = texts.astype(texts.dtype.newbyteorder("<")).view(f"V{texts.dtype.itemsize}")
    return [text.decode(encoding).rstrip("\0") for text in raw.tolist()]
