"""How long work reports its progress without knowing who watches."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
# Called with a phase's name and its total amount of work.
Progress = Callable[[str, int], AbstractContextManager[Advance]]


@contextmanager
def silent(phase: str, total: int) -> Iterator[Advance]:
    """Report nothing."""
    yield lambda amount: None
