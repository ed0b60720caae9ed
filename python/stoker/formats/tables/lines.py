"""Cuts a text file into blocks of whole lines, and blanks the lines that are not rows."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from stoker._native.importing import count_lines
from stoker.errors import InputError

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

    @property
    def markers(self) -> str:
        """The characters that start a comment."""
        return "#%" if self.comment is None else self.comment


class Lines(NamedTuple):
    data: bytes  # UTF-8, with \n ending every line
    first: int  # the number of its first line
    file_bytes: int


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
    """Yield the file after `options.skip` lines. Blocks end with a newline outside quotes."""
    with _open(path) as (content, file):
        line, position = 1, 0
        try:
            # Decoding costs as much as parsing, so the usual file goes through as it is.
            as_is = codecs.lookup(options.encoding).name == "utf-8" and b"\n" in content.peek(1)
            stream = content if as_is else _Recoded(content, options.encoding)
            while line <= options.skip and stream.readline(MAX_LINE_BYTES):
                line += 1
            while data := _read_block(stream, path, options.quote.encode()):
                yield Lines(data, line, file.tell() - position)
                line, position = line + count_lines(data)[0], file.tell()
        except LookupError:
            raise InputError(f"--encoding {options.encoding} is not a known encoding") from None
        except UnicodeError as error:
            near = ""
            if isinstance(error, UnicodeDecodeError):
                near = f" near {error.object[max(0, error.start - 15) : error.end + 15]!r}"
            raise _not_text(path, f"is not {options.encoding} text{near}") from None


class _Recoded:
    """Gives text in any encoding, with any line ends, as UTF-8."""

    def __init__(self, content: IO[bytes], encoding: str) -> None:
        self._text = io.TextIOWrapper(content, encoding)

    def read(self, size: int) -> bytes:
        return self._text.read(size).encode()

    def readline(self, size: int = -1) -> bytes:
        return self._text.readline(size).encode()


def _read_block(stream: IO[bytes] | _Recoded, path: Path, quote: bytes) -> bytes:
    parts = [stream.read(BLOCK_BYTES), stream.readline(MAX_LINE_BYTES)]
    if b"\0" in parts[0]:
        raise _not_text(path, "holds zero bytes, which text does not")
    if len(parts[1]) >= MAX_LINE_BYTES:
        raise InputError(f"{path} has a line of over {MAX_LINE_BYTES:,} bytes, which is the limit")
    # A lone quote, as in 5" disk, never closes. If giving up cuts a value, DuckDB refuses it.
    inside = bool(quote) and sum(part.count(quote) for part in parts if quote in part) % 2 == 1
    room = BLOCK_BYTES + MAX_LINE_BYTES
    while inside and room > 0 and parts[-1]:
        parts.append(stream.readline())
        inside ^= parts[-1].count(quote) % 2 == 1
        room -= len(parts[-1])
    data = b"".join(parts)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not data.isascii():
        data = data.decode().replace("\ufeff", "").encode()
    return data if data.endswith(b"\n") or not data else data + b"\n"


def _not_text(path: Path, problem: str) -> InputError:
    return InputError(
        f"{path} {problem}; name its --encoding (such as utf-16 or cp1252), or, if it is a "
        "workbook or an archive, save the table in it as CSV"
    )


def blank_comments(text: str, options: TextOptions, seen: Callable[[str], None]) -> str:
    """Empty each comment line, passing it to `seen`. Line numbers do not change."""
    if not any(marker in text for marker in options.markers):
        return text
    position, inside = 0, False

    def blank(match: re.Match[str]) -> str:
        nonlocal position, inside
        if options.quote:
            inside ^= match.string.count(options.quote, position, match.start()) % 2 == 1
        position = match.start() if inside else match.end()
        if inside:
            return match[0]
        seen(match[0].strip())
        return "\n"

    return re.sub(rf"\n[ \t]*[{re.escape(options.markers)}].*", blank, "\n" + text)[1:]


def even_spacing(text: str, delimiter: str, quote: str) -> str:
    """Empty the rows that hold no value, and remove the padding that DuckDB would trip on."""
    text = "\n" + text
    for padding in "\xa0" if delimiter in ("\t", WHITESPACE) else "\xa0\t":  # SQL trims only spaces
        if padding in text:
            edge = rf"[ \n{re.escape(delimiter)}]"
            text = re.sub(rf"(?<={edge}){padding}+|(?<!{padding}){padding}+(?={edge})", "", text)
    if delimiter == WHITESPACE and ("\t" in text or "  " in text):
        if quote and quote in text:
            value = "{0}[^{0}\n]*{0}".format(re.escape(quote))
            text = re.sub(rf"({value})|[ \t]+", lambda match: match[1] or " ", text)
        else:
            text = re.sub("  +", " ", text.replace("\t", " "))
    if delimiter == WHITESPACE:
        text = text.replace("\n ", "\n")
    elif quote and f"  {quote}" in text:
        text = re.sub(rf"(?<=[\n{re.escape(delimiter)}])  +(?={re.escape(quote)})", " ", text)
    if " \n" in text:
        text = re.sub(r"(?<! ) +\n", "\n", text)
    return re.sub(rf'\n(?:[ \t{re.escape(delimiter)}]|"")+(?=\n)', "\n", text)[1:]


def split_rows(text: str, delimiter: str, quote: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line, from 0, and values: for sniffing and messages, not for the data."""
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, quotechar=quote or None, skipinitialspace=True
    )
    line = 0
    try:
        for row in reader:
            if row:
                yield line, [value.strip() for value in row]
            line = reader.line_num
    except csv.Error:  # a wrong delimiter or an open quote made a value too long
        return
