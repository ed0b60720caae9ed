"""Parts, whose oracle is the whole store, read with json and NumPy alone."""

import copy
import json
import pickle
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import stoker
from oracles.ranks import on_ranks
from stoker import InputError
from stoker.graph.part import Held
from stoker.runtime.ranks import job_ranks
from stoker.store import npy
from stoker.store.ordered import write_order
from stoker.store.parts import Replicas, write_parts
from stoker.store.reader import read_store

FIXTURE = Path(__file__).with_name("version2.parts")


def typed_graph():
    torch.manual_seed(0)
    data = HeteroData(name="shop", scale=torch.tensor(1.5))
    data["user"].update(
        {
            "x": torch.randn(70, 3).bfloat16(),
            "y": torch.randint(2, (70, 20)),
            "time": torch.randint(50, (70,)),
            "train_mask": torch.rand(70) < 0.5,
            "image": torch.randn(70, 2, 2),
        }
    )
    data["item"].x = stoker.Table(torch.randn(33, 5), dtype="int8")
    data["item"].num_nodes, data["none"].x = 33, torch.zeros(0, 4)
    data["bare"].x = torch.zeros(5, 0)
    for source, target, count in [
        ("user", "item", 400),
        ("user", "user", 300),
        ("item", "bare", 0),
    ]:
        sizes = data[source].num_nodes, data[target].num_nodes
        ends = [(torch.rand(count) ** 4 * size).long() for size in sizes]
        data[source, "to", target].update(
            {
                "edge_index": torch.stack(ends),
                "edge_attr": torch.randn(count, 3),
                "time": torch.randint(50, (count,)),
            }
        )
    return stoker.Graph.from_pyg(data)


def plain_graph():
    torch.manual_seed(0)
    edges = {"edge_index": torch.randint(40, (2, 300)), "edge_time": torch.randint(9, (300,))}
    return stoker.Graph.from_pyg(Data(x=torch.randn(40, 2), y=torch.arange(40), **edges))


def divide(whole, out, count, seed=0, replace=False):
    """Returns the owners and each part's replicas, which are random."""
    random = np.random.default_rng(seed)
    with read_store(whole) as store:
        sizes = {nodes.name: nodes.num_nodes for nodes in store.manifest.node_sets}
        owners = {name: random.integers(count, size=n, dtype=np.uint8) for name, n in sizes.items()}
        replicas = [
            Replicas(*({name: random.random(n) < 0.2 for name, n in sizes.items()} for _ in "lr"))
            for _ in range(count)
        ]
        write_parts(store, out, count, owners, replicas.__getitem__, replace=replace)
    return owners, replicas


@pytest.fixture
def parts(tmp_path):
    plain_graph().save(tmp_path / "whole")
    divide(tmp_path / "whole", tmp_path / "parts", 2)
    return tmp_path / "parts"


def loaded(folder):
    """The manifest, with each array's values under "data"."""

    def load(entry):
        return entry | {"data": np.load(folder / entry["file"])} if "file" in entry else entry

    return json.loads((folder / "manifest.json").read_text(), object_hook=load)


def assert_holds(part, whole, kept):
    assert (part["dtype"], part["narrowed"]) == (whole["dtype"], whole["narrowed"])
    assert part.get("whole_crc32", part["crc32"]) == whole["crc32"]
    np.testing.assert_array_equal(part["data"], whole["data"][kept], strict=True)


