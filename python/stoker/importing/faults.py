"""How an import words what is wrong with a file."""

from collections.abc import Callable

from stoker.runtime.errors import InputError


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


class Faults:
    """Counts each kind of fault in a file, so that one message tells all that needs mending."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._found: dict[str, tuple[int, str]] = {}

    def add(self, problem: str, count: int, example: Callable[[], str]) -> None:
        """Record `count` cases. `example` describes the first, and may end with a remedy."""
        if count:
            total, first = self._found.get(problem) or (0, example())
            self._found[problem] = total + count, first

    def check(self) -> None:
        if self._found:
            raise InputError(
                "\n".join(
                    f"{self._name}: {problem}: {count:,}. The first is {example}"
                    for problem, (count, example) in self._found.items()
                )
            )


def quoted(value: object) -> str:
    """Show a user's value in a message, shortened and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= 70 else text[:67] + "...")
