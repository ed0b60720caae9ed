"""What each rank knows when a job fails, and the one message that all of it adds up to."""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import torch.distributed as dist

from stoker.runtime.errors import InputError, explain
from stoker.runtime.lanes import PeerError

# Gloo raises plain RuntimeErrors.
_SILENCE = re.compile(r"timed out|timeout", re.IGNORECASE)
_HANG_UP = re.compile(r"gloo|connection (closed|reset)", re.IGNORECASE)


class Kind(IntEnum):
    """An earlier kind may cause a later one on another rank, but never the reverse."""

    DISK = 0
    MISTAKE = 1
    BUG = 2
    HEARSAY = 3
    SIGNAL = 4
    HANG_UP = 5
    SILENCE = 6


class Fault(NamedTuple):
    kind: Kind
    text: str


class Verdict(NamedTuple):
    message: str
    status: int
    of_a_death: bool = False
    """Whether a rank has gone without a word, so that only its launcher knows the signal."""


def fault_of(error: Exception) -> Fault:
    if isinstance(error, InputError | OSError):
        return Fault(Kind.DISK if isinstance(error, OSError) else Kind.MISTAKE, explain(error))
    if isinstance(error, PeerError) and error.rank is not None:
        return Fault(Kind.HEARSAY, str(error))
    if isinstance(error, RuntimeError) and _SILENCE.search(cause_of(error)):
        return Fault(Kind.SILENCE, cause_of(error))
    if isinstance(error, dist.DistError) or (
        isinstance(error, RuntimeError) and _HANG_UP.search(str(error))
    ):
        return Fault(Kind.HANG_UP, cause_of(error))
    return Fault(Kind.BUG, f"{type(error).__name__}: {error!s:.500}")


def cause_of(error: RuntimeError) -> str:
    """Torch's message without its place in the source and its guesses."""
    return re.sub(r"^\[.*?\] ", "", str(error).partition("\n")[0]).split(". ")[0]


def judge(
    answers: Mapping[int, Fault | None], names: Sequence[str], timeout: float, remedy: str = ""
) -> Verdict:
    """`answers` has the ranks that still answer, of which at least one has met a fault."""
    faults = {rank: fault for rank, fault in answers.items() if fault}
    rank = min(faults, key=lambda rank: (faults[rank].kind, rank))
    (kind, text), name = faults[rank], names[rank]
    if kind <= Kind.MISTAKE:
        of_all = kind == Kind.MISTAKE and list(faults.values()).count(faults[rank]) == len(names)
        return Verdict(text if of_all else f"{name} failed: {text}", 2)
    if kind == Kind.BUG:
        return Verdict(f"{name} failed: {text}", 1)
    if kind == Kind.HEARSAY:  # It names a rank whose loader has yet to tell that rank itself.
        return Verdict(text, 2)
    then = remedy and f"; {remedy}"
    missing = [each for other, each in enumerate(names) if other not in answers]
    if kind == Kind.SIGNAL and not missing:
        return Verdict(f"{name} was stopped by {text}, so all stopped{then}", 1)
    whom = " and ".join(missing[:2]) + (f", and {len(missing) - 2} more" * (len(missing) > 2))
    waited = sorted(other for other, fault in faults.items() if fault.kind == Kind.SILENCE)
    # A launcher answers one rank's end with a signal, and the first to time out hangs up.
    if missing and not waited:
        cause = "killed, as when memory runs out, or crashed"
        return Verdict(f"{whom} died ({cause}), so all stopped{then}", 1, of_a_death=True)
    if not waited:
        return Verdict(f"{name} lost contact with another rank, with {text!r}{then}", 1)
    rest = [each for other, each in enumerate(names) if other not in waited]
    whom = whom or (rest[0] if len(rest) == 1 else "another rank")
    cause = f"which was silent for --timeout {timeout:g} s"
    return Verdict(f"{names[waited[0]]} lost contact with {whom}, {cause}{then}", 1)