@pytest.mark.parametrize(("count", "chunk_bytes"), [(1, 1 << 24), (3, 88), (4, 1000)])
def test_a_part_has_its_own_and_its_replicas(tmp_path, monkeypatch, cli, count, chunk_bytes):
    typed_graph().save(tmp_path / "whole")
    order = np.random.default_rng(0).permutation(70)
    write_order(tmp_path / "whole", lambda _: {"user": order})
    monkeypatch.setattr(npy, "CHUNK_BYTES", chunk_bytes)
    owners, replicas = divide(tmp_path / "whole", tmp_path / "parts", count)
    monkeypatch.undo()
    whole = loaded(tmp_path / "whole")
    status, output, _ = cli("info", tmp_path / "parts", "--verify", "--json")
    summary = json.loads(output)
    assert (status, summary["num_edges"], summary["format_version"]) == (0, 700, 2)
    unparted = json.loads(cli("info", tmp_path / "whole", "--json")[1])
    assert all(summary[key] == unparted[key] for key in ("node_sets", "edge_sets"))
    assert sum(part["own_edges"] for part in summary["parts"]) == 700

    for index, extra in enumerate(replicas):
        folder = tmp_path / f"parts/part-{index}"
        part, num_rows, num_edges = loaded(folder), 0, 0
        assert (part["version"], part["part"]["index"], part["part"]["count"]) == (2, index, count)
        assert part["metadata"]["values"] == {"name": "shop"}
        assert_holds(part["metadata"]["arrays"]["scale"], whole["metadata"]["arrays"]["scale"], ...)
        with read_store(folder) as store:
            assert len(store.manifest.files()) == len(list(folder.glob("*.npy")))

        for ours, theirs in zip(part["node_sets"], whole["node_sets"], strict=True):
            held = (owners[ours["name"]] == index) | extra.rows[ours["name"]]
            bits = np.unpackbits(ours["held"]["rows"]["data"], count=len(held), bitorder="little")
            assert bits.tolist() == held.tolist()
            assert ours["held"]["owners"]["data"].tolist() == owners[ours["name"]].tolist()
            for name, array in theirs["attributes"].items():
                own, wide = ours["attributes"][name], name in ("x", "image")
                assert_holds(own, array, held if wide else ...)
                if "ordered" in array:
                    rows, positions = (own["ordered"][key]["data"] for key in ("rows", "positions"))
                    assert rows.tolist() == array["data"][order[held[order]]].tolist()
                    assert rows[positions].tolist() == own["data"].tolist()
            num_rows += held.sum()

        for ours, theirs in zip(part["edge_sets"], whole["edge_sets"], strict=True):
            held = (owners[ours["target"]] == index) | extra.lists[ours["target"]]
            degrees = np.diff(theirs["offsets"]["data"])
            kept = held.repeat(degrees)
            assert_holds(ours["offsets"], theirs["offsets"], ...)
            assert ours["held"]["offsets"]["data"].tolist() == [0, *(degrees * held).cumsum()]
            assert_holds(ours["neighbors"], theirs["neighbors"], kept)
            for name, array in theirs["attributes"].items():
                assert_holds(ours["attributes"][name], array, kept)
            if line := theirs.get("timeline"):
                for key in ("times", "neighbors"):
                    assert_holds(ours["timeline"][key], line[key], kept)
                ids = np.flatnonzero(kept)[ours["timeline"]["edge_ids"]["data"]]
                assert ids.tolist() == line["edge_ids"]["data"][kept].tolist()
            if ours["source"] == ours["target"]:
                targets = np.arange(70).repeat(degrees)
                loops = np.bincount(targets[targets == theirs["neighbors"]["data"]], minlength=70)
                assert ours["held"]["loops"]["data"].tolist() == loops.tolist() != [0] * 70
            num_edges += kept.sum()
        figures = summary["parts"][index]
        assert (figures["held_rows"], figures["held_edges"]) == (num_rows, num_edges)


def rows_of(values, ids):
    return values.gather(ids) if isinstance(values, stoker.Table) else values[ids]


