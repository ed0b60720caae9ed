"""Cuts a text file, in any encoding and perhaps gzipped, into blocks of whole lines."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from stoker._native.engine.importing import Dialect, count_lines
from stoker.runtime.errors import InputError

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 1 << 20
WHITESPACE = " "  # as a delimiter: any run of spaces and tabs


@dataclass(frozen=True)
class TextOptions:
    """What the user said about a text file. None leaves it to be found out."""

    delimiter: str | None = None
    header: bool | None = None
    skip: int = 0
    encoding: str = "utf-8"
    decimal: str | None = None
    comment: str | None = None
    quote: str = '"'

    def __post_init__(self) -> None:
        one_mark = r"[\x01-\x09 -/:-@\[-`{-~]"
        if self.delimiter is not None and not re.fullmatch(one_mark, self.delimiter):
            raise InputError(
                f"--delimiter is {self.delimiter!r}, but must be tab, space or one punctuation mark"
            )
        if self.quote not in ('"', "'", "") or self.quote == self.delimiter:
            raise InputError(f"--quote is {self.quote!r}, but must be \", ' or empty")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is {self.decimal!r}, but must be . or ,")
        if not self.markers.isprintable():
            raise InputError(f"--comment is {self.comment!r}, but must be printable characters")

    @property
    def markers(self) -> str:
        """The characters that start a comment."""
        return "#%" if self.comment is None else self.comment

    def dialect(self, delimiter: str, most_values: int = 0) -> Dialect:
        """With `most_values`, the last of so many in a row is the rest of its line."""
        return Dialect(delimiter, self.quote or None, [*self.markers], most_values, MAX_LINE_BYTES)


class Lines(NamedTuple):
    data: bytes  # UTF-8, with \n ending every line
    first: int  # the number of its first line
    file_bytes: int

    def start_at(self, line: int) -> "Lines":
        """Leave out the lines before this one."""
        if line <= self.first:
            return self
        rest = self.data.split(b"\n", min(line - self.first, len(self.data)))[-1]
        return Lines(rest, line, self.file_bytes)


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, io.BufferedReader]]:
    """Yield a file's content, unzipped if need be, and the file itself."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} must be a regular file, because it is read more than once")
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file, file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is a damaged or incomplete gzip file ({error})") from None


def first_bytes(path: Path) -> bytes:
    with _open(path) as (content, _):
        return bytes(content.read(1024))


def read_lines(path: Path, options: TextOptions) -> Iterator[Lines]:
    """Yield the file after `options.skip` lines."""
    line, rest, size = 1, b"", 0
    for data, file_bytes in _read_text(path, options.encoding):
        data, size = rest + data, size + file_bytes
        _check_lengths(path, data, line)
        end = data.rfind(b"\n") + 1
        data, rest = data[:end], data[end:]
        if (piece := Lines(data, line, size).start_at(options.skip + 1)).data:
            yield piece
            size = 0
        line += count_lines(data)
    if rest and line > options.skip:
        yield Lines(rest + b"\n", line, size)


def read_head(path: Path, options: TextOptions) -> Lines:
    """Return the first block that has more than comments, or else the last, if there is one."""
    dialect, piece = options.dialect(WHITESPACE, most_values=1), Lines(b"", 1, 0)
    pieces = read_lines(path, options)
    for piece in pieces:
        if dialect.first_rows(piece.data, 1, 1, 0):
            break
    if len(piece.data) < BLOCK_BYTES // 2:  # it may lack just a last line that has no end
        return piece._replace(data=piece.data + b"".join(p.data for p in islice(pieces, 1)))
    return piece


def whole_rows(path: Path, pieces: Iterator[Lines], dialect: Dialect) -> Iterator[Lines]:
    """Move the ends of blocks so that none falls inside quotes."""
    rest = Lines(b"", 0, 0)
    for data, first, size in pieces:
        if rest.data:
            data, first = rest.data + data, rest.first
        end = dialect.whole_rows(data)
        yield Lines(data[:end], first, size)
        rest = Lines(data[end:], first + (count_lines(data[:end]) if data[end:] else 0), 0)
        if len(rest.data) > 2 * MAX_LINE_BYTES:
            raise _too_long(path, f"the row at line {rest.first:,}")
    if rest.data:
        yield rest


def _read_text(path: Path, encoding: str) -> Iterator[tuple[bytes, int]]:
    """Yield UTF-8 with \\n for every line end, and how many bytes of the file each piece took."""
    with _open(path) as (content, file):
        decoder, position, carried = _decoder(encoding), 0, b""
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        try:
            for data in chain(iter(partial(content.read, BLOCK_BYTES), b""), [b""]):
                # Decoding costs as much as parsing, so the usual file goes through as it is.
                if not (is_utf8 and data.isascii() and not decoder.getstate()[0]):
                    data = decoder.decode(data, final=not data).replace("\ufeff", "").encode()
                if b"\0" in data:
                    raise _not_text(path, "holds zero bytes, which text does not")
                data = data.removeprefix(carried)
                carried = b"\n" if data.endswith(b"\r") else b""
                if b"\r" in data:
                    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                yield data, file.tell() - position
                position = file.tell()
        except UnicodeError as error:
            near = ""
            if isinstance(error, UnicodeDecodeError):
                near = f" near {error.object[max(0, error.start - 15) : error.end + 15]!r}"
            raise _not_text(path, f"is not {encoding} text{near}") from None


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "".encode(encoding)  # refuses codecs that are not for text, such as zip
        return codecs.getincrementaldecoder(encoding)()
    except (LookupError, ValueError):
        raise InputError(f"--encoding {encoding} is not a known encoding") from None


def _check_lengths(path: Path, data: bytes, first_line: int) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        end = data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            raise _too_long(path, f"line {first_line + count_lines(data[:start]):,}")
        start = end + 1


def _too_long(path: Path, place: str) -> InputError:
    return InputError(
        f"{path}: {place} has over {MAX_LINE_BYTES:,} bytes, which is the limit; shorten it, or "
        "save the table as Parquet"
    )


def _not_text(path: Path, problem: str) -> InputError:
    return InputError(
        f"{path} {problem}; name its --encoding (such as utf-16 or cp1252), or, if it is a "
        "workbook or an archive, save the table in it as CSV"
    )
