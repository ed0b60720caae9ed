"""Moves arrays that Stoker did not allocate onto huge pages, which speeds up random reads."""

import threading
import weakref

from torch import Tensor

from stoker._native import core

_HUGE_PAGE = 2 << 20
_STEP_BYTES = 32 * _HUGE_PAGE


def move_to_huge_pages(array: Tensor, load: bool) -> None:
    """It takes about a second per GB and changes no value, so batches need not wait for it.

    With `load`, pages of a file that are not yet in memory are read in.
    """
    if array.is_contiguous() and array.nbytes >= 2 * _HUGE_PAGE:
        arguments = weakref.ref(array.untyped_storage()), array.data_ptr(), array.nbytes, load
        threading.Thread(target=_move, args=arguments, name="stoker-huge-pages").start()


def _move(owner: "weakref.ref[object]", address: int, size: int, load: bool) -> None:
    for first in range(0, size, _STEP_BYTES):
        held = owner()
        if held is None or not threading.main_thread().is_alive():
            return
        core.prefer_huge_pages(address + first, min(_STEP_BYTES + _HUGE_PAGE, size - first), load)
