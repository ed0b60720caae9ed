import re
import shutil
import subprocess

import numpy as np
import pytest

from oracles import nvml
from stoker.doctor.files import read_evidence
from stoker.report.plots import plot, reduced

HOSTILE = "<script>document.title='taken'</script>\"$\\frac$\x1b[2J"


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
    assert "&lt;script&gt;document.title='taken'&lt;/script&gt;\"$\\frac$\\x1b[2J" in dom


@pytest.mark.parametrize("name", ["csv/series-repeated-header.csv", "xml/a100-mig.xml"])
def test_a_picture_from_saved_output(cli, shared, tmp_path, name):
    assert cli("report", shared / "captures" / name, "--out", tmp_path / "report.png")[0] == 0
    assert (tmp_path / "report.png").read_bytes().startswith(b"\x89PNG")


def test_the_destination_is_checked_first(cli, recording):
    before = recording.read_bytes()
    status, _, err = cli("report", recording, "--out", recording)
    assert status == 2 and ".html or .png" in err and recording.read_bytes() == before
