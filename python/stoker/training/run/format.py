"""The version of a run's files, which may be anyone's, and what is said of damaged ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stoker.runtime.errors import InputError
from stoker.runtime.schema import SchemaError, build

FORMAT_VERSION = 2


@contextmanager
def reading(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Turns whatever is wrong with a file's contents into one message."""
    faults += (LookupError, TypeError, ValueError, OverflowError, RecursionError)
    try:
        yield
    except faults as error:
        if isinstance(error, InputError) and not isinstance(error, SchemaError):
            raise InputError(f"{path}: {error}") from error
        raise InputError(
            f"{path} is damaged or is not Stoker's ({error!r:.200}); restore it or train again"
        ) from error


def require_version(version: object) -> None:
    if not 1 <= build(int, version, "format_version") <= FORMAT_VERSION:
        raise InputError(
            f"it has format version {version}, but this Stoker reads 1 to {FORMAT_VERSION}; "
            "upgrade Stoker"
        )
