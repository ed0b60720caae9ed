"""The words in which nvidia-smi says that a GPU or the driver is sick, in any of its formats."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Self

from stoker.monitor.readings import Gpu
from stoker.monitor.text import printable

LOST = "lost: it has fallen off the bus"
_REBOOT = "needs a reboot of its machine"
_RESET = "needs a reset"
_WORN = "its memory has faults that cannot be repaired"
_FAILING = "calls to it fail"
_GRAVEST_FIRST = (LOST, _WORN, _REBOOT, _RESET, _FAILING)

# NVML's error strings, which stand in place of any value.
_EXCUSES = {
    "gpu is lost": LOST,
    "gpu requires reset": _RESET,
    "gpu requires restart": _RESET,
    "system is not in ready state": _FAILING,
    "unknown error": _FAILING,
    "err!": _FAILING,
    "timeout": _FAILING,
    "interrupt request issue": _FAILING,
    "insufficient external power": _FAILING,
}
# The ends of the names of fields for which "Yes" is bad news, in letters only, so that one pattern
# fits a CSV's title, the XML's path and the text's.
_ALARMS = {
    "resetrequired|resetrecommended|repairpending|remapped(row|bank)s?pending": _RESET,
    "retiredpagespending|pendingretirement|pending(page)?blacklist": _RESET,
    "remappedrows?failure|remappingfailureoccurred|unrepairablememory|thresholdexceeded": _WORN,
}
_ACTION = re.compile("reboot|reset|drain|recover")

_BUS_ID = r"[\dA-Fa-f]{4,8}:[\dA-Fa-f]{2}:[\dA-Fa-f]{2}\.[\dA-Fa-f]"
_NO_HANDLE = re.compile(
    r"Unable to determine the device handle for GPU ?"
    rf"(?:(?P<index>\d{{1,4}})(?![\w]|:\w):? ?)?(?P<bus_id>{_BUS_ID})?(?P<reason>.*)",
    re.IGNORECASE,
)
_NO_DEVICES = "No devices were found"
_DRIVER_STATES = {
    "Driver/library version mismatch": "mismatch",
    "couldn't communicate with the NVIDIA driver|couldn't find libnvidia-ml": "absent",
    "NVML: Driver Not Loaded|nvidia-smi'?:? (command )?not found|not found: nvidia-smi": "absent",
    "NVML: (Insufficient Permissions|GPU access blocked)": "denied",
    "Failed to initialize NVML|Failed to properly shut down NVML|NVIDIA-SMI has failed": "failed",
}


class Fault(NamedTuple):
    kind: str
    sign: str
    """What in the file shows it."""

    def __str__(self) -> str:
        return f"{self.kind} ({printable(self.sign)})"


def fault_in(name: str, value: str) -> Fault | None:
    """What the value of the field of this name says is wrong with its GPU."""
    kind = _kind_of(name, value)
    return Fault(kind, f"{name} reads {value.strip('[]')}") if kind else None


def gravest(faults: Iterable[Fault | None]) -> Fault | None:
    return min(filter(None, faults), key=lambda one: _GRAVEST_FIRST.index(one.kind), default=None)


def is_excuse(value: str) -> bool:
    return value.strip("[]").lower() in _EXCUSES


@lru_cache(maxsize=1 << 12)
def _kind_of(name: str, value: str) -> str | None:
    value = value.strip("[]").lower()
    if value in _EXCUSES:
        return _EXCUSES[value]
    letters = re.sub("[^a-z]", "", name.lower())
    if letters.endswith("recoveryaction") and _ACTION.search(value):
        return _REBOOT if "reboot" in value else _RESET
    if value != "yes":
        return None
    return next((kind for ends, kind in _ALARMS.items() if re.search(f"({ends})$", letters)), None)


@dataclass
class Complaints:
    """What nvidia-smi wrote instead of readings."""

    driver_state: str = "ready"
    no_devices: bool = False
    unreachable: list[Gpu] = field(default_factory=list)

    @classmethod
    def among(cls, lines: Iterable[str]) -> Self:
        found = cls()
        for line in dict.fromkeys(lines):
            if match := _NO_HANDLE.search(line):
                found.unreachable.append(_unreachable(match))
            found.no_devices |= _NO_DEVICES in line
            states = (state for words, state in _DRIVER_STATES.items() if re.search(words, line))
            found.driver_state = next(states, found.driver_state)
        return found

    def __bool__(self) -> bool:
        return self.driver_state != "ready" or self.no_devices or bool(self.unreachable)


def _unreachable(message: re.Match[str]) -> Gpu:
    reason = message["reason"].rpartition(": ")[2].partition(".")[0].strip()[:60]
    error = str(Fault(_RESET if "reset" in reason else LOST, f"no device handle: {reason}"))
    if re.search("permission|blocked", reason, re.IGNORECASE):
        error = "access denied"
    return Gpu(
        int(message["index"] or 0),
        indexed=message["index"] is not None,
        bus_id=message["bus_id"] and message["bus_id"].upper().zfill(16),
        error=error,
    )
