"""Where a run or its predictions may go."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count, takewhile
from pathlib import Path

from stoker.runtime.errors import InputError
from stoker.store.manifest import ARRAY_FILE, FILE_NAME
from stoker.training.run.folder import Run

_RUNS = Path("runs")


def local_path(out: Path) -> Path:
    """A shell leaves the ~ of `--out=~/a` alone, and s3://a would become a folder named s3:."""
    first = next(iter(out.parts), "")
    if re.fullmatch(r"\w+:", first) and len(out.parts) > 1 and not Path(first).exists():
        raise InputError(
            f"--out begins with {first}//, but must be a local path; copy the result there after"
        )
    return out.expanduser() if first == "~" else out


def require_unowned(out: Path, run: Run) -> None:
    """Predictions may replace a file, unless it is part of a store or a run."""
    target = out.resolve()
    of_a_store = (target.parent / FILE_NAME).exists() and (
        target.name == FILE_NAME or ARRAY_FILE.fullmatch(target.name)
    )
    if of_a_store or run.owns(target) or Run(target.parent).owns(target):
        owner = "store" if of_a_store else "run"
        raise InputError(f"--out is {out}, which is one of a {owner}'s own files; choose another")


@contextmanager
def new_folder(graph: object, launched: float | None) -> Iterator[Path]:
    """A folder under runs/ that no other command has. It is removed if it stays empty.

    `launched` is when this rank's `torchrun` began. Its restarts come back to the same folder.
    """
    words = [
        re.sub(r"[^\w.-]", "_", Path(str(graph)).stem[:40]).lstrip(".") or "run",
        time.strftime("%Y%m%d-%H%M%S", time.localtime(launched)),
        *([str(os.getppid())] if launched else []),
    ]
    name = "-".join(words)
    try:
        _RUNS.mkdir(exist_ok=True)
        folder = _interrupted(name) or next(filter(_claim, _numbered(name)))
    except OSError as error:
        raise InputError(
            f"cannot keep the run in {_RUNS.absolute()} ({error.strerror}); give a writable --out"
        ) from error
    try:
        yield folder
    finally:
        with suppress(OSError):  # It is not empty.
            folder.rmdir()


def _numbered(name: str) -> Iterator[Path]:
    return (_RUNS / each for each in chain([name], (f"{name}-{number}" for number in count(2))))


def _interrupted(name: str) -> Path | None:
    if os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0":
        return None
    return next(reversed(list(takewhile(Path.exists, _numbered(name)))), None)


def _claim(folder: Path) -> bool:
    with suppress(FileExistsError):
        folder.mkdir()
        return True
    return False
