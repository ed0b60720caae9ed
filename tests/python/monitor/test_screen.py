import os
import pty
import signal
import subprocess

import pytest

from oracles import nvml
from stoker.monitor.readings import Gpu, Process, Snapshot
from stoker.monitor.saved import read_readings
from stoker.monitor.screen import Screen

pytestmark = pytest.mark.alone


def busy(*percents):
    values = [{} if percent is None else {"utilization.gpu": percent} for percent in percents]
    return Snapshot([Gpu(index, values=one) for index, one in enumerate(values)])


def test_eight_gpus_fit_a_small_terminal(shared):
    snapshot = read_readings(shared / "captures/query/rtx4090x8-memory-held.txt").snapshot
    lines = Screen(colour=False).draw(snapshot, 80)
    assert len(lines) <= 24 and not any("…" in line for line in lines)
    assert "20328/24564 MiB" in lines[1] and "58130" in lines[2]
    assert lines[-1].startswith("Average of 8 GPUs: 24% busy")


def test_the_average_leaves_out_what_is_unknown():
    assert "80% busy (1 known)" in Screen(colour=False).draw(busy(80, None), 80)[-1]


def test_sparklines_show_the_newest_readings_that_fit():
    screen = Screen(colour=False, sparklines=True)
    for percent in [30] * 100 + [0, 50, None, 100]:
        line = screen.draw(busy(percent), 80)[1]
    assert line.endswith("▃▁▅ █") and len(line) == 80


def test_a_hostile_name_stays_text():
    name = "\x1b]0;x\x07\x9b2J\n" + "漢" * 80
    snapshot = Snapshot([Gpu(0, name=name, processes=[Process(1, arguments=[name])])])
    lines = Screen(colour=False).draw(snapshot, 80)
    assert all(line.isprintable() and len(line) + line.count("漢") <= 80 for line in lines)
    assert r"\x1b]0;x\x07\x9b2J\n" in lines[2]


def test_watch_redraws_in_place_and_restores_the_terminal():
    ours, theirs = pty.openpty()
    command = [*nvml.STOKER, "gpus", "--watch", "--id", "0"]
    with subprocess.Popen(command, env=nvml.environment(), stdout=theirs) as process:
        os.close(theirs)
        shown = b""
        while "██".encode() not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        while not shown.endswith(b"\x1b[?1049l"):
            shown += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 0 and shown.count(b"\x1b[H") >= 2
