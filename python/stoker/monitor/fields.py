"""nvidia-smi's names for things."""

import re
from collections.abc import Mapping

from stoker._native.telemetry import UNITS

__all__ = [
    "DETAILS",
    "IDENTITY",
    "REASONS",
    "SLOWDOWNS",
    "UNITS",
    "canonical",
    "details_in",
    "is_host_metric",
    "slowdowns",
]

IDENTITY = (
    "timestamp",
    "driver_version",
    "count",
    "index",
    "name",
    "uuid",
    "pci.bus_id",
    "mig.mode.current",
)
"""The fields that say which GPU a reading is of, and when."""

_COUNTS = (
    "ecc.errors.corrected.volatile.total",
    "ecc.errors.corrected.aggregate.total",
    "ecc.errors.uncorrected.volatile.total",
    "ecc.errors.uncorrected.aggregate.total",
    "remapped_rows.correctable",
    "remapped_rows.uncorrectable",
    "pcie.replays",
    "energy.consumed",  # mJ
)
DETAILS = (
    "serial",
    "compute_cap",
    "vbios_version",
    "pci.domain",
    "pci.bus",
    "pci.device",
    "pci.device_id",
    "pci.sub_device_id",
    "compute_mode",
    "persistence_mode",
    "display_active",
    "ecc.mode.current",
    "ecc.mode.pending",
    "mig.mode.pending",
    "gpu_recovery_action",
    "remapped_rows.pending",
    "remapped_rows.failure",
    *_COUNTS,
)
"""Settings and lifetime counts, of which no history is kept."""

REASONS = {
    "clocks_event_reasons.gpu_idle": 0x1,
    "clocks_event_reasons.applications_clocks_setting": 0x2,
    "clocks_event_reasons.sw_power_cap": 0x4,
    "clocks_event_reasons.hw_slowdown": 0x8,
    "clocks_event_reasons.sync_boost": 0x10,
    "clocks_event_reasons.sw_thermal_slowdown": 0x20,
    "clocks_event_reasons.hw_thermal_slowdown": 0x40,
    "clocks_event_reasons.hw_power_brake_slowdown": 0x80,
}
"""The bits of `clocks_event_reasons.active`."""

SLOWDOWNS = {
    0x80: "power brake",
    0x40: "overheating",
    0x20: "thermal limit",
    0x8: "hardware slowdown",
}
"""The reasons that mean trouble. Idling and the power cap appear on healthy GPUs."""

_ALIASES = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_serial": "serial",
    "kmd_version": "driver_version",
    "gpu_bus_id": "pci.bus_id",
    "clocks.gr": "clocks.current.graphics",
    "clocks.sm": "clocks.current.sm",
    "clocks.mem": "clocks.current.memory",
    "clocks.video": "clocks.current.video",
    "clocks.max.gr": "clocks.max.graphics",
    "clocks.max.mem": "clocks.max.memory",
    "pcie.link.gen.gpucurrent": "pcie.link.gen.current",
}


def canonical(name: str) -> str:
    """A field's current name, from an alias, an old name or a header like `memory.used [MiB]`."""
    name = name.partition("[")[0].strip().lower()
    name = name.replace("clocks_throttle_reasons", "clocks_event_reasons")
    return _ALIASES.get(name, name)


def details_in(row: Mapping[str, str]) -> dict[str, str | int]:
    """The `DETAILS` that a row of `--query-gpu`'s cells, by canonical name, knows."""
    return {
        name: int(cell) if name in _COUNTS and re.fullmatch(r"\d{1,20}", cell) else cell
        for name in DETAILS
        if (cell := row.get(name)) and not cell.startswith(("[", "N/A"))
    }


def is_host_metric(name: str) -> bool:
    return name.startswith(("cpu.", "ram.", "swap.", "job."))


def slowdowns(reasons: float) -> list[str]:
    return [label for bit, label in SLOWDOWNS.items() if int(reasons) & bit]
