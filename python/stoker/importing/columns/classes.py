"""Turns labels into class numbers, and tells classes from marks for "no label"."""

import re
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.files import Rows
from stoker.importing.arrays.values import is_exact_integer
from stoker.importing.columns.categories import MAX_CLASSES, Categories
from stoker.importing.columns.labels import Labels
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.missing import UNLABELLED, is_marker, missing_flag
from stoker.importing.readers.dialect import is_missing
from stoker.runtime.errors import InputError

Missing = tuple[str, ...] | None

_NUMBER = re.compile(r"[+\-−]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?", re.IGNORECASE)
_HIGH_MARKS = (99, 255, 999, 9999, 65535)  # as surveys and unsigned arrays say "no answer"
# An array's labels are held as `label + MAX_CLASSES`, which leaves 0 for none.
_CODES = 2 * MAX_CLASSES


def classes_of_text(job: Job, column: Categories, missing: Missing) -> Labels:
    """Number the classes in sorted order: by value if all are numbers, otherwise as text."""
    counts = column.counts()
    unlabelled = _unlabelled(job, column.name, counts, missing)
    spellings: dict[Decimal | str, list[str]] = {}
    for text in sorted(counts.keys() - unlabelled, key=lambda text: (len(text), text)):
        spellings.setdefault(_meaning(text), []).append(text)
    if merged := next((texts for texts in spellings.values() if len(texts) > 1), None):
        job.note(f"{column.name}: equal values, like {_listing(merged[:2])}, are one class.")
    numeric = all(isinstance(meaning, Decimal) for meaning in spellings)
    classes = [spellings[key] for key in sorted(spellings)] if numeric else [*spellings.values()]
    if not numeric:
        classes.sort()
    if missing is None:
        _refuse_lookalikes(column.name, counts, [texts[0] for texts in classes])
    numbers = {text: index for index, texts in enumerate(classes) for text in texts}
    return Labels(column.translate(numbers), [texts[0] for texts in classes])


def classes_of_array(job: Job, rows: Rows, missing: Missing = None) -> Labels:
    """Keep class numbers as they are, unless some are negative. NaN is an empty cell."""
    if rows.width != 1:
        raise InputError(
            f"{rows.name} has {rows.width} columns, but labels are one class per node; "
            "for one-hot rows, save their argmax"
        )
    if rows.dtype.kind in "US":
        return classes_of_text(job, Categories.of_array(rows), missing)
    listed = {
        text: number for text in missing or () if isinstance(number := _meaning(text), Decimal)
    }
    counts = dict.fromkeys(listed, 0)
    chunks, sizes = [np.empty(0, np.int32)], np.zeros(_CODES, np.int64)
    for chunk in rows.chunks():
        values = chunk.ravel()
        absent = np.isnan(values)
        for text, number in listed.items():
            found = values == np.float64(number)
            counts[text] += int(np.count_nonzero(found))
            absent |= found
        chunks.append(_codes(rows, values, absent))
        sizes += np.bincount(chunks[-1], minlength=_CODES)
    present = np.flatnonzero(sizes[1:]) + 1
    counts |= {str(code - MAX_CLASSES): int(sizes[code]) for code in present}
    counts[""] = rows.count - sum(counts.values())
    unlabelled = _unlabelled(job, rows.name, {t: n for t, n in counts.items() if n}, missing)
    classes = np.array([code for code in present if str(code - MAX_CLASSES) not in unlabelled])
    signed = classes[0] < MAX_CLASSES
    numbers = np.full(_CODES, -1, np.int32)
    numbers[classes] = np.arange(len(classes)) if signed else classes - MAX_CLASSES
    for codes in chunks:
        codes[:] = numbers[codes]
    names = [str(code - MAX_CLASSES) for code in classes] if signed else None
    return Labels(np.concatenate(chunks), names)


def _codes(rows: Rows, values: NDArray[Any], absent: NDArray[np.bool_]) -> NDArray[np.int32]:
    exact = is_exact_integer(values)
    classes = np.where(exact, values, 0).astype(np.int64)
    bad = ~absent & (~exact | (classes <= -MAX_CLASSES) | (classes >= MAX_CLASSES))
    if bad.any():
        label = str(values[bad.argmax()])
        raise InputError(
            f"{rows.name} holds the label {label}, but classes are whole numbers within "
            f"±{MAX_CLASSES - 1:,}; if it means unlabelled, add {missing_flag([label])}, and "
            "otherwise save the labels as text"
        )
    return np.where(absent, 0, classes + MAX_CLASSES).astype(np.int32)


