"""`--query-gpu` output, written as nvidia-smi writes it."""

from datetime import datetime
from difflib import get_close_matches

from stoker.monitor.fields import DETAILS, IDENTITY, REASONS, UNITS, canonical, is_host_metric
from stoker.monitor.readings import Gpu, Snapshot
from stoker.monitor.text import printable
from stoker.runtime.errors import InputError

FIELDS = [*IDENTITY, *(name for name in UNITS if not is_host_metric(name)), *REASONS, *DETAILS]

# Synonyms that nvidia-smi heads as they were typed. Other aliases get their field's name.
_OWN_TITLES = ("pcie.link.gen.gpucurrent", "kmd_version")
# What nvidia-smi writes for a value that a failing GPU withholds, by how the GPU's error starts.
_EXCUSES = {
    "lost": "[GPU is lost]",
    "requires a reset": "[GPU requires reset]",
    "the driver asks for recovery": "[GPU requires reset]",
    "access denied": "[Insufficient Permissions]",
    "failing": "[Unknown Error]",
    "not responding": "[Unknown Error]",
}


class Query:
    def __init__(self, fields: str, format_: str) -> None:
        options = {option.strip() for option in format_.split(",")}
        if "csv" not in options or options - {"csv", "noheader", "nounits"}:
            raise InputError(f"--format is {format_!r}, but must be csv[,noheader][,nounits]")
        self._header = "noheader" not in options
        self._units = "nounits" not in options
        typed = [name.strip() for name in fields.split(",")]
        self._names = [canonical(name) for name in typed]
        self._titles = [name if name in _OWN_TITLES else canonical(name) for name in typed]
        for name in self._names:
            if name not in FIELDS:
                near = get_close_matches(name, FIELDS) or FIELDS
                raise InputError(f"{name!r} is not a field to query; try {', '.join(near)}")

    @property
    def needs_rates(self) -> bool:
        return any(
            name.startswith("activity.") or name.endswith((".tx", ".rx")) for name in self._names
        )

    @property
    def needs_details(self) -> bool:
        return any(name in DETAILS for name in self._names)

    def header(self) -> list[str]:
        titles = [f"{name} [{UNITS[name]}]" if UNITS.get(name) else name for name in self._titles]
        return [", ".join(titles)] if self._header else []

    def rows(self, snapshot: Snapshot, ids: str | None) -> list[str]:
        return [
            ", ".join(
                printable(self._cell(name, snapshot, gpu) or _excuse(name, gpu))
                for name in self._names
            )
            for gpu in snapshot.select(ids).gpus
        ]

    def _cell(self, name: str, snapshot: Snapshot, gpu: Gpu) -> str | None:
        if name in IDENTITY:
            return _identity(snapshot, gpu)[name]
        if name in DETAILS:
            return str(gpu.details.get(name, ""))
        value = gpu.values.get("clocks_event_reasons.active" if name in REASONS else name)
        if value is None:
            return None
        if name in REASONS:
            return "Active" if int(value) & REASONS[name] else "Not Active"
        if name == "clocks_event_reasons.active":
            return f"0x{int(value):016X}"
        if name == "pstate":
            return f"P{value:.0f}"
        number = f"{value:.2f}" if UNITS[name] == "W" else f"{value:.0f}"
        return f"{number} {UNITS[name]}" if self._units and UNITS[name] else number


def _excuse(name: str, gpu: Gpu) -> str:
    unsupported = "N/A" if name == "temperature.memory" else "[N/A]"
    excuses = (text for start, text in _EXCUSES.items() if (gpu.error or "").startswith(start))
    return next(excuses, unsupported)


def _identity(snapshot: Snapshot, gpu: Gpu) -> dict[str, str | None]:
    time = None if snapshot.time is None else datetime.fromtimestamp(snapshot.time)
    return {
        "timestamp": f"{time:%Y/%m/%d %H:%M:%S.%f}"[:-3] if time else None,
        "driver_version": snapshot.driver_version,
        "count": str(len(snapshot.gpus)),
        "index": str(gpu.index) if gpu.indexed else None,
        "name": gpu.name,
        "uuid": gpu.uuid,
        "pci.bus_id": gpu.bus_id,
        "mig.mode.current": {True: "Enabled", False: "Disabled", None: None}[gpu.mig_enabled],
    }
