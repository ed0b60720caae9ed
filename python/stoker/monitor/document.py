"""The JSON document of `stoker gpus --json`: gpustat's keys, and more beside them."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from stoker.monitor.fields import DETAILS, UNITS, is_host_metric
from stoker.monitor.readings import Gpu, Host, MigDevice, Process, Snapshot

_GPU_METRICS = [name for name in UNITS if not is_host_metric(name)]
_HOST_METRICS = [name for name in UNITS if is_host_metric(name) and not name.startswith("job.")]
_MIG_METRICS = [name for name in UNITS if name.startswith(("memory.", "activity."))]
_GPUSTAT_NAMES = {
    "utilization.encoder": "utilization.enc",
    "utilization.decoder": "utilization.dec",
}


def document_of(snapshot: Snapshot) -> dict[str, Any]:
    time, host = snapshot.time, snapshot.host
    return {
        "hostname": snapshot.hostname,
        "driver_version": snapshot.driver_version,
        "cuda_version": snapshot.cuda_version,
        "query_time": None if time is None else datetime.fromtimestamp(time).isoformat(),
        "gpus": [_gpu(gpu) for gpu in snapshot.gpus],
        "host": host and _host(host),
    }


def _host(host: Host) -> dict[str, Any]:
    per_core = [round(percent, 1) for percent in host.core_percent]
    return _numbers(host.values, _HOST_METRICS) | {"cpu.per_core": per_core or None}


def _gpu(gpu: Gpu) -> dict[str, Any]:
    return {
        "index": gpu.index if gpu.indexed else None,
        "name": gpu.name,
        "uuid": gpu.uuid,
        "pci.bus_id": gpu.bus_id,
        "error": gpu.error,
        **_numbers(gpu.values, _GPU_METRICS),
        **{name: gpu.details.get(name) for name in DETAILS},
        "vgpu.licensed": gpu.licensed,
        "mig.enabled": gpu.mig_enabled,
        "mig.devices": [_mig_device(device) for device in gpu.mig_devices],
        "nvlinks": [asdict(link) for link in gpu.nvlinks],
        "peers": [asdict(peer) for peer in gpu.peers],
        "processes": None if gpu.processes is None else [_process(p) for p in gpu.processes],
    }


def _mig_device(device: MigDevice) -> dict[str, Any]:
    identity = {key: value for key, value in asdict(device).items() if key != "values"}
    return identity | _numbers(device.values, _MIG_METRICS)


def _process(process: Process) -> dict[str, Any]:
    return {
        "username": process.username,
        "command": process.command,
        "full_command": process.arguments or None,
        "gpu_memory_usage": _tidy(process.gpu_memory),
        "cpu_percent": process.cpu_percent and round(process.cpu_percent, 1),
        "cpu_memory_usage": process.resident_bytes,
        "pid": process.pid,
        "gpu_instance": process.gpu_instance,
    }


def _numbers(values: dict[str, float], names: list[str]) -> dict[str, Any]:
    numbers = {}
    for name in names:
        value = values.get(name)
        if value is not None and name.startswith("utilization."):
            value = round(value)  # scripts written for gpustat expect integers
        numbers[_GPUSTAT_NAMES.get(name, name)] = _tidy(value)
    return numbers


def _tidy(value: float | None) -> float | None:
    return int(value) if value is not None and value == int(value) else value
