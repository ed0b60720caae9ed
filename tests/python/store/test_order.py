"""Ordered rows, read with json and NumPy alone."""

import errno
import json
import os
import pickle
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import stoker
from stoker import InputError
from stoker.partitioning import lists, ordering
from stoker.store import npy, ordered
from stoker.store.ordered import write_order
from stoker.store.reader import read_store

FIXTURE = Path(__file__).with_name("version1.stoker")


def manifest_of(path):
    return json.loads((path / "manifest.json").read_text())


def checked_positions(path):
    """By node set and attribute, for each that has an ordered copy, which must be true."""
    found = {}
    for nodes in manifest_of(path)["node_sets"]:
        for name, array in nodes["attributes"].items():
            if copy := array.get("ordered"):
                rows, positions = (np.load(path / copy[k]["file"]) for k in ("rows", "positions"))
                assert sorted(positions) == [*range(nodes["num_nodes"])]
                assert rows[positions].tobytes() == np.load(path / array["file"]).tobytes()
                found[nodes["name"], name] = positions.tolist()
    return found


@pytest.fixture
def store(tmp_path):
    torch.manual_seed(0)
    data = Data(torch.randn(500, 3), torch.randint(500, (2, 2000)), y=torch.arange(500))
    data.image = stoker.Table(torch.randn(500, 3, 3), dtype="int8")
    stoker.Graph.from_pyg(data).save(tmp_path / "g")
    return tmp_path / "g"


