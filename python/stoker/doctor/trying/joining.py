"""The first thing that each Python process of a trial does. It imports nothing of weight."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import stoker
from stoker.doctor.trying.record import ORDER, Order
from stoker.doctor.trying.shelter import Shelter

_shelters: list[Shelter] = []  # it lasts as long as the process


def join() -> Callable[[], None]:
    """Returns what to call once the script has imported torch."""
    folder, order = Path(os.environ["STOKER_DOCTOR_FOLDER"]), Order(**json.loads(os.environ[ORDER]))
    _shelters.append(Shelter(str(folder)))
    _shelters[0].__enter__()
    (folder / f"{os.getpid()}.joined").touch()
    if order.accelerate is not None:
        stoker.accelerate(**order.accelerate)

    def start_agent() -> None:
        from stoker.doctor.trying.stopwatch import begin

        begin(folder, order)

    return start_agent
