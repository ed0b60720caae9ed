"""What monitoring costs, on the tests' stand-in driver: a real driver's own time comes on top."""

import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.table import Row, print_table

_BIN = Path(sys.executable).parent
_DAY_SECONDS = 86_400
_EIGHT_BUSY_GPUS = "gpus=8 gpm=1 links=18 processes=parent:9000"


def stand_in(script: str) -> dict[str, str]:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests/python"))
    environment: dict[str, str] = import_module("oracles.nvml").environment(script)
    return environment


def cost_of(*command: str | Path, environment: dict[str, str] | None = None) -> tuple[float, float]:
    """The seconds and the peak GiB of a command that must succeed."""
    start = time.perf_counter()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def start_up(gpus: int) -> Row:
    environment = stand_in(f"gpus={gpus} processes=parent:9000")
    commands = [(str(_BIN / "stoker"), "gpus"), (sys.executable, "-m", "gpustat")]
    runs = [[cost_of(*one, environment=environment)[0] for one in commands] for _ in range(11)]
    stoker, gpustat = map(median, zip(*runs, strict=True))
    result = f"{stoker * 1000:.0f} ms; gpustat {gpustat * 1000:.0f} ms"
    return Row(f"`stoker gpus`, GPUs: {gpus}", result, "no slower", stoker <= gpustat)


def sampling(recording: Path) -> Row:
    command = [str(_BIN / "stoker"), "record", "--out", str(recording)]
    with psutil.Popen(command, env=stand_in(_EIGHT_BUSY_GPUS)) as recorder:
        time.sleep(1.5)
        before, start = sum(recorder.cpu_times()[:2]), time.perf_counter()
        time.sleep(20)
        share = (sum(recorder.cpu_times()[:2]) - before) / (time.perf_counter() - start)
        recorder.terminate()
    measure = "`stoker record`, 8 GPUs with 18 NVLinks each, twice a second"
    return Row(measure, f"{share:.2%} of a core", "under 1%", share < 0.01)


def a_day(recording: Path) -> Row:
    """Stretches the recording's last reading over a day, with a new utilisation in every row."""
    lines = recording.read_text().splitlines()
    last = [line.split(",", 3) for line in lines if not line.startswith("#")][-9:]
    busy = np.random.default_rng(0).integers(0, 101, (2 * _DAY_SECONDS, len(last)))
    with recording.open("a") as file:
        for tick, percents in enumerate(busy):
            file.writelines(
                f"{float(when) + (tick + 1) / 2:.3f},{device},{old and percent},{rest}\n"
                for (when, device, old, rest), percent in zip(last, percents.tolist(), strict=True)
            )
    page = recording.with_suffix(".html")
    runs = [cost_of(_BIN / "stoker", "report", recording, "--out", page) for _ in range(3)]
    seconds, gibibytes = map(median, zip(*runs, strict=True))
    return Row(
        f"`stoker report`, a day of 8 GPUs ({len(busy) * 8 / 1e6:.1f} million readings)",
        f"{seconds:.1f} s, {gibibytes:.2f} GiB",
        "under 20 s and 1 GiB",
        seconds < 20 and gibibytes < 1,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "day.csv"
        print_table([start_up(1), start_up(8), sampling(path), a_day(path)])
