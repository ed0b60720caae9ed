"""One moment's readings, whether taken live or read from a file.

Numbers are in `values`, under the names and in the units of `fields.UNITS`. What a device does not
report is missing from `values`, or None elsewhere: never zero.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from stoker.errors import InputError

DRIVER_PROBLEMS = {
    "absent": (
        "no NVIDIA driver is loaded",
        "Install one (on Ubuntu, `sudo ubuntu-drivers install`); start a container with "
        "`docker run --gpus all`. `stoker gpus --from FILE` reads another machine's "
        "`nvidia-smi -q -x`.",
    ),
    "mismatch": (
        "the NVIDIA driver's kernel module and its library are of different versions",
        "This follows a driver upgrade: `sudo reboot`.",
    ),
    "denied": (
        "the NVIDIA driver refuses this process access to the GPUs",
        "Check `ls -l /dev/nvidia*`; restart a container with `docker run --gpus all`.",
    ),
    "hung": (
        "the NVIDIA driver is not responding",
        "Look for Xid errors in `sudo dmesg`, then reboot.",
    ),
    "failed": (
        "the NVIDIA driver failed to start",
        "Look for NVRM lines in `sudo dmesg`.",
    ),
}
"""The cause and the remedy for each state of the driver other than "ready"."""


@dataclass
class Process:
    pid: int
    compute: bool = True
    """False if it only draws."""
    gpu_instance: int | None = None
    gpu_memory: float | None = None
    username: str | None = None
    arguments: list[str] = field(default_factory=list)
    """Empty for a process outside this container."""
    cpu_percent: float | None = None
    resident_bytes: int | None = None

    @property
    def command(self) -> str | None:
        return self.arguments[0].rpartition("/")[2] if self.arguments else None


@dataclass
class MigDevice:
    index: int
    gpu_instance: int | None = None
    compute_instance: int | None = None
    uuid: str | None = None
    profile: str | None = None
    values: dict[str, float] = field(default_factory=dict)


@dataclass
class NvLink:
    index: int
    active: bool
    speed: float | None = None
    tx: float | None = None
    rx: float | None = None
    errors: float | None = None


@dataclass
class Peer:
    index: int
    path: str | None = None
    access: bool | None = None


@dataclass
class Gpu:
    index: int
    name: str | None = None
    uuid: str | None = None
    bus_id: str | None = None
    minor: int | None = None
    error: str | None = None
    mig_enabled: bool | None = None
    licensed: bool | None = None
    values: dict[str, float] = field(default_factory=dict)
    processes: list[Process] | None = None
    mig_devices: list[MigDevice] = field(default_factory=list)
    nvlinks: list[NvLink] = field(default_factory=list)
    peers: list[Peer] = field(default_factory=list)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        gpu = cls(**data)
        if data["processes"] is not None:
            gpu.processes = [Process(**process) for process in data["processes"]]
        gpu.mig_devices = [MigDevice(**device) for device in data["mig_devices"]]
        gpu.nvlinks = [NvLink(**link) for link in data["nvlinks"]]
        gpu.peers = [Peer(**peer) for peer in data["peers"]]
        return gpu

    @property
    def instances(self) -> dict[int, MigDevice]:
        """One MIG device of each GPU instance, since those of one instance share its memory."""
        found: dict[int, MigDevice] = {}
        for device in self.mig_devices:
            instance = device.index if device.gpu_instance is None else device.gpu_instance
            found.setdefault(instance, device)
        return found


@dataclass
class Host:
    values: dict[str, float] = field(default_factory=dict)
    core_percent: list[float] = field(default_factory=list)
    job: list[Process] = field(default_factory=list)


@dataclass
class Snapshot:
    gpus: list[Gpu] = field(default_factory=list)
    time: float | None = None
    hostname: str | None = None
    driver_state: str = "ready"
    driver_version: str | None = None
    cuda_version: str | None = None
    host: Host | None = None

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        snapshot = cls(**data)
        snapshot.gpus = [Gpu.from_dict(gpu) for gpu in data["gpus"]]
        if host := data["host"]:
            job = [Process(**process) for process in host["job"]]
            snapshot.host = Host(host["values"], host["core_percent"], job)
        return snapshot

    def to_dict(self) -> dict[str, Any]:
        """For files that get passed around, so without arguments, which can hold secrets."""
        data = asdict(self)
        processes = [process for gpu in data["gpus"] for process in gpu["processes"] or []]
        for process in processes + (data["host"]["job"] if self.host else []):
            del process["arguments"][1:]
        return data

    def devices(self) -> dict[str, dict[str, float]]:
        """The values of each GPU ("3"), GPU instance ("3:1") and the host ("host")."""
        devices = {}
        for gpu in self.gpus:
            devices[str(gpu.index)] = gpu.values
            devices |= {f"{gpu.index}:{id_}": mig.values for id_, mig in gpu.instances.items()}
        return devices | ({"host": self.host.values} if self.host else {})

    def why_no_gpus(self) -> str | None:
        if self.driver_state != "ready":
            return ". ".join(DRIVER_PROBLEMS[self.driver_state])
        if not self.gpus:
            return "the NVIDIA driver finds no GPU. Start a container with `docker run --gpus all`."
        return None

    def require_gpus(self) -> Self:
        if reason := self.why_no_gpus():
            raise InputError(reason)
        return self

    def select(self, ids: str | None) -> Self:
        """Only the GPUs in a comma-separated list of indices, UUIDs or PCI bus ids."""
        if ids is None:
            return self
        by_id = {
            str(name).lower(): gpu
            for gpu in self.gpus
            for name in (gpu.index, gpu.uuid, gpu.bus_id)
            if name is not None
        }
        wanted = [name.strip() for name in ids.split(",")]
        if unknown := [name for name in wanted if name.lower() not in by_id]:
            known = ", ".join(str(gpu.index) for gpu in self.gpus)
            raise InputError(f"there is no GPU {unknown[0]!r}; the indices are {known}")
        chosen = {by_id[name.lower()].index: by_id[name.lower()] for name in wanted}
        return replace(self, gpus=list(chosen.values()))
