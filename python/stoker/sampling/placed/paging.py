"""Prepares arrays that Stoker did not allocate for random reads.

This changes no value and takes about a second per GB, so batches do not wait for it.
"""

import threading
import weakref
from collections.abc import Callable
from functools import partial

from torch import Tensor

from stoker._native.engine import core

_HUGE_PAGE = 2 << 20
_STEP_BYTES = 32 * _HUGE_PAGE


def move_to_huge_pages(array: Tensor, load: bool) -> None:
    """With `load`, pages of a file that are not yet in memory are read in."""
    _in_background(array, partial(core.prefer_huge_pages, load=load))


def page_singly(array: Tensor) -> None:
    """For a store's array where memory is short, so that its pages may come and go."""
    _in_background(array, core.page_singly)


def _in_background(array: Tensor, advise: Callable[[int, int], None]) -> None:
    if not array.is_contiguous() or array.nbytes < 2 * _HUGE_PAGE:
        return
    owner, address, size = weakref.ref(array.untyped_storage()), array.data_ptr(), array.nbytes

    def work() -> None:
        for first in range(0, size, _STEP_BYTES):
            held = owner()
            if held is None or not threading.main_thread().is_alive():
                return
            advise(address + first, min(_STEP_BYTES + _HUGE_PAGE, size - first))

    threading.Thread(target=work, name="stoker-paging").start()
