"""When training ends."""

import math

from stoker.training.run.history import History
from stoker.training.settings import Settings

# An epoch is one step on Cora and thousands on a large graph, so the defaults count steps too.
_EPOCHS, _STEPS, _STEPS_WHILE_GAINING = 20, 100, 1000
_PATIENCE_EPOCHS, _PATIENCE_STEPS = 3, 20


def has_stalled(history: History, settings: Settings, steps_per_epoch: int) -> bool:
    """Gains come ever further apart, so the default patience is half the time to the last one."""
    least = max(_PATIENCE_EPOCHS, math.ceil(_PATIENCE_STEPS / steps_per_epoch))
    last = history.last_gain
    patience = settings.patience or max(least, last // 2 if history.watches_progress else 0)
    return len(history.epochs) - last >= patience


def is_over(history: History, settings: Settings, steps_per_epoch: int) -> bool:
    steps = _STEPS_WHILE_GAINING if history.watches_progress else _STEPS
    most = settings.epochs or max(_EPOCHS, math.ceil(steps / steps_per_epoch))
    return len(history.epochs) >= most or has_stalled(history, settings, steps_per_epoch)
