"""`stoker partition`: its report against the files that it wrote, and its refusals."""

import errno
import json
import os
import re
import shutil
import sys

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import stoker
from oracles import partitions as graphs
from stoker.store.reader import read_store


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    graph, _ = graphs.planted(np.random.default_rng(0), 2400)
    return graph, graph.save(tmp_path_factory.mktemp("whole") / "g.stoker")


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def holdings(path):
    """The owners of all nodes, and how many rows and edges this part holds."""
    with read_store(path) as store:
        nodes, edges = store.manifest.node_sets, store.manifest.edge_sets
        return (
            np.concatenate([store.map(each.held.owners) for each in nodes]),
            sum(each.attributes["x"].shape[0] for each in nodes),
            sum(each.neighbors.shape[0] for each in edges),
        )


@pytest.mark.parametrize(("shape", "share"), [("directed", 0.2), ("typed", 0.5), ("grid", 0)])
def test_the_report_is_true_of_the_parts(shape, share, cli, tmp_path):
    graph, out = graphs.SHAPES[shape](np.random.default_rng(0)), tmp_path / "parts"
    whole = graph.save(tmp_path / "g.stoker")
    status, text, notes = cli(
        "partition", whole, "--parts", 3, "--out", out, "--replicas", share, "--json"
    )
    assert (status, notes) == (0, "")
    report = json.loads(text)
    assert names_in(tmp_path) == ["g.stoker", "parts"]
    for index, part in enumerate(report["parts"]):
        owners, rows, edges = holdings(out / f"part-{index}")
        own, replicas = owners == index, part["replicas"]
        assert part["nodes"] == own.sum() == rows - replicas["rows"]
        assert part["edges"] == own[graph.targets].sum() == edges - replicas["edges"]
        assert part["training_nodes"] == graph.training[own].sum()
        assert part["bytes"] == sum(f.stat().st_size for f in (out / f"part-{index}").iterdir())
        assert replicas["edges"] * 3 / len(graph.targets) <= share
        assert (replicas["remote_rows"] < replicas["remote_rows_without_replicas"]) == (share > 0)
        if shape != "typed":  # Its batches never reach most nodes.
            assert replicas["edges"] * 3 / len(graph.targets) >= 0.9 * share
            assert replicas["rows"] == int(share * graph.count / 3)
    assert report["cut"] == pytest.approx(graph.cut(owners))
    random = np.random.default_rng(0).integers(3, size=graph.count)
    assert report["random_cut"] == pytest.approx(graph.cut(random), abs=0.02)


def test_the_text_has_the_cut_and_a_line_for_each_part(planted, cli, tmp_path):
    graph, whole = planted
    arguments = "partition", whole, "--parts", 2, "--out", tmp_path / "p"
    _, text, _ = cli(*arguments)
    cut = graph.cut(holdings(tmp_path / "p" / "part-0")[0])
    assert f"of 48,000 edges ({cut:.1%}). Random parts would cut 49." in text
    assert re.findall(r"^(\d) +2\d,\d{3} \(", text, re.MULTILINE) == ["0", "1"]
    assert "--force" in cli(*arguments)[2]
    assert cli(*arguments, "--force", "--memory", "500MiB")[1] == text


def test_a_hub_that_no_part_can_hold_evenly_is_named(cli, tmp_path):
    leaves = np.arange(1, 300)
    whole = graphs.Edges(300, leaves, 0 * leaves).save(tmp_path / "g.stoker")
    status, text, notes = cli("partition", whole, "--parts", 2, "--out", tmp_path / "p", "--json")
    [warning] = json.loads(text)["warnings"]
    assert status == 0
    assert "100.0% of the edges" in warning
    assert "one node has 299" in warning
    assert warning in notes


