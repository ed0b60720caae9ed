"""Is the hardware slower than it should be?"""

import numpy as np

from stoker.doctor.evidence import Evidence
from stoker.doctor.finding import Finding, Severity
from stoker.monitor.fields import REASONS, SLOWDOWNS, slowdowns
from stoker.monitor.history import Series
from stoker.monitor.readings import Gpu
from stoker.monitor.text import figure, gpu_list

_LOAD_PERCENT = 50
_THROTTLED_SHARE = 0.1  # of the readings
_CRIPPLED_CLOCK_RATIO = 0.5
_DEGRADED_BANDWIDTH_RATIO = 0.25  # half is how many sound servers and cloud machines are wired
_SLOW_LINK_RATIO = 0.9

_SOFTWARE_THERMAL = REASONS["clocks_event_reasons.sw_thermal_slowdown"]
_HARDWARE_THERMAL = REASONS["clocks_event_reasons.hw_thermal_slowdown"]
_POWER_BRAKE = REASONS["clocks_event_reasons.hw_power_brake_slowdown"]


def clock_throttled(evidence: Evidence) -> Finding | None:
    held: list[tuple[float, int, int, Series]] = []
    for gpu, series in evidence.used_gpus():
        masks = np.nan_to_num(series["clocks_event_reasons.active"]).astype(int) & sum(SLOWDOWNS)
        masks[~_under_load(series)] &= ~_SOFTWARE_THERMAL  # idle laptops set it
        if masks.any() and np.mean(masks > 0) >= _THROTTLED_SHARE:
            rows = series.rows(masks > 0)
            clock, most = rows.mean("clocks.current.sm"), rows.peak("clocks.max.sm")
            ratio = clock / most if clock and most else 1
            held.append((ratio, gpu.index, int(np.bitwise_or.reduce(masks)), rows))
    if not held:
        return _slow_trial(evidence)
    ratio, index, mask, rows = min(held, key=lambda one: one[:2])
    fix = "Improve the cooling, or lower the power limit with `sudo nvidia-smi -pl WATTS`."
    if mask & _POWER_BRAKE or not mask & (_SOFTWARE_THERMAL | _HARDWARE_THERMAL):
        fix = "Have the power supplies and cables checked; on a rented machine, ask for another."
    clocks = f"{figure(rows.mean('clocks.current.sm'))} of {figure(rows.peak('clocks.max.sm'))}"
    return Finding(
        "clock-throttled",
        "critical" if ratio < _CRIPPLED_CLOCK_RATIO else "warning",
        f"Clocks are held down on {gpu_list([one[1] for one in held])} "
        f"({', '.join(slowdowns(mask))}). GPU {index} runs at {clocks} MHz, "
        f"at {figure(rows.peak('temperature.gpu'), ' °C')}.",
        fix,
    )


def _slow_trial(evidence: Evidence) -> Finding | None:
    trials = evidence.machine.trials if evidence.machine else []
    slow = next((t for t in trials if not t.error and t.teraflops < t.least_teraflops), None)
    if slow is None:
        return None
    return Finding(
        "clock-throttled",
        "warning",
        f"{slow.device} multiplies matrices at {slow.teraflops:.2f} TFLOP/s; a sound {slow.name} "
        f"does several times {slow.least_teraflops:.2f}.",
        "Look for other users with `stoker gpus`, and unlock clocks with `sudo nvidia-smi -rgc`.",
    )


def pcie_degraded(evidence: Evidence) -> Finding | None:
    """Links slow down at idle, so this goes by the best state seen under load."""
    links = []
    for gpu, series in evidence.used_gpus():
        loaded = series.rows(_under_load(series))
        generation, most_generation, width, most_width = (
            loaded.peak(f"pcie.link.{name}")
            for name in ("gen.current", "gen.max", "width.current", "width.max")
        )
        ratio = width / most_width if width and most_width else 1
        ratio /= 2 ** (most_generation - generation) if generation and most_generation else 1
        if ratio < 1 and "GB10" not in (gpu.name or ""):  # which has no PCIe link, and reads 1 x1
            now = f"gen {figure(generation)} x{figure(width)}"
            best = f"gen {figure(most_generation)} x{figure(most_width)}"
            links.append((ratio, f"GPU {gpu.index} is at {now} of {best}"))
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
    faults = [
        f"GPU {gpu.index} {fault}"
        for gpu, series in evidence.used_gpus()
        if (fault := _link_fault(gpu, series, evidence.gpus))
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


def _link_fault(gpu: Gpu, series: Series, gpus: list[Gpu]) -> str | None:
    def speeds(one: Gpu) -> list[float]:
        return [link.speed or 0 for link in one.nvlinks if link.active]

    peers = [speeds(other) for other in gpus if other is not gpu and other.name == gpu.name]
    ours, most = speeds(gpu), max(map(len, peers), default=0)
    # A card with no bridge has no active link, and MIG turns them off.
    unbridged = not ours and (gpu.mig_enabled or not (len(peers) >= 3 and all(peers)))
    if gpu.nvlinks and len(ours) < most and not unbridged:
        return f"has {len(ours)} active NVLinks where its peers have {most}"
    fastest = max((speed for links in [ours, *peers] for speed in links), default=0)
    if ours and 0 < min(ours) < _SLOW_LINK_RATIO * fastest:
        return f"has an NVLink at {min(ours) / 1000:g} GB/s where others reach {fastest / 1000:g}"
    errors = series.known("nvlink.errors")
    if len(errors) and errors[-1] > errors[0]:
        return f"had {errors[-1] - errors[0]:,.0f} new NVLink errors"
    return None


def _under_load(series: Series) -> np.ndarray:
    """Some idle GPUs read 100%, but then no memory is in use."""
    return np.asarray((series["utilization.gpu"] >= _LOAD_PERCENT) & (series["memory.used"] != 0))
