"""nvidia-smi's names for things."""

from stoker._native.telemetry import UNITS

__all__ = ["IDENTITY", "REASONS", "SLOWDOWNS", "UNITS", "canonical", "is_host_metric", "slowdowns"]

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
"""The fields that are not numbers in `UNITS`."""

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
    "gpu_bus_id": "pci.bus_id",
    "clocks.gr": "clocks.current.graphics",
    "clocks.sm": "clocks.current.sm",
    "clocks.mem": "clocks.current.memory",
    "clocks.max.gr": "clocks.max.graphics",
    "clocks.max.mem": "clocks.max.memory",
    "pcie.link.gen.gpucurrent": "pcie.link.gen.current",
    "power.draw.average": "power.draw",
}


def canonical(name: str) -> str:
    """A field's current name, from an alias, an old name or a header like `memory.used [MiB]`."""
    name = name.partition("[")[0].strip().lower()
    name = name.replace("clocks_throttle_reasons", "clocks_event_reasons")
    return _ALIASES.get(name, name)


def is_host_metric(name: str) -> bool:
    return name.startswith(("cpu.", "ram.", "swap.", "job."))


def slowdowns(reasons: float) -> list[str]:
    return [label for bit, label in SLOWDOWNS.items() if int(reasons) & bit]
