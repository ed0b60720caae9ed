import re
import signal
import subprocess

import pytest

from oracles import nvml
from stoker.monitor.fields import canonical
from stoker.monitor.query import FIELDS


@pytest.mark.parametrize("name", ["h100-busy.csv", "h200-mig-busy.csv", "l40s-idle-reads-100.csv"])
def test_cells_are_written_as_nvidia_smi_wrote_them(cli, shared, name):
    path = shared / "captures/csv" / name
    theirs = dict(zip(*(line.split(", ") for line in path.read_text().splitlines()), strict=True))
    titles = [title for title in theirs if canonical(title) in FIELDS]
    assert len(titles) > 65
    _, out, _ = cli("gpus", "--from", path, "--query-gpu=" + ",".join(t.split()[0] for t in titles))
    assert out.splitlines() == [", ".join(titles), ", ".join(theirs[title] for title in titles)]


def test_live_cells_have_their_own_titles_and_values():
    fields = "compute_cap,gpu_serial,power.draw,power.draw.average,power.draw.instant,clocks.video"
    done = nvml.stoker("gpus", f"--query-gpu={fields}", "--format=csv", script="capability=89")
    assert done.stdout.splitlines() == [
        "compute_cap, serial, power.draw [W], power.draw.average [W], power.draw.instant [W], "
        "clocks.current.video [MHz]",
        "8.9, 03240000000, 310.25 W, 308.50 W, 325.68 W, 1275 MHz",
    ]


def test_noheader_nounits_and_aliases():
    fields = "--query-gpu=index,gpu_name,pstate,clocks.sm,power.draw,fan.speed"
    done = nvml.stoker("gpus", fields, "--format=csv,noheader,nounits", "-i", "1", script="gpus=2")
    assert done.stdout == "1, NVIDIA A100-SXM4-80GB, P0, 1395, 310.25, [N/A]\n"


@pytest.mark.parametrize("loop", [["-l", "0.05"], ["-lms", "50"]])
def test_a_loop_has_one_header_and_ends_quietly(loop):
    command = [*nvml.STOKER, "gpus", "--query-gpu=timestamp,memory.used", "--format=csv", *loop]
    with subprocess.Popen(command, env=nvml.environment(), stdout=subprocess.PIPE) as process:
        header, *rows = [process.stdout.readline().decode() for _ in range(4)]
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 0
    assert header == "timestamp, memory.used [MiB]\n"
    assert all(re.fullmatch(r"\d{4}/\d\d/\d\d [\d:]{8}\.\d{3}, 20000 MiB\n", row) for row in rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--query-gpu=utilisation.gpu"], "try utilization.gpu"),
        (["--query-gpu=index", "--format=json"], "must be csv"),
        (["--watch", "--json"], "one reading"),
        (["--watch", "0"], "must be from 0.01"),
        (["--watch", "nan"], "must be from 0.01"),
    ],
)
def test_mistakes(cli, arguments, message):
    status, _, err = cli("gpus", *arguments)
    assert status == 2 and message in err
