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


def outermost(progress: Progress) -> Progress:
    """Report only the phases that start while no other is running."""
    running: list[str] = []

    @contextmanager
    def report(phase: str, total: int) -> Iterator[Advance]:
        running.append(phase)
        try:
            with (progress if len(running) == 1 else silent)(phase, total) as advance:
                yield advance
        finally:
            running.remove(phase)

    return report
