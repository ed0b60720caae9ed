"""Tells whether a script has changed what PyG would read afresh for each batch."""

from typing import Any

from stoker.runtime.tensors import version_of


class Snapshot:
    def __init__(self, values: list[Any]) -> None:
        self._values = values
        self._versions = list(map(version_of, values))

    def is_of(self, values: list[Any]) -> bool:
        """Whether these are the same objects, and no tensor among them has been written to."""
        same = list(map(id, values)) == list(map(id, self._values))
        return same and list(map(version_of, values)) == self._versions