def arrays_of(graph):
    for each in (*graph.node_sets.values(), *graph.edge_sets.values()):
        yield from each.attributes.values()
    for edges in graph.edge_sets.values():
        yield from (edges.offsets, edges.neighbors)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))]
)
def test_open_parts_rebuild_the_whole(tmp_path, clone):
    typed_graph().save(tmp_path / "whole")
    divide(tmp_path / "whole", tmp_path / "parts", 3)
    whole = stoker.open(tmp_path / "whole")
    assert (whole.part, whole.held_edges()) == (None, whole)
    for index in range(3):
        part = clone(stoker.open(tmp_path / f"parts/part-{index}"))
        assert (part.num_nodes, part.num_edges, part.source().part.index) == (108, 700, index)
        for ours, theirs in zip(arrays_of(part), arrays_of(whole), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if not isinstance(ours, Held):
                assert torch.equal(ours, theirs)
                continue
            ids = torch.arange(len(ours))
            positions = ours.positions(ids)
            here = positions >= 0
            assert here[ours.owners_of(ids) == index].all()
            assert torch.equal(ours.held_ids(), ids[here])
            assert torch.equal(rows_of(ours.values, positions[here]), rows_of(theirs, ids[here]))

        held, name = part.held_edges(), ("user", "to", "user")
        ids, edges = part.edge_sets[name].neighbors.held_ids(), held.edge_sets[name]
        data = held.to_pyg()
        assert torch.equal(data[name].edge_index, whole.to_pyg()[name].edge_index[:, ids])
        assert edges.timeline.is_of(held.topology(name), data[name].time, data["user"].time)


def test_nothing_reads_a_part_as_a_whole(parts, tmp_path):
    graph = stoker.open(parts / "part-1")
    x, neighbors = graph.nodes.attributes["x"], graph.edges.neighbors
    for read in (
        graph.to_pyg,
        lambda: graph.save(tmp_path / "saved"),
        lambda: graph.edges.edge_index(40),
        lambda: graph.with_features(torch.ones(40, 1)).to_pyg(),
        lambda: neighbors[:3],
        lambda: list(neighbors),
        lambda: neighbors.numpy(),
        lambda: np.asarray(x),
        lambda: np.from_dlpack(x),
        lambda: torch.cat([torch.ones(1, 2), x]),
        lambda: torch.ones(40, 2) + x,
        lambda: stoker.Table(x),
        lambda: divide(parts / "part-1", tmp_path / "saved", 2),
        lambda: write_order(parts / "part-1", lambda _: {}),
    ):
        with pytest.raises(InputError, match=r"needs a whole graph, but .* is part 1 of 2"):
            read()
    assert not (tmp_path / "saved").exists()
    with pytest.raises(InputError, match="in 2 parts, one for each rank, but this is a single"):
        stoker.open(parts)
    with pytest.raises(InputError, match="holds the parts of a graph"), read_store(parts):
        pass


def open_on_rank(rank, size, folder):
    def outcome(path):
        try:
            (graph := stoker.open(folder / path)).part.require_among(job_ranks())
        except InputError as error:
            return str(error)
        return repr(graph)

    paths = f"machine-{rank}", f"machine-{1 - rank}", "three", "mixed", "parts/part-0", "renamed"
    return [*map(outcome, paths)]


def test_each_rank_opens_its_own_part(parts, tmp_path, cli):
    for rank in range(2):
        shutil.copytree(parts / f"part-{rank}", tmp_path / f"machine-{rank}/part-{rank}")
        shutil.copytree(parts / f"part-{rank}", tmp_path / f"renamed/part-{1 - rank}")
    divide(tmp_path / "whole", tmp_path / "three", 3)
    divide(tmp_path / "whole", tmp_path / "mixed", 2, seed=1)
    shutil.rmtree(tmp_path / "mixed/part-0")
    shutil.copytree(parts / "part-0", tmp_path / "mixed/part-0")
    for rank, outcomes in enumerate(on_ranks(2, open_on_rank, tmp_path)):
        expected = (
            f"Graph(num_nodes=40, num_edges=300, part {rank} of 2)",
            f"part-{rank}, but this machine has only part-{1 - rank}",
            "in 3 parts, one for each rank, but there are 2 ranks",
            "of different partitions",
            "is part 0 of 2, but its process is rank 1 of 2",
            f"part-{rank} holds part {1 - rank}",
        )
        for outcome, text in zip(outcomes, expected, strict=True):
            assert text in outcome
    assert "of different partitions" in cli("info", tmp_path / "mixed")[2]
    assert "1 of the 2 parts" in cli("info", tmp_path / "machine-1")[1]


def test_only_a_partition_is_replaced_and_only_by_a_complete_one(parts, tmp_path):
    whole, before = tmp_path / "whole", loaded(parts / "part-0")["part"]
    for out, replace, message in [(parts, False, "--force"), (whole, True, "not a partition")]:
        with pytest.raises(InputError, match=message):
            divide(whole, out, 2, replace=replace)
    for stranger in (parts / "notes", parts / "part-1/notes"):
        stranger.touch()
        with pytest.raises(InputError, match=r"notes is not .* would delete it"):
            divide(whole, parts, 2, replace=True)
        stranger.unlink()
    with pytest.raises(InputError, match="is not a store, so it is never replaced"):
        plain_graph().save(parts)
    plain_graph().save(parts / "part-7")
    with pytest.raises(InputError, match="part-7 holds a whole graph and no part"):
        divide(whole, parts, 2, replace=True)
    shutil.rmtree(parts / "part-7")

    for path in sorted(whole.glob("*.npy")):  # Damage must not be copied under new checksums.
        good = path.read_bytes()
        path.write_bytes(good[:-1] + bytes([good[-1] ^ 1]))
        with pytest.raises(InputError, match=f"is damaged: .*{path.name}"):
            divide(whole, parts, 3, replace=True)
        path.write_bytes(good)
    assert loaded(parts / "part-0")["part"] == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["parts", "whole"]
    divide(whole, parts, 1, replace=True)
    assert [path.name for path in parts.iterdir()] == ["part-0"]
    assert stoker.open(parts).part.count == 1


def test_damage_to_a_part_is_found_and_crashes_nothing(parts, cli):
    for path in sorted((parts / "part-1").glob("*.npy")):
        good = path.read_bytes()
        path.write_bytes(good[: npy.DATA_OFFSET].ljust(len(good), b"\xf7"))
        status, _, error = cli("info", parts, "--verify")
        assert status == 2
        assert path.name in error
        assert cli("info", parts)[0] in (0, 2)
        if path.stem.endswith(("owners", "held_rows")):
            with pytest.raises(InputError, match=path.name):
                stoker.open(parts / "part-1")
        path.write_bytes(good)


def test_any_wrong_value_in_a_parts_manifest_is_an_error(parts):
    path = parts / "part-0/manifest.json"
    good = json.loads(path.read_text()) | {"crc32": "00000000"}
    nodes, edges = good["node_sets"][0], good["edge_sets"][0]
    edits = [(good, "version", 1), (good["part"], "index", 2), (good["part"], "count", 257)]
    edits += [(nodes["held"], "num_rows", 40), (edges["held"], "whole_edges", 1)]
    edits += [(nodes["held"], "rows", nodes["held"]["owners"]), (good, "part", None)]
    edits += [(edges["held"], "offsets", edges["held"]["loops"])]
    edits += [(each, "held", None) for each in (nodes, edges)]
    edits += [(nodes["attributes"]["x"], "whole_crc32", wrong) for wrong in (None, 1)]
    edits += [(nodes["attributes"]["y"], "whole_crc32", "0")]
    for holder in (good["part"], nodes["held"], edges["held"]):
        edits += [(holder, key, wrong) for key in holder for wrong in (None, 1.5)]
    for holder, key, wrong in edits:
        right, holder[key] = holder.get(key), wrong
        text = json.dumps(good)
        path.write_text(text.replace("00000000", f"{zlib.crc32(text.encode()):08x}", 1))
        with pytest.raises(InputError, match=r"is damaged: manifest\.json"):
            stoker.open(path.parent)
        holder[key] = right


def test_a_part_of_format_version_2_opens_for_ever(cli):
    graph = stoker.open(FIXTURE / "part-1")
    papers, writes = graph.node_sets["paper"], graph.edge_sets["author", "writes", "paper"]
    assert (graph.part.index, graph.part.count, graph.num_nodes, graph.num_edges) == (1, 2, 5, 3)
    assert (papers.attributes["y"].tolist(), papers.class_names) == ([1, -1, 0], ["=A1", "Zoë"])
    assert graph.ids("paper")[[2, 0]].tolist() == ["née", "007"]
    x = papers.attributes["x"]
    assert (x.owners.tolist(), x.held_ids().tolist()) == ([0, 0, 1], [1, 2])
    assert x.values.tolist() == [[2, -3], [4, 256]]
    assert (writes.offsets.tolist(), writes.neighbors.offsets.tolist()) == (
        [0, 1, 1, 3],
        [0, 0, 0, 2],
    )
    assert writes.neighbors.values.tolist() == [0, 1]
    assert writes.attributes["edge_weight"].values.tolist() == [1, 3]
    status, output, _ = cli("info", FIXTURE, "--verify")
    assert status == 0
    assert "2 nodes (0 to train), 2 edges; replicas of 1 rows and 0 edges" in " ".join(
        output.split()
    )
