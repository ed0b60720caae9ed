"""The values in one reading of `nvidia-smi -q`. Its XML is the same tree under other names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from xml.etree.ElementTree import Element

from stoker._native.telemetry import parse_value
from stoker.monitor.fields import REASONS, details_in
from stoker.monitor.readings import Gpu, MigDevice, Process, Snapshot
from stoker.monitor.saved.faults import Fault, fault_in, gravest, is_excuse
from stoker.monitor.titles import program_in

_POWER = "gpu_power_readings|power_readings"
_LIMITS = f"{_POWER}/gpu_ceiling_power_limit|."  # a level down from driver 610 on
_LINK = "pci/pci_gpu_link_info|gpu_link_info"
_MEMORY = "fb_memory_usage|shared_fb_memory_usage"

# Where each value is. Each step of a path lists its spellings, in the XML and in the text.
_PATHS = {
    "utilization.gpu": "utilization/gpu_util|gpu",
    "utilization.memory": "utilization/memory_util|memory",
    "utilization.encoder": "utilization/encoder_util|encoder",
    "utilization.decoder": "utilization/decoder_util|decoder",
    "memory.total": f"{_MEMORY}/total",
    "memory.reserved": f"{_MEMORY}/reserved",
    "memory.used": f"{_MEMORY}/used",
    "memory.free": f"{_MEMORY}/free",
    "temperature.gpu": "temperature/gpu_temp|gpu_current_temp",
    "temperature.gpu.tlimit": "temperature/gpu_temp_tlimit|gpu_t_limit_temp",
    "temperature.memory": "temperature/memory_temp|memory_current_temp",
    "temperature.slowdown": "temperature/gpu_temp_slow_threshold|gpu_slowdown_temp",
    "temperature.shutdown": "temperature/gpu_temp_max_threshold|gpu_shutdown_temp",
    "fan.speed": "fan_speed",
    "power.draw": f"{_POWER}/power_draw|average_power_draw|instant_power_draw"
    "|instantaneous_power_draw",
    "power.limit": f"{_LIMITS}/power_limit|requested_power_limit",
    "enforced.power.limit": f"{_LIMITS}/enforced_power_limit|current_power_limit",
    "power.draw.average": f"{_POWER}/average_power_draw",
    "power.draw.instant": f"{_POWER}/instant_power_draw|instantaneous_power_draw",
    "power.default_limit": f"{_LIMITS}/default_power_limit",
    "power.min_limit": f"{_LIMITS}/min_power_limit",
    "power.max_limit": f"{_LIMITS}/max_power_limit",
    "pstate": "performance_state",
    "clocks.current.graphics": "clocks/graphics_clock|graphics",
    "clocks.current.sm": "clocks/sm_clock|sm",
    "clocks.current.memory": "clocks/mem_clock|memory",
    "clocks.current.video": "clocks/video_clock|video",
    "clocks.max.graphics": "max_clocks/graphics_clock|graphics",
    "clocks.max.sm": "max_clocks/sm_clock|sm",
    "clocks.max.memory": "max_clocks/mem_clock|memory",
    "pcie.link.gen.current": f"{_LINK}/pcie_gen|pcie_generation/current_link_gen|current",
    "pcie.link.gen.max": f"{_LINK}/pcie_gen|pcie_generation/max_link_gen|max",
    "pcie.link.width.current": f"{_LINK}/link_widths|link_width/current_link_width|current",
    "pcie.link.width.max": f"{_LINK}/link_widths|link_width/max_link_width|max",
    "pcie.tx": "pci/tx_util|tx_throughput",
    "pcie.rx": "pci/rx_util|rx_throughput",
}
_IN_KILOBYTES = {"pcie.tx", "pcie.rx"}
# From Ada on, thresholds are given only as values of the margin, `temperature.gpu.tlimit`.
_MARGINS = {
    "temperature.slowdown": "temperature/gpu_temp_slow_tlimit_threshold|gpu_slowdown_t_limit_temp",
    "temperature.shutdown": "temperature/gpu_temp_max_tlimit_threshold|gpu_shutdown_t_limit_temp",
}
_DETAILS = {
    "serial": "serial|serial_number",
    "vbios_version": "vbios_version",
    "compute_mode": "compute_mode",
    "persistence_mode": "persistence_mode",
    "gpu_recovery_action": "gpu_recovery_action",
}
_WITHOUT_FAULTS = {"processes", "accounted_processes", "supported_clocks"}


def snapshot_of(log: Element) -> Snapshot:
    time = None
    with suppress(
        ValueError, OverflowError
    ):  # it is written in the language of the machine that it came from
        time = datetime.strptime(_text(log, "timestamp") or "", "%a %b %d %H:%M:%S %Y").timestamp()
    return Snapshot(
        gpus=[_gpu(index, gpu) for index, gpu in enumerate(log.iterfind("gpu"))],
        time=time,
        driver_version=_version(log, "kmd_version|driver_version"),
        cuda_version=_version(log, "cuda_umd_version|cuda_version"),
    )


def attached_in(log: Element) -> int | None:
    count = _integer(log, "attached_gpus")
    return count and max(count, 0)


def _version(log: Element, path: str) -> str | None:
    """Without the notice in brackets that follows a deprecated field."""
    return (_text(log, path) or "").partition("[")[0].strip() or None


def _gpu(index: int, gpu: Element) -> Gpu:
    mig = _text(gpu, "mig_mode/current_mig|current")
    licence = _text(gpu, "vgpu_software_licensed_product|grid_licensed_product/license_status")
    fault = gravest(_faults(gpu))
    listed = gpu.find("processes")
    unlisted = listed is None or (listed.text or "").strip() not in ("", "None")
    return Gpu(
        index,
        indexed=False,
        name=_text(gpu, "product_name"),
        uuid=_text(gpu, "uuid|gpu_uuid"),
        bus_id=gpu.get("id"),
        minor=_integer(gpu, "minor_number"),
        error=str(fault) if fault else None,
        mig_enabled=None if mig is None else mig == "Enabled",
        licensed=None if licence is None else licence.startswith("Licensed"),
        values=_values(gpu),
        processes=None if unlisted else _processes(gpu),
        mig_devices=[
            MigDevice(
                position,
                gpu_instance=_integer(device, "gpu_instance_id"),
                compute_instance=_integer(device, "compute_instance_id"),
                values=_values(device),
            )
            for position, device in enumerate(gpu.iter("mig_device"))
        ],
        details=details_in({name: _text(gpu, path) or "" for name, path in _DETAILS.items()}),
    )


def _faults(gpu: Element) -> Iterator[Fault | None]:
    """In any field, named by its section and its own label."""
    for section in gpu:
        if section.tag in _WITHOUT_FAULTS:
            continue
        for element in section.iter():
            if element.text and (value := element.text.strip()):
                name = section.tag if element is section else f"{section.tag}.{element.tag}"
                yield fault_in(name, value)


def _values(device: Element) -> dict[str, float]:
    values = {}
    for name, path in _PATHS.items():
        if (value := _number(device, path)) is not None:
            values[name] = value / 1000 if name in _IN_KILOBYTES else value
    if {"temperature.gpu", "temperature.gpu.tlimit"} <= values.keys():
        limit = values["temperature.gpu"] + values["temperature.gpu.tlimit"]
        for name, path in _MARGINS.items():
            if (margin := _number(device, path)) is not None:
                values.setdefault(name, limit - margin)
    flags = {}
    for section in _find(device, "clocks_event_reasons|clocks_throttle_reasons"):
        for flag in section.iter():
            reason = re.sub(r"^clocks_\w+?_reason_|^(?=idle$)", "", flag.tag)
            name = f"clocks_event_reasons.{'gpu_idle' if reason == 'idle' else reason}"
            if name in REASONS and (active := _number(flag, ".")) is not None:
                flags[REASONS[name]] = active
    if flags:
        values["clocks_event_reasons.active"] = sum(bit * active for bit, active in flags.items())
    return values


def _processes(gpu: Element) -> list[Process]:
    return [
        Process(
            pid,
            compute=_text(process, "type") != "G",
            gpu_instance=_integer(process, "gpu_instance_id"),
            gpu_memory=_number(process, "used_memory|used_gpu_memory"),
            arguments=[program_in(name)] if name else [],
        )
        for process in gpu.iterfind("processes/process_info")
        if (pid := _integer(process, "pid|process_id")) is not None
        for name in [_text(process, "process_name|name")]
    ]


def _find(element: Element, path: str) -> list[Element]:
    found = [element]
    for step in path.split("/"):
        found = [
            child
            for parent in found
            for tag in step.split("|")
            for child in ([parent] if tag == "." else parent.findall(tag))
        ]
    return found


def _text(element: Element, path: str) -> str | None:
    texts = ((found.text or "").strip() for found in _find(element, path))
    return next((text for text in texts if text not in ("", "N/A") and not is_excuse(text)), None)


def _number(element: Element, path: str) -> float | None:
    text = _text(element, path) or ""
    return None if text.startswith("Not available") else parse_value(text)


def _integer(element: Element, path: str) -> int | None:
    number = _number(element, path)
    return None if number is None else int(number)
