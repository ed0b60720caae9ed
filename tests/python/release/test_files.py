"""What each release wrote still opens, and gives what it gave then. Never rewrite those folders."""

import json
import shutil
from pathlib import Path

import pytest

from release.results import NODE_RUNS, RESULTS, document, output

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/results.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    """A copy of a release's files, as the current folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))
    return request.param


def assert_includes(now, then, where):
    """A document may gain keys, and a float may differ by the order of its sums."""
    if isinstance(then, dict):
        assert now.keys() >= then.keys(), where
        for key in then:
            assert_includes(now[key], then[key], f"{where}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_includes(*pair, f"{where}/{index}")
    else:
        assert now == (pytest.approx(then, 1e-4, 1e-5) if type(then) is float else then), where


@pytest.mark.parametrize("name", RESULTS)
def test_the_results_are_those_of_the_release(release, name, cli, request):
    if name == "cora":
        Path("planetoid").symlink_to(request.getfixturevalue("cora"))
    then = json.loads((release / "results.json").read_text())[name]
    assert_includes(RESULTS[name](cli), then, name)


@pytest.mark.parametrize(("run", "graph"), [*NODE_RUNS.items(), ("link", "typed")])
def test_a_run_resumes_where_it_ended(release, run, graph, cli):
    then = json.loads((release / run / "metrics.json").read_text())["epochs"]
    longer = "--epochs", len(then) + 1, "--patience", 100
    now = document(cli, "train", f"{graph}.stoker", "--resume", "--out", run, *longer)["epochs"]
    assert_includes(now[:-1], then, run)
    assert now[-1]["loss"] < then[0]["loss"]


@pytest.mark.parametrize("name", ["recording.csv", "profile.json", "doctor.json"])
def test_a_report_is_made(release, name, cli):
    output(cli, "report", name, "--out", "report.html")
    page = Path("report.html").read_text()
    findings = json.loads((release / "results.json").read_text())[name]["findings"]
    assert all(finding in page for finding in findings)
