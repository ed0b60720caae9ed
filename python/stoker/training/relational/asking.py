"""The times that a prediction is asked for."""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker.importing.columns.times import EXAMPLES, SECOND, parse_times
from stoker.importing.readers.spelling import NUMBER
from stoker.runtime.errors import InputError
from stoker.store.timeline import NO_TIME

# As seconds, a smaller number would be before 1973. It is more likely a year.
_FEWEST_SECONDS = 10**8


def times_of(at: Any, count: int, name: str, time_format: str | None) -> Tensor:
    """From one time for all, or one for each. They may be written as the run's labels were."""
    at = at.tolist() if isinstance(at, Tensor) else at
    values = list(at) if (each := np.ndim(at) > 0) else [at]
    times = parse_times(values, name, time_format)
    if (each and len(times) != count) or (times == NO_TIME).any():
        raise InputError(
            f"this run predicts as of a time, so {name} must give one"
            f"{f' for each of the {count:,} ids' * each}, {EXAMPLES}"
        )
    small = np.flatnonzero(abs(times) < _FEWEST_SECONDS * SECOND) if not time_format else ()
    for text in (str(values[place]).strip() for place in small):
        if re.fullmatch(NUMBER, text):
            raise InputError(f"{name} is {text}, which could be a year or seconds; give a date")
    return torch.from_numpy(times).expand(count).contiguous()
