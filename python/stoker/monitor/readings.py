"""One moment's readings, whether taken live or read from a file.

Numbers are in `values`, under the names and in the units of `fields.UNITS`. What a device does not
report is missing from `values`, or None elsewhere: never zero.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from stoker.monitor.schema import build
from stoker.monitor.titles import program_in
from stoker.runtime.errors import InputError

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
        "A container loses its GPUs when the host reloads systemd: restart it (`docker restart "
        "NAME`). On a host, look for NVRM lines in `sudo dmesg`, then reboot.",
    ),
}
"""The cause and the remedy for each state of the driver other than "ready"."""

EARLIER = "earlier in these readings, "
"""Starts the `error` of a GPU that has since recovered."""

_LAST_TIME = 1e11  # seconds since the epoch; the year 5138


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
    def program(self) -> str | None:
        """All that may be shown of `arguments` unasked."""
        return program_in(self.arguments[0]) if self.arguments else None

    @property
    def command(self) -> str | None:
        program = self.program
        return program and program.rpartition("/")[2]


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
    """Why it is unfit for work. It may still give some values."""
    mig_enabled: bool | None = None
    licensed: bool | None = None
    values: dict[str, float] = field(default_factory=dict)
    processes: list[Process] | None = None
    mig_devices: list[MigDevice] = field(default_factory=list)
    nvlinks: list[NvLink] = field(default_factory=list)
    peers: list[Peer] = field(default_factory=list)
    details: dict[str, str | int] = field(default_factory=dict)
    """By the names of `fields.DETAILS`."""
    indexed: bool = True
    """False where a file lists only some of a machine's GPUs: `index` is then its place there."""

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
    def label(self) -> str:
        """What `nvidia-smi -i` knows it by."""
        return str(self.index) if self.indexed else self.bus_id or self.uuid or "?"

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
        """From the native sampler, unchecked. `from_json` is for files."""
        snapshot = cls(**data)
        snapshot.gpus = [Gpu.from_dict(gpu) for gpu in data["gpus"]]
        if host := data["host"]:
            job = [Process(**process) for process in host["job"]]
            snapshot.host = Host(host["values"], host["core_percent"], job)
        return snapshot

    @classmethod
    def from_json(cls, data: object) -> Self:
        """The inverse of `to_dict`. Raises InputError at anything that it would not write."""
        snapshot: Self = build(cls, data, "snapshot")
        if snapshot.driver_state not in ("ready", *DRIVER_PROBLEMS):
            raise InputError(f"{snapshot.driver_state!r:.40} is not a state of the driver")
        if not 0 <= (snapshot.time or 0) <= _LAST_TIME:
            raise InputError(f"{snapshot.time} is not a time in seconds since 1970")
        return snapshot

    def to_dict(self) -> dict[str, Any]:
        """For files that get passed around, so without arguments, or details such as serials."""
        data = asdict(self.without_arguments())
        for gpu in data["gpus"]:
            del gpu["details"]
            if gpu["indexed"]:
                del gpu["indexed"]
        return data

    def without_arguments(self) -> Self:
        """With each process's command line cut to its program, as the rest can hold secrets."""

        def cut(processes: list[Process]) -> list[Process]:
            return [replace(p, arguments=list(map(program_in, p.arguments[:1]))) for p in processes]

        gpus = [replace(gpu, processes=gpu.processes and cut(gpu.processes)) for gpu in self.gpus]
        host = self.host and replace(self.host, job=cut(self.host.job))
        return replace(self, gpus=gpus, host=host)

    def with_earlier_errors(self, errors: Mapping[int, str]) -> Self:
        """To stand for a span of time, in which the GPUs of these indices had these errors."""
        gpus = [
            replace(gpu, error=EARLIER + errors[gpu.index].removeprefix(EARLIER))
            if gpu.index in errors and not gpu.error
            else gpu
            for gpu in self.gpus
        ]
        return replace(self, gpus=gpus)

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
            return (
                "the NVIDIA driver finds no GPU. Start a container with `docker run --gpus all`. "
                "On a host, `sudo dmesg | grep NVRM` tells why a GPU did not start; then reboot."
            )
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
            for name in (gpu.label, gpu.uuid, gpu.bus_id)
            if name is not None
        }
        wanted = [name.strip() for name in ids.split(",")]
        if unknown := [name for name in wanted if name.lower() not in by_id]:
            known = ", ".join(gpu.label for gpu in self.gpus)
            raise InputError(f"there is no GPU {unknown[0]!r}; the indices are {known}")
        chosen = {by_id[name.lower()].index: by_id[name.lower()] for name in wanted}
        return replace(self, gpus=list(chosen.values()))
