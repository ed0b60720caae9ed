"""Metrics under dcgm-exporter's names and labels, so that its Grafana dashboards work."""

from collections.abc import Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from stoker.monitor.live import Sampler
from stoker.monitor.readings import Gpu, Snapshot
from stoker.monitor.text import printable

# Each metric's field, the factor to its unit, and its help.
_DEVICE_METRICS = {
    "DCGM_FI_DEV_GPU_UTIL": ("utilization.gpu", 1, "Share of time with a kernel running (%)."),
    "DCGM_FI_DEV_MEM_COPY_UTIL": ("utilization.memory", 1, "Share of time with memory in use (%)."),
    "DCGM_FI_DEV_ENC_UTIL": ("utilization.encoder", 1, "Encoder utilisation (%)."),
    "DCGM_FI_DEV_DEC_UTIL": ("utilization.decoder", 1, "Decoder utilisation (%)."),
    "DCGM_FI_DEV_FB_TOTAL": ("memory.total", 1, "GPU memory in all (MiB)."),
    "DCGM_FI_DEV_FB_USED": ("memory.used", 1, "GPU memory used (MiB)."),
    "DCGM_FI_DEV_FB_FREE": ("memory.free", 1, "GPU memory free (MiB)."),
    "DCGM_FI_DEV_FB_RESERVED": ("memory.reserved", 1, "GPU memory kept by the driver (MiB)."),
    "DCGM_FI_DEV_GPU_TEMP": ("temperature.gpu", 1, "GPU temperature (C)."),
    "DCGM_FI_DEV_MEMORY_TEMP": ("temperature.memory", 1, "Memory temperature (C)."),
    "DCGM_FI_DEV_SLOWDOWN_TEMP": ("temperature.slowdown", 1, "Temperature that slows it (C)."),
    "DCGM_FI_DEV_FAN_SPEED": ("fan.speed", 1, "Fan speed (%)."),
    "DCGM_FI_DEV_POWER_USAGE": ("power.draw", 1, "Power drawn (W)."),
    "DCGM_FI_DEV_POWER_USAGE_INSTANT": ("power.draw.instant", 1, "Power drawn just now (W)."),
    "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": ("energy.consumed", 1, "Since the driver loaded (mJ)."),
    "DCGM_FI_DEV_ENFORCED_POWER_LIMIT": ("enforced.power.limit", 1, "Power limit in force (W)."),
    "DCGM_FI_DEV_PSTATE": ("pstate", 1, "Performance state; 0 is the fastest."),
    "DCGM_FI_DEV_SM_CLOCK": ("clocks.current.sm", 1, "SM clock (MHz)."),
    "DCGM_FI_DEV_MEM_CLOCK": ("clocks.current.memory", 1, "Memory clock (MHz)."),
    "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": ("clocks_event_reasons.active", 1, "Why clocks are low."),
    "DCGM_FI_DEV_PCIE_LINK_GEN": ("pcie.link.gen.current", 1, "PCIe generation."),
    "DCGM_FI_DEV_PCIE_LINK_WIDTH": ("pcie.link.width.current", 1, "PCIe lanes."),
    "DCGM_FI_DEV_PCIE_REPLAY_COUNTER": ("pcie.replays", 1, "PCIe retries."),
    "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL": ("nvlink.traffic", 1, "Both ways over NVLink (MB/s)."),
    "DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS": ("remapped_rows.correctable", 1, "Memory rows."),
    "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS": ("remapped_rows.uncorrectable", 1, "Memory rows."),
    "DCGM_FI_DEV_ROW_REMAP_FAILURE": ("remap_failed", 1, "1 if a bad row could not be remapped."),
    "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL": ("ecc.errors.corrected.volatile.total", 1, "ECC errors."),
    "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": ("ecc.errors.uncorrected.volatile.total", 1, "ECC errors."),
    "DCGM_FI_DEV_VGPU_LICENSE_STATUS": ("licensed", 1, "1 if the vGPU is licensed."),
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": ("activity.graphics", 0.01, "Share of time at work (0 to 1)."),
    "DCGM_FI_PROF_SM_ACTIVE": ("activity.sm", 0.01, "Share of SMs at work (0 to 1)."),
    "DCGM_FI_PROF_SM_OCCUPANCY": ("activity.occupancy", 0.01, "Share of warp slots (0 to 1)."),
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": ("activity.tensor", 0.01, "Tensor core use (0 to 1)."),
    "DCGM_FI_PROF_DRAM_ACTIVE": ("activity.dram", 0.01, "Share of memory bandwidth (0 to 1)."),
    "DCGM_FI_PROF_PCIE_TX_BYTES": ("pcie.tx", 1e6, "Sent over PCIe (bytes per second)."),
    "DCGM_FI_PROF_PCIE_RX_BYTES": ("pcie.rx", 1e6, "Received over PCIe (bytes per second)."),
    "DCGM_FI_PROF_NVLINK_TX_BYTES": ("nvlink.tx", 1e6, "Sent over NVLink (bytes per second)."),
    "DCGM_FI_PROF_NVLINK_RX_BYTES": ("nvlink.rx", 1e6, "Received over NVLink (bytes per second)."),
    "stoker_gpu_up": ("up", 1, "0 if the GPU is lost, failing, silent or in need of a reset."),
}
_HOST_METRICS = {
    "stoker_host_cpu_busy_ratio": ("cpu.utilization", 0.01, "Mean use of the allowed cores."),
    "stoker_host_cpu_iowait_ratio": ("cpu.iowait", 0.01, "Share of time waiting for disks."),
    "stoker_host_cpu_quota_cores": ("cpu.quota", 1, "The cgroup's CPU quota."),
    "stoker_host_cpu_throttled_ratio": ("cpu.throttled", 0.01, "Periods that ran out of quota."),
    "stoker_host_memory_used_bytes": ("ram.used", 2**20, "RAM in use."),
    "stoker_host_swap_used_bytes": ("swap.used", 2**20, "Swap in use."),
}

