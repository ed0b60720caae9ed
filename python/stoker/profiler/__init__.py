"""Splits training steps into stages. Importing this imports neither torch nor native code."""

from typing import TYPE_CHECKING

from stoker.profiler.scopes import scope

if TYPE_CHECKING:
    from stoker.profiler.run import Run

__all__ = ["profile", "scope"]


def profile() -> "Run":
    """Times the steps inside a `with` block by stage, and reads the GPUs and the host meanwhile.

        with stoker.profile() as run:
            train()
        print(run)

    It follows the thread that enters it, and never makes a step wait for the GPU.
    """
    from stoker.profiler.run import Run

    return Run()