@pytest.mark.parametrize(("nodes", "parts"), [(1, 1), (2, 2), (9, 4), (17, 2), (40, 5), (64, 8)])
def test_tiny_graphs_leave_no_part_empty_and_metis_silent(nodes, parts, capfd, tmp_path):
    from stoker.partitioning import partition

    ids = np.arange(nodes)
    whole = graphs.Edges(nodes, ids, np.roll(ids, 1)).save(tmp_path / "g.stoker")
    counts = [part.nodes for part in partition(whole, tmp_path / "p", parts).parts]
    assert np.ptp(counts) <= 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--parts 0", "--parts is 0, but must be from 1 to 256"),
        ("--parts 257", "--parts is 257"),
        ("--parts 2 --replicas -1", "--replicas is -1.0"),
        ("--parts 2 --replicas nan", "--replicas is nan"),
        ("--parts 2 --fanout 10,,5", "--fanout is '10,,5'"),
        ("--parts 2 --memory lots", "--memory is 'lots'"),
        ("--parts 2 --memory 10MiB", "--memory is 10 MiB, but a graph of 2,400 nodes takes 4"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, planted, cli, tmp_path):
    status, _, error = cli("partition", planted[1], "--out", tmp_path / "p", *arguments.split())
    assert (status, names_in(tmp_path)) == (2, [])
    assert message in error


def test_too_many_parts_and_parts_of_a_part_are_refused(cli, tmp_path):
    whole = graphs.Edges(3, np.arange(2), np.arange(1, 3)).save(tmp_path / "g.stoker")
    assert "only 3 nodes" in cli("partition", whole, "--parts", 4, "--out", tmp_path / "p")[2]
    cli("partition", whole, "--parts", 2, "--out", tmp_path / "p")
    for source in (tmp_path / "p" / "part-0", tmp_path / "p"):
        status, _, error = cli("partition", source, "--parts", 2, "--out", tmp_path / "q")
        assert status == 2
        assert "part" in error.replace(str(source), "").replace("partition`", "")


def test_without_metis_the_message_has_the_command(planted, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    status, _, error = cli("partition", planted[1], "--parts", 2, "--out", tmp_path / "p")
    assert (status, error) == (2, "stoker: partitioning needs METIS: pip install pymetis\n")


@pytest.mark.parametrize("array", ["offsets", "neighbors"])
@pytest.mark.parametrize("value", [-1, 1, 2**31 - 1])
def test_a_damaged_store_is_refused(array, value, planted, cli, tmp_path):
    whole = planted[0].save(tmp_path / "g.stoker")
    np.load(next(whole.glob(f"*{array}.npy")), mmap_mode="r+")[1000] = value
    status, _, error = cli("partition", whole, "--parts", 2, "--out", tmp_path / "p")
    assert (status, names_in(tmp_path)) == (2, ["g.stoker"])
    assert "damaged" in error


@pytest.mark.parametrize(("call", "code"), [("preadv", errno.EIO), ("pwritev", errno.ENOSPC)])
def test_a_failed_disk_is_named(call, code, planted, cli, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, call, fail)
    status, _, error = cli("partition", planted[1], "--parts", 2, "--out", tmp_path / "p")
    assert (status, names_in(tmp_path)) == (2, [])
    assert error.startswith(f"stoker: {planted[1] if call == 'preadv' else tmp_path}")
    assert os.strerror(code) in error


def test_too_small_a_disk_is_refused_before_any_work(planted, cli, tmp_path, monkeypatch):
    arguments = "partition", planted[1], "--parts", 3, "--replicas", 0, "--out"
    cli(*arguments, tmp_path / "p")
    size = json.loads(cli("info", tmp_path / "p", "--json")[1])["bytes"]
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=size))
    assert cli(*arguments, tmp_path / "q")[0] == 0
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=size - 1))
    monkeypatch.setattr(os, "preadv", None)
    assert "the partition needs" in cli(*arguments, tmp_path / "r")[2]


def test_info_counts_the_training_nodes_of_several_splits(cli, tmp_path):
    splits = torch.eye(30, 6, dtype=torch.bool)
    stoker.Graph.from_pyg(Data(torch.ones(30, 2), train_mask=splits)).save(tmp_path / "g")
    cli("partition", tmp_path / "g", "--parts", 2, "--out", tmp_path / "p")
    parts = json.loads(cli("info", tmp_path / "p", "--json")[1])["parts"]
    assert [part["own_train"] for part in parts] == [3, 3]