_Row = tuple[dict[str, str], dict[str, float]]
"""Labels and values."""


class GpuCollector(Collector):
    """Answers each scrape from the sampler's latest snapshot, so a scrape never waits for a GPU."""

    def __init__(self, sampler: Sampler, ids: str | None) -> None:
        self._sampler = sampler
        self._ids = ids

    def collect(self) -> Iterator[Metric]:
        if (snapshot := self._sampler.latest()) is None:
            return
        gpus = snapshot.select(self._ids).gpus
        yield from _gauges(_DEVICE_METRICS, [row for gpu in gpus for row in _rows(snapshot, gpu)])
        if snapshot.host:
            yield from _gauges(_HOST_METRICS, [(_host_labels(snapshot), snapshot.host.values)])
        yield from _gauges(
            {"stoker_gpu_process_memory_bytes": ("memory", 2**20, "GPU memory of a process.")},
            [row for gpu in gpus for row in _process_rows(snapshot, gpu)],
        )


def _gauges(metrics: dict[str, tuple[str, float, str]], rows: list[_Row]) -> Iterator[Metric]:
    for name, (field, factor, help_) in metrics.items():
        metric = Metric(name, help_, "gauge")
        for labels, values in rows:
            if field in values:
                metric.add_sample(name, labels, round(values[field] * factor, 6))
        if metric.samples:
            yield metric


def _host_labels(snapshot: Snapshot) -> dict[str, str]:
    """dcgm-exporter has spelled the label both ways, and dashboards use either."""
    return dict.fromkeys(("Hostname", "hostname"), snapshot.hostname or "")


def _labels(snapshot: Snapshot, gpu: Gpu) -> dict[str, str]:
    return {
        "gpu": str(gpu.index),
        "UUID": gpu.uuid or "",
        "pci_bus_id": gpu.bus_id or "",
        "device": f"nvidia{gpu.index if gpu.minor is None else gpu.minor}",
        "modelName": printable(gpu.name or ""),
        "DCGM_FI_DRIVER_VERSION": snapshot.driver_version or "",
    } | _host_labels(snapshot)


def _values(gpu: Gpu) -> dict[str, float]:
    values = gpu.values | {"up": float(gpu.error is None)}
    values |= {name: count for name, count in gpu.details.items() if isinstance(count, int)}
    if gpu.licensed is not None:
        values["licensed"] = float(gpu.licensed)
    if "remapped_rows.failure" in gpu.details:
        values["remap_failed"] = float(gpu.details["remapped_rows.failure"] == "Yes")
    if {"nvlink.tx", "nvlink.rx"} <= values.keys():
        values["nvlink.traffic"] = values["nvlink.tx"] + values["nvlink.rx"]
    if "utilization.gpu" in values:  # the same share of time, which GPUs before Hopper give too
        values.setdefault("activity.graphics", values["utilization.gpu"])
    return values


def _rows(snapshot: Snapshot, gpu: Gpu) -> Iterator[_Row]:
    labels = _labels(snapshot, gpu)
    values = _values(gpu)
    if gpu.instances:  # they report the memory, which a sum must not count twice
        values = {name: value for name, value in values.items() if not name.startswith("memory.")}
    yield labels, values
    for instance, mig in gpu.instances.items():
        yield labels | {"GPU_I_PROFILE": mig.profile or "", "GPU_I_ID": str(instance)}, mig.values


def _process_rows(snapshot: Snapshot, gpu: Gpu) -> Iterator[_Row]:
    rows: dict[int, _Row] = {}  # a PID can be listed twice, and a series may not be
    for process in gpu.processes or []:
        if process.gpu_memory is not None:
            owner = {
                "pid": str(process.pid),
                "user": printable(process.username or ""),
                "command": printable(process.command or ""),
            }
            row = rows.setdefault(process.pid, (_labels(snapshot, gpu) | owner, {"memory": 0}))
            row[1]["memory"] += process.gpu_memory
    yield from rows.values()
