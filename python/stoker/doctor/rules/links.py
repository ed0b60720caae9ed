"""Are a GPU's links slower than they should be?"""

from collections import defaultdict
from typing import NamedTuple

from stoker.doctor.evidence import Evidence
from stoker.doctor.finding import Finding, Severity
from stoker.doctor.rules.symptoms import under_load
from stoker.monitor.history import Series
from stoker.monitor.readings import Gpu
from stoker.monitor.text import figure

_DEGRADED_BANDWIDTH_RATIO = 0.25  # half is how many sound servers and cloud machines are wired
_SLOW_LINK_RATIO = 0.9
_FEWEST_PEERS = 3  # to tell a GPU whose links are all down from a card with no bridge


class _Model(NamedTuple):
    """The NVLinks of all of a machine's GPUs that have one name."""

    most_links: int
    fastest: float
    gpus: int
    unlinked: int


def pcie_degraded(evidence: Evidence) -> Finding | None:
    """Links slow down at idle, so this goes by the best state seen under load."""
    links = []
    for gpu, series in evidence.used_gpus():
        loaded = series.rows(under_load(series))
        generation, most_generation, width, most_width = (
            loaded.peak(f"pcie.link.{name}")
            for name in ("gen.current", "gen.max", "width.current", "width.max")
        )
        ratio = width / most_width if width and most_width else 1
        if generation and most_generation:
            ratio *= 0.5 ** max(most_generation - generation, 0)
        if ratio < 1 and "GB10" not in (gpu.name or ""):  # which has no PCIe link, and reads 1 x1
            now = f"gen {figure(generation)} x{figure(width)}"
            best = f"gen {figure(most_generation)} x{figure(most_width)}"
            links.append((ratio, f"GPU {gpu.label} is at {now} of {best}"))
    if not links:
        return None
    worst = min(ratio for ratio, _ in links)
    severity: Severity = "warning" if worst <= _DEGRADED_BANDWIDTH_RATIO else "info"
    return Finding(
        "pcie-degraded",
        severity,
        f"Under load, {'; '.join(text for _, text in links)}. "
        f"That leaves as little as {worst:.0%} of the bandwidth.",
        "Seat the card in a full-width slot, without a riser; `sudo lspci -vv | grep LnkSta` shows "
        "the link. Until then, keep the data on the GPU.",
    )


def nvlink_degraded(evidence: Evidence) -> Finding | None:
    models = _models(evidence.gpus)
    faults = [
        f"GPU {gpu.label} {fault}"
        for gpu, series in evidence.used_gpus()
        if (fault := _link_fault(gpu, series, models[gpu.name]))
    ]
    if not faults:
        return None
    return Finding(
        "nvlink-degraded",
        "warning",
        f"{'; '.join(faults)}.",
        "Check `nvidia-smi nvlink -s`, `nvidia-smi nvlink -e` and "
        "`systemctl status nvidia-fabricmanager`; if a reboot does not help, report the board.",
    )


def _models(gpus: list[Gpu]) -> dict[str | None, _Model]:
    speeds = defaultdict(list)
    for gpu in gpus:
        speeds[gpu.name].append(_speeds(gpu))
    return {
        name: _Model(
            most_links=max(map(len, each)),
            fastest=max((speed for links in each for speed in links), default=0),
            gpus=len(each),
            unlinked=each.count([]),
        )
        for name, each in speeds.items()
    }


def _speeds(gpu: Gpu) -> list[float]:
    return [link.speed or 0 for link in gpu.nvlinks if link.active]


def _link_fault(gpu: Gpu, series: Series, model: _Model) -> str | None:
    ours, fastest = _speeds(gpu), model.fastest
    # A card with no bridge has no active link, and MIG turns them off.
    is_the_odd_one = model.gpus > _FEWEST_PEERS and model.unlinked == 1 and not gpu.mig_enabled
    if gpu.nvlinks and len(ours) < model.most_links and (ours or is_the_odd_one):
        return f"has {len(ours)} active NVLinks where its peers have {model.most_links}"
    if ours and 0 < min(ours) < _SLOW_LINK_RATIO * fastest:
        return f"has an NVLink at {min(ours) / 1000:g} GB/s where others reach {fastest / 1000:g}"
    errors = series.known("nvlink.errors")
    if len(errors) and errors[-1] > errors[0]:
        return f"had {errors[-1] - errors[0]:,.0f} new NVLink errors"
    return None