@pytest.mark.parametrize(("chunk_bytes", "run_bytes"), [(1 << 24, 1 << 26), (500, 3000), (999, 1)])
def test_the_copy_has_the_rows_in_the_given_order(store, monkeypatch, cli, chunk_bytes, run_bytes):
    monkeypatch.setattr(npy, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(ordered, "_RUN_BYTES", run_bytes)
    order = np.random.default_rng(0).permutation(500)
    write_order(store, lambda _: {"node": order})
    positions = order.argsort().tolist()
    assert checked_positions(store) == {("node", "x"): positions, ("node", "image"): positions}
    assert cli("info", store, "--verify")[0] == 0


def test_reordering_changes_nothing_else(tmp_path, cli):
    store = Path(shutil.copytree(FIXTURE, tmp_path / "g"))
    graph = stoker.open(store)
    pickled, inode = pickle.dumps(graph), (store / "0-x.npy").stat().st_ino
    for _ in range(2):
        status, output, _ = cli("reorder", store, "--json")
        assert (status, json.loads(output)["format_version"]) == (0, 1)
    assert checked_positions(store).keys() == {("paper", "x"), ("author", "small")}
    assert (store / "0-x.npy").stat().st_ino == inode
    assert "and an ordered copy" in " ".join(cli("info", store, "--verify")[1].split())
    assert cli("reorder", store, "--remove")[0] == 0
    files = {path.name: path.read_bytes() for path in store.glob("*.npy")}
    assert files == {path.name: path.read_bytes() for path in FIXTURE.glob("*.npy")}
    assert manifest_of(store) | {"crc32": 0} == manifest_of(FIXTURE) | {"crc32": 0}
    assert pickle.loads(pickled).num_edges == 3


def test_readers_permissions_and_strangers_are_undisturbed(store, cli, monkeypatch):
    document = manifest_of(store) | {"crc32": "00000000", "later": {"file": "9-positions.npy"}}
    text = json.dumps(document, indent=1) + "\n"
    sealed = text.replace("00000000", f"{zlib.crc32(text.encode()):08x}", 1)
    (store / "manifest.json").write_text(sealed)
    for name in ("README", "9-positions.npy", "20-notes.npy"):
        (store / name).touch()
    files = {path.name for path in store.iterdir()}
    for path in (*store.iterdir(), store):
        path.chmod(0o750)
    (store / "30-ordered_x.npy").touch()  # As a kill leaves it.
    monkeypatch.chdir(store)
    with read_store(store) as reader:
        assert cli("reorder", ".")[0] == 0
        reader.verify()
    assert not (store / "30-ordered_x.npy").exists()
    assert {path.stat().st_mode & 0o777 for path in (*store.iterdir(), store)} == {0o750}
    with read_store(store) as later:
        assert later.digest == reader.digest
        assert cli("reorder", ".", "--remove")[0] == 0
        with pytest.raises(InputError, match="replaced or deleted while it was being read"):
            later.verify()
    assert {path.name for path in store.iterdir()} == files
    assert (store / "manifest.json").read_text() == sealed


def test_a_store_outlives_the_loss_of_its_copy(store, cli):
    assert cli("reorder", store)[0] == 0
    next(store.glob("*-ordered_x.npy")).unlink()
    with pytest.raises(InputError, match=r"ordered_x.npy is missing.* --remove`"):
        stoker.open(store)
    assert cli("reorder", store, "--remove")[0] == 0
    assert cli("info", store, "--verify")[0] == 0


def test_a_full_disk_leaves_the_last_order(store, monkeypatch, cli):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_order(store, lambda _: {"node": np.arange(500)[::-1]})
    before = checked_positions(store), sorted(store.iterdir())
    for owner, name, named in (
        (npy.ArrayWriter, "append", store),
        (Path, "write_bytes", store / "manifest.json"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, fail)
            assert f"{named}: No space" in cli("reorder", store)[2]
        assert (checked_positions(store), sorted(store.iterdir())) == before


def test_a_pickle_outlives_reordering(store, cli):
    before = pickle.dumps(graph := stoker.open(store))
    assert cli("reorder", store)[0] == 0
    for pickled in (before, pickle.dumps(graph), pickle.dumps(stoker.open(store))):
        assert len(pickled) < 5000
        assert torch.equal(pickle.loads(pickled).to_pyg().x, graph.to_pyg().x)


def test_hot_rows_come_first_then_communities_and_unread_rows_last(tmp_path, monkeypatch, cli):
    monkeypatch.setattr(lists, "WINDOW_NODES", 100)
    torch.manual_seed(0)
    groups = torch.randperm(1280).view(64, 20)  # Each is a clique. Half have a training node.
    pairs = torch.cat([torch.cartesian_prod(group, group) for group in groups])
    training = torch.zeros(1280, dtype=torch.bool).index_fill(0, groups[:32, 0], True)
    data = Data(torch.randn(1280, 2), pairs.T.contiguous(), train_mask=training)
    stoker.Graph.from_pyg(data).save(tmp_path / "g")
    assert cli("reorder", tmp_path / "g", "--fanout", "2")[0] == 0
    positions = torch.tensor(checked_positions(tmp_path / "g")["node", "x"])[groups]
    assert sorted(positions[:32, 0].tolist()) == [*range(32)]
    assert positions[:32, 1:].max() < 640 <= positions[32:].min()
    for together in (positions[:32, 1:], positions[32:]):
        assert (together.sort().values.diff() == 1).all()


def test_the_order_is_that_of_its_keys(monkeypatch):
    monkeypatch.setattr(lists, "WINDOW_NODES", 300)
    random, never = np.random.default_rng(0), ordering._NEVER
    grades = random.integers(never - 9, never + 1, size=1000).astype(np.uint16)
    grades[:50] = random.integers(9, size=50)
    groups = random.choice(np.int32([0, 1, 2**16, 2**16 + 1, 2**17]), 1000)
    of_groups = random.integers(2, size=2**17 + 1).astype(np.uint16) * never
    keys = grades, groups, of_groups[groups], grades == never, grades > 9
    assert ordering._order(grades, groups, of_groups).tolist() == np.lexsort(keys).tolist()


def test_a_refusal_or_a_failure_leaves_the_store_as_it_was(store, tmp_path, cli):
    def interrupt(_):
        raise KeyboardInterrupt

    stoker.Graph.from_pyg(Data(num_nodes=3)).save(tmp_path / "bare")
    before = sorted(store.iterdir())
    with pytest.raises(KeyboardInterrupt):
        write_order(store, interrupt)
    with (store / "0-x.npy").open("r+b") as file:
        os.pwrite(file.fileno(), b"oops", 5000)
    for arguments, message in {
        (store,): "the checksum is wrong for 0-x.npy",
        (store, "--memory", "1MB"): "--memory is",
        (store, "--fanout", "a"): "--fanout is 'a'",
        (tmp_path / "bare",): "has no features",
        (tmp_path / "nothing", "--remove"): "is not a store",
    }.items():
        status, _, error = cli("reorder", *arguments)
        assert status == 2
        assert message in error
    assert sorted(store.iterdir()) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bare", "g"]


def test_verify_reads_the_copy(store, cli):
    assert cli("reorder", store)[0] == 0
    for array in manifest_of(store)["node_sets"][0]["attributes"]["x"]["ordered"].values():
        with (store / array["file"]).open("r+b") as file:
            os.pwrite(file.fileno(), b"oops", 5000)
        assert array["file"] in cli("info", store, "--verify")[2]
    with pytest.raises(InputError, match="order of the rows of x is damaged"):
        stoker.open(store).save(store)


def test_save_keeps_the_order_and_never_a_stale_copy(store, tmp_path, cli):
    assert cli("reorder", store)[0] == 0
    graph, positions = stoker.open(store), checked_positions(store)
    graph.nodes.attributes["x"] += 1
    graph.save(tmp_path / "changed")
    assert checked_positions(tmp_path / "changed") == positions
    stoker.Graph.from_pyg(graph.to_pyg().subgraph(torch.arange(9))).save(tmp_path / "less")
    assert checked_positions(tmp_path / "less") == {}
