"""Walks a JSON document that is too large to hold."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from stoker.runtime.errors import InputError

_CHUNK_CHARACTERS = 1 << 20
_LONGEST_VALUE = 32 << 20
_SPACE = re.compile(r"\s*")


class JsonStream:
    def __init__(self, head: str, rest: TextIO) -> None:
        self._text, self._rest = head, rest
        self._at = self._dropped = 0
        self._decode = json.JSONDecoder(strict=False).raw_decode  # kernel names can hold anything

    def peek(self) -> str:
        """The next character that is not space; empty at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except RecursionError:
                raise InputError(
                    f"the JSON is nested too deeply near character {self._dropped + self._at:,}; "
                    "it is neither a trace nor a saved run"
                ) from None
            except ValueError:
                if len(self._text) - self._at > _LONGEST_VALUE or not self._read_more():
                    raise self._damage() from None
                continue
            # A number at the end of a chunk may go on in the next.
            if self._text[end : end + 1] not in ("", ".", "e", "E") or not self._read_more():
                self._at = end
                return value

    def items(self) -> Iterator[Any]:
        """The values of the array that comes next."""
        for _ in self._members("[", "]"):
            yield self.value()

    def keys(self) -> Iterator[Any]:
        """The keys of the object that comes next. The caller reads each one's value."""
        for _ in self._members("{", "}"):
            key = self.value()
            self._take(":")
            yield key

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        while self.peek() != closing:
            yield
            if self.peek() != closing:
                self._take(",")
        self._take(closing)

    def _take(self, character: str) -> None:
        if self.peek() != character:
            raise self._damage()
        self._at += 1

    def _read_more(self) -> bool:
        if more := self._rest.read(_CHUNK_CHARACTERS):
            self._dropped += self._at
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _damage(self) -> InputError:
        return InputError(
            f"the JSON is damaged or incomplete near character {self._dropped + self._at:,}; "
            "export it again"
        )
