"""What hooks and scopes tell, and to whom."""

from typing import TYPE_CHECKING, Any, Protocol

from stoker.profiler.timeline import Timeline

if TYPE_CHECKING:
    from torch import nn


class Listener(Protocol):
    timeline: Timeline
    reduces: bool
    """Whether the coming backward pass all-reduces its gradients."""
    reductions: int

    def enter(self, stage: str) -> str:
        """Returns what to give to `leave`."""

    def leave(self, outer: str) -> None: ...

    def see_model(self, model: "nn.Module", arguments: tuple[Any, ...]) -> None:
        """Called at each outermost forward."""

    def see_batch(self, batch: Any) -> None: ...
