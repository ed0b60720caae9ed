"""Several labels a node, from a matrix of 0 and 1 or from a list in each cell."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns.categories import MAX_CLASSES, Categories
from stoker.importing.columns.labels import Labels
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.missing import is_marker, missing_flag
from stoker.importing.readers.spelling import Spelling
from stoker.runtime.errors import InputError
from stoker.runtime.memory import available_memory, format_size
from stoker.store.columns import Kind

_SEPARATORS = "|;,"
# As Python, JSON, NumPy, DuckDB and PostgreSQL write a list or a set.
_BRACKETED = re.compile(r"\[.*\]|\{.*\}|\(.*\)|set\(\)", re.DOTALL)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"{_QUOTED}|[^,\s][^,]*")
_SPACED_NUMBERS = re.compile(r"[0-9.]+(\s+[0-9.]+)+")
_BITS = {"0": 0, "0.": 0, "0.0": 0, "false": 0, "1": 1, "1.": 1, "1.0": 1, "true": 1}


def is_bracketed(texts: Collection[str]) -> bool:
    return bool(texts) and all(map(_BRACKETED.fullmatch, texts))


def name_one_each(texts: Collection[str]) -> bool:
    """Whether these are lists of at most one label, such as one-hot rows."""
    return is_bracketed(texts) and _indicators([*map(_unbracketed, texts)])[1].sum(1).max() <= 1


def bits_of(name: str, rows: NDArray[Any]) -> NDArray[np.int8]:
    """0 and 1, with -1 for NaN."""
    gaps = np.isnan(rows)
    if (odd := ~gaps & (rows != 0) & (rows != 1)).any():
        value = f"{rows[odd][0]:.10g}"
        raise InputError(
            f"{name} holds {value}, but each of several labels is 0 or 1. If it means unknown, add "
            f"{missing_flag([value])}; for a class or a number, give --label one column"
        )
    return np.where(gaps, -1, rows).astype(np.int8)


def labels_of_bits(
    job: Job, name: str, bits: NDArray[np.int8], names: list[str] | None, kind: Kind | None
) -> Labels:
    """Rows that have at most one 1 may be classes, so then the user says."""
    if kind is Kind.NUMBER:
        raise InputError(f"--label-kind number takes one column, but {name} has {bits.shape[1]:,}")
    ones = (bits == 1).sum(axis=1)
    if not ones.any():
        raise InputError(f"{name} has no labels, for it holds no 1; is it the right one?")
    if kind is None and ones.max() == 1:
        raise InputError(
            f"{name} gives no node more than one of its {bits.shape[1]:,} labels; add --label-kind "
            "class if a node has one class, or --label-kind multi"
        )
    if kind is Kind.CLASS:
        if ones.max() > 1:
            raise InputError(
                f"{name} gives row {ones.argmax():,}, counting from 0, {ones.max():,} labels, but "
                "with --label-kind class a node has one; give --label-kind multi"
            )
        if bare := np.count_nonzero(ones == 0):
            job.note(f"{name}: nodes left unlabelled: {bare:,}.")
        return Labels(np.where(ones, bits.argmax(axis=1), -1).astype(np.int32), names)
    labels = Labels(bits, names, Kind.MULTI)
    known = np.count_nonzero(labels.labelled)
    job.note(
        f"{name}: {bits.shape[1]:,} labels, {ones.sum() / known:.2f} a node"
        + (f"; nodes left unlabelled: {len(bits) - known:,}." if known < len(bits) else ".")
    )
    return labels


def refuse_lists(name: str, texts: Collection[str]) -> None:
    """`a|b` beside `a` or `a|c` may be two labels. A name that merely has a comma stands alone."""
    if mark := _separator(texts):
        lists = {text: _split(text, mark) for text in sorted(texts)}
        if example := _sharing(lists):
            raise _class_or_list(name, example)


def _sharing(lists: Mapping[str, Sequence[str]]) -> str | None:
    """A list of several items, of which one is in another list too."""
    counts = Counter(item for items in lists.values() for item in set(items))
    several = ((text, items) for text, items in lists.items() if len(items) > 1)
    return next((text for text, items in several if any(counts[item] > 1 for item in items)), None)


def _class_or_list(name: str, example: str) -> InputError:
    return InputError(
        f"{name} has labels like {quoted(example)}, which could be one class or a list of labels; "
        "add --label-kind multi or --label-kind class"
    )


def labels_of_lists(job: Job, column: Categories, kind: Kind | None, spelling: Spelling) -> Labels:
    """An empty cell is unlabelled, and an empty list has none of the labels."""
    name, listed = column.name, ("", *(spelling.missing or ()))
    texts = [text for text in column.values if text not in listed]
    if is_bracketed(lists := [text for text in texts if not spelling.is_gap(text)]):
        items = {text: _unbracketed(text) for text in lists}
        if kind is None and not _sharing(items):  # as with the ranges [0, 9] and [10, 19]
            raise _class_or_list(name, lists[0])
    else:
        if spelling.missing is None and (markers := sorted(filter(is_marker, texts))):
            raise InputError(
                f"{name} holds {quoted(markers[0])}, which could be a label or could mean "
                f"unlabelled; add {missing_flag(markers)}, or --missing '' if it is a label"
            )
        mark = _separator(texts)
        items = {text: _split(text, mark) for text in texts}
    names, rows = _indicators(items.values())
    count = sum(column.counts().values())
    if len(names or ()) > MAX_CLASSES or 4 * count * rows.shape[1] > available_memory():
        raise InputError(
            f"{name} has {rows.shape[1]:,} different labels, which take "
            f"{format_size(count * rows.shape[1])} for {count:,} nodes; the limits are "
            f"{MAX_CLASSES:,} and a quarter of the free memory. Is it the right column?"
        )
    table = np.full((len(items) + 1, rows.shape[1]), -1, np.int8)  # the last is for no list
    table[:-1] = rows.toarray()
    bits = table[column.translate({text: index for index, text in enumerate(items)})]
    return labels_of_bits(job, name, bits, names, kind)


def _indicators(lists: Collection[Sequence[str]]) -> tuple[list[str] | None, Any]:
    """The labels' names, and a sparse row for each list, which may itself be such a row."""
    from scipy.sparse import csr_array

    distinct = {item for items in lists for item in items}
    lengths = set(map(len, lists))
    if len(lengths) == 1 and min(lengths) > 1 and {item.lower() for item in distinct} <= {*_BITS}:
        return None, csr_array([[_BITS[item.lower()] for item in row] for row in lists], dtype="i1")
    names = sorted(distinct)
    if all(map(str.isdecimal, names)):
        names.sort(key=int)
    places = {name: place for place, name in enumerate(names)}
    rows = [sorted({places[item] for item in items}) for items in lists]
    ends = np.cumsum([0, *map(len, rows)])
    cells = np.ones(ends[-1], np.int8), np.array([p for row in rows for p in row], np.int64), ends
    return names, csr_array(cells, shape=(len(rows), len(names)))


def _separator(texts: Iterable[str]) -> str | None:
    joined = "\n".join(texts)
    spaced = " " if any(map(_SPACED_NUMBERS.fullmatch, joined.split("\n"))) else None
    return next((mark for mark in _SEPARATORS if mark in joined), spaced)


def _split(text: str, mark: str | None) -> list[str]:
    return list(filter(None, map(str.strip, text.split(mark)))) if mark else [text]


def _unbracketed(text: str) -> list[str]:
    inside = "" if text == "set()" else text[1:-1].strip()
    if _SPACED_NUMBERS.fullmatch(inside):
        return inside.split()
    return [_unquoted(item.strip()) for item in _ITEM.findall(inside)]


def _unquoted(item: str) -> str:
    if not re.fullmatch(_QUOTED, item):
        return item
    escape = r"\\(?:u([0-9a-fA-F]{4})|(.))"
    text = re.sub(escape, lambda found: found[2] or chr(int(found[1], 16)), item[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