def _unlabelled(job: Job, name: str, counts: Mapping[str, int], missing: Missing) -> set[str]:
    """Return the values that are no class, and say how many nodes hold each."""
    listed = {"", *map(_meaning, missing or ())}
    unlabelled = {text for text in counts if _meaning(text) in listed}
    rest = [text for text in counts if text not in unlabelled]
    gaps = {text for text in rest if is_missing(text) or text.lower() == "nan"}
    numeric = all(text in gaps or isinstance(_meaning(text), Decimal) for text in rest)
    if numeric and missing != ():  # NA and NaN are how programs write a gap among numbers
        unlabelled |= gaps
    if missing is None:
        unlabelled |= _guess_marks(name, counts, counts.keys() - unlabelled)
    elif kept := [text for text in counts.keys() - unlabelled if is_marker(text) or text == "-1"]:
        job.note(f"{name}: kept as classes, as --missing leaves them out: {_listing(kept)}.")
    if unlabelled >= counts.keys():
        raise InputError(f"{name} has no labels; is it the right column?")
    if unlabelled:
        job.note(f"{name}: nodes left unlabelled: {_tally(counts, unlabelled)}.")
    return unlabelled


def _guess_marks(name: str, counts: Mapping[str, int], texts: Collection[str]) -> set[str]:
    """Return the spellings of -1 where it plainly means unlabelled. Raise where a value may."""
    numbers = {text: n for text in texts if isinstance(n := _meaning(text), Decimal)}
    doubtful = {text for text in texts if is_marker(text) or text.lower() in UNLABELLED}
    words = [text for text in texts if text not in numbers and text not in doubtful]
    # One word among class numbers, like TBD, is as often a note as a class.
    if len(numbers) > 1 and len(words) == 1 and not any(map(str.isdigit, words[0])):
        doubtful.add(words.pop())
    apart = _standing_apart(set(numbers.values()), words=bool(words))
    marks = {text for text, number in numbers.items() if number in apart}
    # PyG's -1 is conventional, but beside no more than 0 and 1 it may be the low end of a scale.
    if (
        apart == {-1}
        and not doubtful
        and len(set(numbers.values())) > 2
        and max(numbers.values()) > 1
    ):
        return marks
    doubtful |= marks
    if doubtful:
        raise InputError(
            f"{name} has labels that could be classes or could mean unlabelled: "
            f"{_tally(counts, doubtful)}. Add {missing_flag(sorted(doubtful))} to leave those "
            "nodes unlabelled, or --missing '' if only an empty cell is unlabelled"
        )
    return set()


def _refuse_lookalikes(name: str, counts: Mapping[str, int], classes: Iterable[str]) -> None:
    """`Cat` beside `cat` is usually a slip, but single letters are classes in either case."""
    seen: dict[str, str] = {}
    for text in classes:
        other = seen.setdefault(" ".join(text.casefold().split()), text)
        if other != text and len(text) > 1:
            raise InputError(
                f"{name} has labels that differ only in letter case or spacing: "
                f"{_tally(counts, [other, text])}. Spell them one way, or add --missing '' to "
                "take every label as written"
            )


def _standing_apart(values: set[Decimal], *, words: bool) -> set[Decimal]:
    """The numbers that do not fit classes which count up, or which lie evenly round 0."""
    if words:
        return values if values == {-1} else set()
    below = {number for number in values if number < 0}
    apart = below if len(below) == 1 and values != {min(below), -min(below)} else set()
    *rest, top = sorted(values) or [Decimal(0)]
    if rest and top in _HIGH_MARKS and rest[-1] <= len(rest) < top / 2:
        return apart | {top}
    return apart


def _meaning(text: str) -> Decimal | str:
    """What a label stands for, so that 1, +1 and 1.0 are equal, as are True and TRUE."""
    if _NUMBER.fullmatch(text):
        return Decimal(text.replace("−", "-"))
    return text.lower() if text.lower() in ("true", "false") else text


def _listing(texts: Iterable[str]) -> str:
    return " and ".join(map(quoted, sorted(texts)))


def _tally(counts: Mapping[str, int], texts: Iterable[str]) -> str:
    return ", ".join(f"{quoted(t) if t else 'empty'} ({counts[t]:,})" for t in sorted(texts))
