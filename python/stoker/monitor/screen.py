"""The screen of `stoker gpus`. It writes its own colour codes, as Rich takes too long to import."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from statistics import fmean
from unicodedata import east_asian_width

from stoker.monitor.fields import slowdowns
from stoker.monitor.readings import Gpu, Host, MigDevice, Process, Snapshot
from stoker.monitor.text import figure, printable

_PLAIN, _BOLD, _DIM, _RED, _GREEN, _YELLOW, _CYAN = "", "1", "2", "1;31", "32", "33", "36"
_BARS = "▁▂▃▄▅▆▇█"
_LONGEST_NAME = 22
_LONGEST_SPARKLINE = 60
_BUSY_PERCENT = 50
_FULL_SHARE = 0.9
_HOT_MARGIN_DEGREES = 5

Line = list[tuple[str, str]]
"""Pieces of text, each with its style."""


class Screen:
    """Draws snapshots, and remembers their utilisation for the sparklines."""

    def __init__(self, *, colour: bool, sparklines: bool = False) -> None:
        self._colour = colour
        self._sparklines = sparklines
        self._past: dict[str, deque[float | None]] = defaultdict(
            lambda: deque(maxlen=_LONGEST_SPARKLINE)
        )

    def draw(self, snapshot: Snapshot, width: int) -> list[str]:
        lines = [_title(snapshot)]
        name_width = min(_LONGEST_NAME, max((len(_name(gpu)) for gpu in snapshot.gpus), default=0))
        for gpu in snapshot.gpus:
            lines += self._gpu(gpu, name_width, width)
        if len(snapshot.gpus) > 1:
            lines.append(_average(snapshot.gpus))
        if snapshot.host:
            lines.append(_host(snapshot.host))
        return [self._paint(line, width) for line in lines]

    def _gpu(self, gpu: Gpu, name_width: int, width: int) -> Iterator[Line]:
        values = gpu.values
        line = [(f"[{gpu.label}] ", _CYAN), (f"{_name(gpu):{name_width}.{name_width}}", _BOLD)]
        if gpu.error and not values:
            yield [*line, (f" {gpu.error}", _RED)]
            return
        busy = values.get("utilization.gpu")
        limit = values.get("enforced.power.limit", values.get("power.limit"))
        line += [
            (f" {figure(values.get('temperature.gpu'), '°C'):>5}", _heat(values)),
            (f" {'MIG' if gpu.mig_enabled else figure(busy, '%'):>4}", _load(busy)),
            _memory(values),
            (f" {_ratio(values.get('power.draw'), limit, 'W'):>10}", _PLAIN),
        ]
        if self._sparklines and not gpu.mig_enabled:
            line.append(self._sparkline(str(gpu.index), busy, width - _length(line)))
        elif "pstate" in values:
            clock = figure(values.get("clocks.current.sm"), " MHz")
            line.append((f"  P{values['pstate']:<2.0f}{clock:>9}", _DIM))
        yield line
        for warning in _warnings(gpu):
            yield [(f"    ! {warning}", _RED)]
        for device in gpu.mig_devices:
            line = _mig_device(device)
            if self._sparklines and (active := device.values.get("activity.sm")) is not None:
                key = f"{gpu.index}:{device.index}"
                line.append(self._sparkline(key, active, width - _length(line)))
            yield line
        yield from map(_process, gpu.processes or [])

    def _sparkline(self, key: str, percent: float | None, room: int) -> tuple[str, str]:
        past = self._past[key]
        past.append(percent)
        bars = "".join(" " if p is None else _BARS[min(7, int(p * 8 / 100))] for p in past)
        return f" {bars[max(0, len(bars) - room + 1) :]}", _GREEN

    def _paint(self, line: Line, width: int) -> str:
        painted = ""
        for text, style in line:
            text = printable(text)[: width + 1]
            if _cells(text) > width:
                while text and _cells(text) >= width:
                    text = text[:-1]
                text += "…" if width > 0 else ""
            width -= _cells(text)
            painted += f"\x1b[{style}m{text}\x1b[0m" if self._colour and style else text
        return painted


def _cells(text: str) -> int:
    return sum(2 if east_asian_width(char) in "WF" else 1 for char in text)


def _length(line: Line) -> int:
    return sum(_cells(printable(text)) for text, _ in line)


def _name(gpu: Gpu) -> str:
    return printable(gpu.name or "GPU").removeprefix("NVIDIA ").removeprefix("GeForce ")


def _title(snapshot: Snapshot) -> Line:
    facts = [
        snapshot.time and time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(snapshot.time)),
        snapshot.driver_version and f"driver {snapshot.driver_version}",
        snapshot.cuda_version and f"CUDA {snapshot.cuda_version}",
    ]
    rest = "".join(f"  {fact}" for fact in facts if fact)
    return [(snapshot.hostname or "saved readings", _BOLD), (rest, _DIM)]


def _ratio(part: float | None, whole: float | None, unit: str) -> str:
    if part is None:
        return "n/a"
    return f"{part:.0f} {unit}" if whole is None else f"{part:.0f}/{whole:.0f} {unit}"


def _memory(values: dict[str, float]) -> tuple[str, str]:
    used, total = values.get("memory.used"), values.get("memory.total")
    full = used and total and used >= _FULL_SHARE * total
    return f" {_ratio(used, total, 'MiB'):>17}", _RED if full else _YELLOW


def _load(percent: float | None) -> str:
    return _GREEN if (percent or 0) >= _BUSY_PERCENT else _PLAIN


def _heat(values: dict[str, float]) -> str:
    margin = values.get("temperature.gpu.tlimit")
    if margin is None and {"temperature.slowdown", "temperature.gpu"} <= values.keys():
        margin = values["temperature.slowdown"] - values["temperature.gpu"]
    return _RED if margin is not None and margin <= _HOT_MARGIN_DEGREES else _PLAIN


def _warnings(gpu: Gpu) -> Iterator[str]:
    if gpu.error:
        yield gpu.error
    if reasons := slowdowns(gpu.values.get("clocks_event_reasons.active", 0)):
        yield f"clocks held down: {', '.join(reasons)}"
    if gpu.licensed is False:
        yield "unlicensed vGPU: it falls to idle speed after 20 minutes"


def _mig_device(device: MigDevice) -> Line:
    label = (
        f"    MIG {device.index} {device.profile or '':8} instance {figure(device.gpu_instance):2}"
    )
    line = [(label, _CYAN), _memory(device.values)]
    if (active := device.values.get("activity.sm")) is not None:
        line.append((f"  SM {active:3.0f}%", _load(active)))
    return line


def _process(process: Process) -> Line:
    facts = [f"{process.pid:>7}", f"{figure(process.gpu_memory, ' MiB'):>10}"]
    if process.cpu_percent is not None:
        facts.append(f"CPU {process.cpu_percent:3.0f}%")
    if process.gpu_instance is not None:
        facts.append(f"instance {process.gpu_instance}")
    folder = (process.program or "").removesuffix(process.command or "")
    command = " ".join(process.arguments).removeprefix(folder)
    return [
        (f"    {process.username or '':10.10}", _CYAN),
        (f" {' '.join(facts)}  ", _DIM),
        (command, _PLAIN) if command else ("(not visible from here)", _DIM),
    ]


def _average(gpus: list[Gpu]) -> Line:
    def known(name: str) -> list[float]:
        return [gpu.values[name] for gpu in gpus if name in gpu.values]

    busy, used, power = known("utilization.gpu"), known("memory.used"), known("power.draw")
    facts = [f"{fmean(busy):.0f}% busy" if busy else "utilisation n/a"]
    if 0 < len(busy) < len(gpus):
        facts[0] += f" ({len(busy)} known)"
    facts += [f"{fmean(used):.0f} MiB"] if used else []
    facts += [f"{fmean(power):.0f} W"] if power else []
    return [(f"Average of {len(gpus)} GPUs: ", _BOLD), (", ".join(facts), _PLAIN)]


def _host(host: Host) -> Line:
    values = host.values
    facts = [f"{figure(values.get('cpu.cores'))} cores"]
    if host.core_percent:
        facts[0] += f" at {fmean(host.core_percent):.0f}% (busiest {max(host.core_percent):.0f}%)"
    if "cpu.quota" in values:
        facts.append(f"quota {values['cpu.quota']:g}")
    if values.get("cpu.throttled"):
        facts.append(f"throttled {values['cpu.throttled']:.0f}%")
    if {"ram.used", "ram.total"} <= values.keys():
        facts.append(f"RAM {values['ram.used'] / 1024:.1f}/{values['ram.total'] / 1024:.1f} GiB")
    if values.get("swap.in") or values.get("swap.out"):
        facts.append("swapping")
    return [("Host: ", _BOLD), (", ".join(facts), _PLAIN)]
