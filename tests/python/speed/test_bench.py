import json
import subprocess
import sys

import pytest


@pytest.fixture
def store(cli, tmp_path):
    cli("generate", "demo", "--out", tmp_path / "graph")
    return tmp_path / "graph"


def test_gather_covers_each_location_and_dtype(cli):
    status, out, _ = cli(
        "bench", "gather", "--size", "1MiB", "--width", "32,100", "--device", "cpu", "--json"
    )
    results = json.loads(out)["gathers"]
    assert status == 0 and len(results) == 2 * 4 * 2
    assert {(each["location"], each["ceiling"]) for each in results} == {
        ("host", "copy"),
        ("disk", "disk"),
    }
    for each in results:
        assert each["gb_per_second"] == pytest.approx(
            each["rows_per_second"] * each["width"] * 4 / 1e9
        )
        assert (each["index_select_gb_per_second"] is None) == (each["location"] == "disk")


def test_gather_covers_each_layout_on_two_ranks():
    flags = (
        "--size",
        "1MiB",
        "--width",
        "32",
        "--dtype",
        "int8",
        "--location",
        "host",
        "--device",
        "cpu",
    )
    command = [sys.executable, "-m", "stoker", "bench", "gather", *flags, "--devices", "2"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines[0].startswith("Table") and "each of 2 ranks" in lines[-1]
    assert [line.split()[1] for line in lines[1:-1]] == [
        "continuous",
        "chunked",
        "distributed",
        "replicated",
    ]


def test_loader_reports_stages_and_hits(cli, store):
    flags = store, "--batches", "4", "--fanout", "2,2", "--batch-size", "100", "--device", "cpu"
    result = json.loads(cli("bench", "loader", *flags, "--json")[1])
    assert list(result["stages"]) == ["sample", "deduplicate", "gather"]
    assert result["stages"]["gather"]["bytes"] == result["nodes"] * 32 * 4
    assert result["cache_hit_rate"] is None

    on_disk = *flags, "--location", "disk", "--cache"
    assert "cache hit rate 100.0%" in cli("bench", "loader", *on_disk, "1GiB")[1]
    tenth = json.loads(cli("bench", "loader", *on_disk, "128000", "--json")[1])
    assert 0.2 < tenth["cache_hit_rate"] < 0.6 and "10% cached" in tenth["plan"]


@pytest.mark.parametrize(
    ("flag", "value"), [("--width", "0"), ("--width", "a"), ("--dtype", "int4"), ("--size", "9TB")]
)
def test_bad_flags_are_named(cli, flag, value):
    status, _, error = cli("bench", "gather", flag, value)
    assert status == 2 and error.startswith(f"stoker: {flag} is")
