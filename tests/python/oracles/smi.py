"""Writes small outputs of `nvidia-smi -q`, as text and as XML, from the text's own labels."""

import re
from xml.sax.saxutils import escape

_TAGS = {
    "Utilization/GPU": "gpu_util",
    "Clocks/SM": "sm_clock",
    "Max Clocks/SM": "sm_clock",
    "Remapped Rows/Pending": "remapped_row_pending",
    "Remapped Rows/Remapping Failure Occurred": "remapped_row_failure",
    "Clocks Event Reasons/SW Power Cap": "clocks_event_reason_sw_power_cap",
}
HEALTHY = {
    "Product Name": "NVIDIA H100",
    "Fan Speed": "N/A",
    "GPU Recovery Action": "None",
    "FB Memory Usage": {"Total": "81559 MiB", "Used": "20000 MiB"},
    "Utilization": {"GPU": "100 %"},
    "Clocks": {"SM": "1980 MHz"},
    "Max Clocks": {"SM": "1980 MHz"},
}


def bus_id(index):
    return f"{index >> 7:08X}:{0x10 + index % 128:02X}:00.0"


def gpus(count, **changes):
    """By index. `changes` are by `gpu3` and so on; None leaves the GPU out."""
    changed = {index: changes.get(f"gpu{index}", {}) for index in range(count)}
    return {index: HEALTHY | fields for index, fields in changed.items() if fields is not None}


def text(listed, attached=None, top=None, process=None):
    lines = ["", "==============NVSMI LOG==============", ""]
    lines += _lines(_top(listed, attached, top), 0)
    for index, fields in listed.items():
        lines += [f"GPU {bus_id(index)}", *_lines(fields, 4)]
        if process is None:
            lines += _lines({"Processes": "None"}, 4)
        else:
            lines += ["    Processes", *_lines({"Process ID": "7"}, 8)]
            lines += _lines({"Type": "C", "Name": process, "Used GPU Memory": "19000 MiB"}, 12)
        lines.append("")
    return "\n".join(lines) + "\n"


def xml(listed, attached=None, top=None, process=None):
    """`process` goes in as it is, escaped or not."""
    lines = ['<?xml version="1.0" ?>', "<nvidia_smi_log>", _elements(_top(listed, attached, top))]
    running = (
        f"<process_info><pid>7</pid><type>C</type><process_name>{process}</process_name>"
        "<used_memory>19000 MiB</used_memory></process_info>"
    ) * (process is not None)
    for index, fields in listed.items():
        lines.append(f'<gpu id="{bus_id(index)}">{_elements(fields)}')
        lines.append(f"<processes>{running}</processes></gpu>")
    return "\n".join([*lines, "</nvidia_smi_log>\n"])


def _top(listed, attached, top):
    usual = {"Timestamp": "Tue Jul 14 08:12:53 2026", "Driver Version": "590.48.01"}
    return usual | (top or {}) | {"Attached GPUs": str(attached or len(listed))}


def _lines(fields, indent):
    for label, value in fields.items():
        if isinstance(value, dict):
            yield " " * indent + label
            yield from _lines(value, indent + 4)
        else:
            yield f"{' ' * indent + label:54} : {value}"


def _elements(fields, section=""):
    parts = []
    for label, value in fields.items():
        tag = _TAGS.get(f"{section}/{label}", re.sub(r"\W+", "_", label.lower()))
        inner = _elements(value, label) if isinstance(value, dict) else escape(value)
        parts.append(f"<{tag}>{inner}</{tag}>")
    return "\n".join(parts)
