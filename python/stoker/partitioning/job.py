"""What every step of one partitioning shares."""

from dataclasses import dataclass, field

import numpy as np

from stoker._native.engine import core
from stoker.partitioning.files import Files
from stoker.partitioning.lists import Lists
from stoker.runtime.errors import InputError
from stoker.runtime.memory import available_memory, format_size
from stoker.runtime.progress import Progress, silent

# The second is the least room for sorting, which bounds the number of passes by the mean degree.
_BYTES_PER_NODE, _BUFFER_PER_NODE = 24, 8
_BASE_BYTES = 384 << 20  # Python, a window, METIS, and the pieces in which parts are written.
_BYTES_PER_LISTED = 16  # The longest list is held whole, and so is its sorted copy.
_LEAST_BUFFER, _USUAL_BUFFER = 64 << 20, 4 << 30


@dataclass(frozen=True)
class Job:
    """Only `random` decides the result."""

    files: Files
    random: np.random.Generator
    buffer: int = 256 << 20
    """Bytes in which to sort edges."""
    threads: int = field(default_factory=core.usable_cores)
    progress: Progress = silent

    def seed(self) -> int:
        """A new one, for one pass."""
        return int(self.random.integers(2**63))


def sort_buffer(lists: Lists, memory: int | None) -> int:
    """What `memory` leaves for sorting edges. Without a limit, it is some of what is free."""
    held = _BASE_BYTES + _BYTES_PER_NODE * lists.num_nodes + _BYTES_PER_LISTED * lists.longest
    least = _LEAST_BUFFER + _BUFFER_PER_NODE * lists.num_nodes
    needed = held + least
    if (room := available_memory() if memory is None else memory) < needed:
        has = "this machine has {} free" if memory is None else "--memory is {}"
        remedy = "free some, or use a larger machine" if memory is None else "raise it"
        raise InputError(
            f"{has.format(format_size(room))}, but a graph of {lists.num_nodes:,} nodes takes "
            f"{format_size(needed * 1.005)}; {remedy}"
        )
    spare = room - held
    return spare if memory else max(least, min(_USUAL_BUFFER, spare // 2))
