import json
import subprocess
import sys

import pytest
import torch
from torch_geometric.data import Data

from stoker import Graph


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
    flags = "--size=1MiB", "--width=32", "--dtype=int8", "--location=host", "--device=cpu"
    command = [sys.executable, "-m", "stoker", "bench", "gather", *flags, "--devices", "2"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines[0].startswith("Table") and "each of 2 ranks" in lines[-1]
    layouts = ["continuous", "chunked", "distributed", "replicated"]
    assert [line.split()[1] for line in lines[1:-1]] == layouts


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
    ("memory", "dtype", "where"),
    [
        ("1GiB", "float16", "in memory"),
        ("3MiB", "float16", "on disk"),
        ("3MiB", "float32", "on disk"),
    ],
)
def test_features_in_another_dtype_keep_to_the_budget(cli, tmp_path, memory, dtype, where):
    data = Data(x=torch.randn(2048, 1024), edge_index=torch.arange(2048).expand(2, -1))
    Graph.from_pyg(data).save(tmp_path / "wide")
    (tmp_path / "run.toml").write_text(f'memory = "{memory}"\nbatch-size = 8\ndevice = "cpu"')
    flags = "--config", tmp_path / "run.toml", "--dtype", dtype, "--batches", "1", "--json"
    plan = json.loads(cli("bench", "loader", tmp_path / "wide", *flags)[1])["plan"]
    assert f"MiB) {where}" in plan


def test_the_device_location_needs_a_gpu(cli):
    status, _, error = cli("bench", "gather", "--location", "host,device", "--device", "cpu")
    assert status == 2 and "--location includes device" in error


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--width", "0"), ("--width", "a"), ("--dtype", "int4"), ("--size", "9TB"), ("--size", "1")],
)
def test_bad_flags_are_named(cli, flag, value):
    status, _, error = cli("bench", "gather", flag, value)
    assert status == 2 and error.startswith(f"stoker: {flag} is")
