"""Is a GPU held below its clocks?"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.doctor.evidence import Evidence
from stoker.doctor.finding import Finding
from stoker.doctor.rules.symptoms import under_load
from stoker.monitor.fields import REASONS, SLOWDOWNS, slowdowns
from stoker.monitor.history import Column, Series
from stoker.monitor.readings import Gpu
from stoker.monitor.text import figure, gpu_list

_THROTTLED_SHARE = 0.1  # of the readings
_SLOW_RATIO = 0.5  # of the highest clock
_CAPPED_RATIO = 1 / 3  # cards of 70 W run at under half their highest clock by design
_AT_THE_LIMIT_RATIO = 0.95
_LOWEST_TOP_CLOCK = 1000  # MHz, which every GPU since Maxwell exceeds

_IDLE = REASONS["clocks_event_reasons.gpu_idle"]
_SETTING = REASONS["clocks_event_reasons.applications_clocks_setting"]
_POWER_CAP = REASONS["clocks_event_reasons.sw_power_cap"]
_SOFTWARE_THERMAL = REASONS["clocks_event_reasons.sw_thermal_slowdown"]
_HARDWARE_THERMAL = REASONS["clocks_event_reasons.hw_thermal_slowdown"]
_POWER_BRAKE = REASONS["clocks_event_reasons.hw_power_brake_slowdown"]
_LIMITS = {_POWER_CAP: "power cap", _SETTING: "a clock setting"}


class _Hold(NamedTuple):
    gpu: Gpu
    reasons: int
    rows: Series
    clock: float | None
    highest: float | None

    @property
    def ratio(self) -> float:
        return self.clock / self.highest if self.clock and self.highest else 1

    @property
    def is_critical(self) -> bool:
        return self.ratio < (_SLOW_RATIO if slowdowns(self.reasons) else _CAPPED_RATIO)


def clock_throttled(evidence: Evidence) -> Finding | None:
    holds = [hold for gpu, series in evidence.used_gpus() if (hold := _hold_on(gpu, series))]
    if not holds:
        return _slow_trial(evidence)
    worst = min(holds, key=lambda hold: (not hold.is_critical, hold.ratio))
    rows, reasons = worst.rows, worst.reasons
    state = f"at {figure(rows.peak('temperature.gpu'), ' °C')}"
    if not (causes := slowdowns(reasons)):
        causes = [label for bit, label in _LIMITS.items() if reasons & bit]
        limit = rows.peak("enforced.power.limit") or rows.peak("power.limit")
        state = (
            f"drawing {figure(rows.mean('power.draw'), ' W')} with a limit of {figure(limit, ' W')}"
        )
    return Finding(
        "clock-throttled",
        "critical" if worst.is_critical else "warning",
        f"Clocks are held down on {gpu_list([hold.gpu.label for hold in holds])} "
        f"({', '.join(causes)}). GPU {worst.gpu.label} runs at {figure(worst.clock)} of "
        f"{figure(worst.highest)} MHz, {state}.",
        _fix(reasons),
    )


def _hold_on(gpu: Gpu, series: Series) -> _Hold | None:
    domain = "sm" if "clocks.current.sm" in series.columns else "graphics"
    clock = series[f"clocks.current.{domain}"]
    highest = series.peak("clocks.max.sm") or series.peak("clocks.max.graphics")
    # A log without the column shows what the GPU can do only if it once did it.
    reached = series.peak(f"clocks.current.{domain}") or 0
    reasons = _reasons(series, clock, highest or max(reached, _LOWEST_TOP_CLOCK))
    if not reasons.any() or np.mean(reasons > 0) < _THROTTLED_SHARE:
        return None
    rows = series.rows(reasons > 0)
    mask = int(np.bitwise_or.reduce(reasons))
    if not slowdowns(mask) and reached >= _LOWEST_TOP_CLOCK:
        highest = highest or reached
    return _Hold(gpu, mask, rows, rows.mean(f"clocks.current.{domain}"), highest)


def _reasons(series: Series, clock: Column, highest: float) -> NDArray[np.int64]:
    """For each reading, those that cost speed. Healthy GPUs show a cap, but at high clocks."""
    stated = series["clocks_event_reasons.active"]
    masks: NDArray[np.int64] = np.nan_to_num(stated % 256).astype(np.int64)
    limit = np.fmin(series["enforced.power.limit"], series["power.limit"])
    at_the_limit = series["power.draw"] >= _AT_THE_LIMIT_RATIO * limit
    masks[np.isnan(stated) & at_the_limit] = _POWER_CAP
    is_busy = under_load(series) | (np.isnan(series["utilization.gpu"]) & at_the_limit)  # as in MIG
    masks[~is_busy] &= ~_SOFTWARE_THERMAL  # idle laptops set it
    is_as_built = limit >= np.fmin(series["power.default_limit"], series["power.max_limit"])
    masks[is_as_built & (clock >= _CAPPED_RATIO * highest)] &= ~_POWER_CAP
    is_limited = is_busy & (masks & _IDLE == 0) & (clock < _SLOW_RATIO * highest)
    masks &= sum(SLOWDOWNS) | is_limited * sum(_LIMITS)
    return masks


def _fix(reasons: int) -> str:
    if reasons & (_SOFTWARE_THERMAL | _HARDWARE_THERMAL) and not reasons & _POWER_BRAKE:
        return "Improve the cooling, or lower the power limit with `sudo nvidia-smi -pl WATTS`."
    if slowdowns(reasons):
        return "Have the power supplies and cables checked; on a rented machine, ask for another."
    if reasons & _POWER_CAP:
        return (
            "Raise the power limit with `sudo nvidia-smi -pl WATTS`; `nvidia-smi -q -d POWER` "
            "shows the default and the highest. On a laptop, check the charger and the power mode."
        )
    return "Unlock the clocks with `sudo nvidia-smi -rgc` and `sudo nvidia-smi -rac`."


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
