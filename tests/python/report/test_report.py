import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from oracles import nvml
from stoker.doctor.evidence import Evidence
from stoker.doctor.files import read_evidence
from stoker.monitor.history import Readings, Series
from stoker.monitor.readings import Snapshot
from stoker.profiler.summary import Profile, Timing
from stoker.report.plots import plot, reduced

HOSTILE = '<script>document.write`taken`</script>"$\\frac$\x1b[2J'


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "run.csv"
    with subprocess.Popen([HOSTILE, "60"], executable=shutil.which("sleep")) as user:
        script = f"gpus=2 1.util=12 processes={user.pid}:512 name=<b>A100"
        nvml.stoker("record", "--out", path, "--interval", "0.05", "sleep", "0.4", script=script)
        user.kill()
    return path


def test_the_plots_hold_the_readings(recording):
    figure = plot([("run", read_evidence(recording))])
    panels = {axes.get_title("left"): axes.lines for axes in figure.axes}
    assert {"Memory (GiB)", "Power (W)", "SM clock (MHz)", "CPU (%)"} <= panels.keys()
    assert [np.nanmean(line.get_ydata()) for line in panels["Utilisation (%)"]] == [97, 12]


def test_reduction_keeps_the_mean_and_shows_pauses_and_unknowns():
    x = np.r_[np.arange(50_000.0), 90_000 + np.arange(50_000.0)]
    y = np.tile(np.float32([0, 100]), 50_000)
    y[:1000] = np.nan
    positions, means = reduced(x, y)
    assert len(positions) == 1001 and np.isnan(means).sum() == 10 + 1
    assert set(means[~np.isnan(means)]) == {50}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_stands_alone_and_names_stay_text(cli, recording, tmp_path):
    page = tmp_path / "report.html"
    assert cli("report", recording, "--out", page)[0] == 0
    assert not re.search(r'(src|href)="(?!data:)', page.read_text())
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [
        "chromium",
        *flags,
        offline,
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>Stoker report: run.csv</title>" in dom
    assert "<script" not in dom and "<b>" not in dom and "\x1b" not in dom
    assert '&lt;script&gt;document.write`taken`&lt;/script&gt;"$\\frac$\\x1b[2J' in dom


@pytest.mark.parametrize("name", ["csv/series-repeated-header.csv", "xml/a100-mig.xml"])
def test_a_picture_from_saved_output(cli, shared, tmp_path, name):
    assert cli("report", shared / "captures" / name, "--out", tmp_path / "report.png")[0] == 0
    assert (tmp_path / "report.png").read_bytes().startswith(b"\x89PNG")


def test_the_destination_is_checked_first(cli, recording):
    before = recording.read_bytes()
    status, _, err = cli("report", recording, "--out", recording)
    assert status == 2 and ".html or .png" in err and recording.read_bytes() == before


def test_a_report_that_was_not_named_replaces_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.txt").write_text("No devices were found\n")
    Path("report.html").write_text("mine")
    Path("report-2.html").symlink_to("elsewhere.html")
    status, _, err = cli("report", "log.txt")
    assert (status, err) == (0, "Wrote report-3.html\n")
    assert Path("report.html").read_text() == "mine" and not Path("elsewhere.html").exists()
    assert cli("report", "log.txt", "--out", "report.html")[0] == 0
    assert "no-gpu" in Path("report.html").read_text()


def test_names_in_plots_are_not_formulas(tmp_path):
    bad = r"$\bad$"
    series = {bad: Series(np.arange(2.0), {"utilization.gpu": np.float32([1, 2])})}
    run = Evidence(Readings(Snapshot(), series), [Profile(Timing(0, 1, {"forward": 1}))])
    figure = plot([(bad, run), ("_" + bad * 99, run)])
    figure.savefig(tmp_path / "plot.png")
    assert [text.get_text() for text in figure.subfigs[1].legends[0].get_texts()] == [f"GPU {bad}"]


def test_a_bad_cell_cannot_steer_the_terminal(cli, tmp_path):
    (tmp_path / "log.csv").write_text("index, fan.speed\n0, \x1b[2J\n")
    status, _, err = cli("report", tmp_path / "log.csv", "--out", tmp_path / "report.html")
    assert status == 2 and r"'\x1b[2J' is not a number" in err
