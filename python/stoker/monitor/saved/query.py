"""Reads `nvidia-smi -q` and `nvidia-smi -q -x`, which hold the same tree under other names."""

import re
from contextlib import suppress
from datetime import datetime
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring

from stoker._native.telemetry import parse_value
from stoker.errors import InputError
from stoker.monitor.fields import REASONS
from stoker.monitor.history import Readings
from stoker.monitor.readings import Gpu, MigDevice, Process, Snapshot

_POWER = "gpu_power_readings|power_readings"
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
    "power.limit": f"{_POWER}/power_limit|requested_power_limit",
    "enforced.power.limit": f"{_POWER}/enforced_power_limit|current_power_limit",
    "pstate": "performance_state",
    "clocks.current.graphics": "clocks/graphics_clock|graphics",
    "clocks.current.sm": "clocks/sm_clock|sm",
    "clocks.current.memory": "clocks/mem_clock|memory",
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


def read_xml(text: str) -> Readings:
    """Cuts out each root element, so that the DTD that the file names is never loaded."""
    logs: list[Element] = []
    notes = []
    for part in text.split("<nvidia_smi_log")[1:]:
        body, end, _ = part.partition("</nvidia_smi_log>")
        if not end and logs:
            notes.append("the file is incomplete: its last reading is cut off, and was left out")
            continue
        try:
            logs.append(fromstring(f"<nvidia_smi_log{body}{end}"))
        except ParseError as error:
            raise InputError(
                f"the XML is {'damaged' if end else 'incomplete'} ({error}); "
                "save `nvidia-smi -q -x` again"
            ) from None
    return Readings.from_snapshots([_snapshot(log) for log in logs], notes)


def read_text(text: str) -> Readings:
    parts = re.split(r"^=+NVSMI LOG=+\s*$", text, flags=re.MULTILINE)
    logs = [log for log in map(_tree, parts) if log.find("gpu") is not None]
    if not logs:
        raise InputError("the output is incomplete: it ends before its first GPU")
    notes = []
    gpus = logs[-1].findall("gpu")
    # Processes come last. `-d` leaves out sections on purpose, and the product's name with them.
    if _text(gpus[-1], "product_name") and gpus[-1].find("processes") is None:
        attached = _text(logs[-1], "attached_gpus") or "?"
        notes.append(
            f"the file is incomplete: it is cut off inside GPU {len(gpus) - 1}, "
            f"with {attached} attached; save `nvidia-smi -q` again"
        )
    return Readings.from_snapshots([_snapshot(log) for log in logs], notes)


def _tree(text: str) -> Element:
    """Indented `Label : value` lines as elements, with their labels in snake case."""
    root = Element("log")
    open_elements = [(-1, root)]
    for line in text.expandtabs(4).splitlines():
        if not line.strip():
            continue
        indent = len(line) - len(line.lstrip())
        label, *value = re.split(r"\s:(?:\s|$)", line.strip(), maxsplit=1)
        while open_elements[-1][0] >= indent:
            open_elements.pop()
        parent = open_elements[-1][1]
        if bus_id := re.fullmatch(r"GPU ([\dA-Fa-f]+:[\dA-Fa-f:.]+)", label):
            element = SubElement(root, "gpu", id=bus_id[1])
        else:
            element = SubElement(parent, re.sub(r"\W+", "_", label.strip().lower()))
            element.text = value[0] if value else None
        open_elements.append((indent, element))
    for processes in root.iterfind("gpu/processes"):
        _group_processes(processes)
    return root


def _group_processes(processes: Element) -> None:
    """The text lists a process's instance ids before its PID, where the XML wraps them together."""
    lines, processes[:] = list(processes), []
    start = 0
    for at, line in enumerate(lines):
        if line.tag == "process_id":
            SubElement(processes, "process_info").extend([*lines[start : at + 1], *line])
            start = at + 1


def _snapshot(log: Element) -> Snapshot:
    time = None
    with suppress(ValueError):  # it is written in the language of the machine that it came from
        time = datetime.strptime(_text(log, "timestamp") or "", "%a %b %d %H:%M:%S %Y").timestamp()
    return Snapshot(
        gpus=[_gpu(index, gpu) for index, gpu in enumerate(log.iterfind("gpu"))],
        time=time,
        driver_version=_text(log, "driver_version"),
        cuda_version=_text(log, "cuda_version"),
    )


def _gpu(index: int, gpu: Element) -> Gpu:
    mig = _text(gpu, "mig_mode/current_mig|current")
    licence = _text(gpu, "vgpu_software_licensed_product|grid_licensed_product/license_status")
    lost = any("GPU is lost" in (element.text or "") for element in gpu.iter())
    listed = gpu.find("processes")
    unlisted = listed is None or (listed.text or "").strip() not in ("", "None")
    return Gpu(
        index,
        name=_text(gpu, "product_name"),
        uuid=_text(gpu, "uuid|gpu_uuid"),
        bus_id=gpu.get("id"),
        minor=_integer(gpu, "minor_number"),
        error="lost: it has fallen off the bus" if lost else None,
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
    )


def _values(device: Element) -> dict[str, float]:
    values = {}
    for name, path in _PATHS.items():
        if (value := _number(device, path)) is not None:
            values[name] = value / 1000 if name in _IN_KILOBYTES else value
    flags = {}
    for section in _find(device, "clocks_event_reasons|clocks_throttle_reasons"):
        for flag in section.iter():
            reason = re.sub(r"^clocks_\w+?_reason_|^(?=idle$)", "", flag.tag)
            name = f"clocks_event_reasons.{'gpu_idle' if reason == 'idle' else reason}"
            if name in REASONS and (active := parse_value(flag.text or "")) is not None:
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
            arguments=re.split(r" (?=-)", name) if name else [],
        )
        for process in gpu.iterfind("processes/process_info")
        if (pid := _integer(process, "pid|process_id")) is not None
        for name in [_text(process, "process_name|name")]
    ]


def _find(element: Element, path: str) -> list[Element]:
    found = [element]
    for step in path.split("/"):
        found = [
            child for parent in found for tag in step.split("|") for child in parent.findall(tag)
        ]
    return found


def _text(element: Element, path: str) -> str | None:
    texts = ((found.text or "").strip() for found in _find(element, path))
    return next((text for text in texts if text not in ("", "N/A", "Unknown Error")), None)


def _number(element: Element, path: str) -> float | None:
    text = _text(element, path) or ""
    return None if text.startswith("Not available") else parse_value(text)


def _integer(element: Element, path: str) -> int | None:
    number = _number(element, path)
    return None if number is None else int(number)
