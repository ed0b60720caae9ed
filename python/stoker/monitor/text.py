"""Other people's text, and numbers that may be unknown, made fit to print."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """With escape codes and other control characters spelled out, so that they do nothing."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def figure(value: float | None, unit: str = "") -> str:
    return "n/a" if value is None else f"{value:.0f}{unit}"


def gpu_list(indices: Sequence[int | str]) -> str:
    """Such as "GPU 3" or "GPUs 0, 2 and 5"."""
    *others, last = map(str, indices)
    return f"GPUs {', '.join(others)} and {last}" if others else f"GPU {last}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
