import json
import os
import pickle
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import stoker
from stoker import InputError
from stoker._native.engine.store import check_manifest
from stoker.store import manifest, npy
from stoker.store.reader import read_store
from stoker.store.writer import write_store

FIXTURE = Path(__file__).with_name("version1.stoker")


@pytest.fixture
def store(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "g"))


def test_a_store_of_format_version_1_opens_for_ever(cli):
    graph = stoker.open(FIXTURE)
    data, papers = graph.to_pyg(), graph.node_sets["paper"]
    assert data["paper"].x.dtype == torch.bfloat16
    assert data["paper"].x.tolist() == [[0.5, 1], [2, -3], [4, 256]]
    assert data["paper"].train_mask.tolist() == [True, False, False]
    assert (data["paper"].y.tolist(), papers.class_names) == ([1, -1, 0], ["=A1", "Zoë"])
    assert papers.original_ids(torch.tensor([2, 0])) == ["née", "007"]
    assert graph.node_sets["author"].original_ids(torch.tensor([1])) == [2**53 + 1]
    assert data["writes"].edge_index.tolist() == [[1, 0, 1], [0, 2, 2]]
    assert data["writes"].edge_weight.tolist() == [2, 1, 3]
    assert data["author"].narrow.tolist() == [[0.25], [-8]]
    assert data["author"].small.tolist() == [[127, -1, 0, 3, 4], [-254, 2, 0, 0, 0]]
    assert data["author"].small.dtype == torch.float32
    assert (data.name, data.scale.item()) == ("fixture", 1.5)

    status, output, _ = cli("info", FIXTURE, "--verify", "--json")
    summary = json.loads(output)
    counts = [summary[f"num_{key}"] for key in ("nodes", "edges", "features", "classes")]
    assert (status, counts) == (0, [5, 3, 2, 2])
    degrees = {"min": 0, "median": 1, "p90": 2, "p99": 2, "max": 2, "mean": 1, "zero": 1}
    assert summary["edge_sets"][0]["in_degree"] == degrees
    assert "3 of type author, writes, paper" in cli("info", FIXTURE)[1]


def test_a_homogeneous_store_of_format_version_1_opens_for_ever():
    data = stoker.open(FIXTURE.with_name("version1-homogeneous.stoker")).to_pyg()
    assert data.edge_index.tolist() == [[2, 0, 1], [0, 1, 1]]
    assert (data.x.dtype, data.x.tolist()) == (torch.float32, [[0.5], [-2], [256]])


def test_what_would_not_open_as_it_was_saved_is_refused(store):
    graph = stoker.open(store)
    graph.metadata["notes"] = {"classes": [{0: "spam"}]}
    with pytest.raises(InputError, match="keyed by text"):
        graph.save(store)
    graph.metadata = {"paper": 1}
    with pytest.raises(InputError, match="cannot be saved: 'paper' names a part"):
        graph.save(store)
    assert stoker.open(store).metadata.keys() == {"name", "scale"}


def test_a_manifest_over_a_gibibyte_is_neither_written_nor_read(store):
    with pytest.raises(InputError, match="the limit"):
        check_manifest(bytes(2**30 + 1))  # Zeros that nothing reads take no memory.
    os.truncate(store / "manifest.json", 2**30 + 1)
    with pytest.raises(InputError, match="larger than 1 GiB"):
        stoker.open(store)


def test_values_that_only_python_writes_come_back(store):
    graph = stoker.open(store)
    values = {"path": "a\udc80\ud800😀\\ud800", "bits": -(2**2048), "text": '"[:\0' * 200}
    graph.metadata = {"notes": values}
    graph.save(store)
    assert stoker.open(store).metadata == {"notes": values}


def test_a_path_that_is_no_store_is_named_whatever_its_bytes(tmp_path):
    (tmp_path / "file").touch()
    for name, problem in {
        "\udcff": "does not exist",
        "file": "is not a folder",
        "": "has no",
    }.items():
        with pytest.raises(InputError) as caught:
            stoker.open(tmp_path / name)
        assert f"{tmp_path / name} is not a store: it {problem}" in str(caught.value)


def test_verify_finds_any_flipped_bit(store):
    random = np.random.default_rng(0)
    for path in sorted(store.iterdir()):
        good = path.read_bytes()
        places = [*range(npy.DATA_OFFSET, len(good)), *random.integers(len(good), size=20)]
        for place in range(len(good)) if path.suffix == ".json" else places:
            with path.open("r+b", buffering=0) as file:
                os.pwrite(file.fileno(), bytes([good[place] ^ 1 << random.integers(8)]), place)
                with pytest.raises(InputError), read_store(store) as opened:
                    opened.verify()
                os.pwrite(file.fileno(), good[place : place + 1], place)


def test_every_truncated_or_missing_file_is_named(cli, store):
    for path in sorted(store.iterdir()):
        good = path.read_bytes()
        for damage in (lambda p: os.truncate(p, p.stat().st_size - 2), Path.unlink):
            damage(path)
            status, _, error = cli("info", store)
            assert status == 2
            assert path.name in error
        path.write_bytes(good)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "upgrade Stoker"),
        ('"version": 1', '"version": 2', "parts, and only they"),
        ('"version": 1', '"version": 0', "no format version 0"),
        ('"num_nodes": 3', '"num_nodes": 4', "there are 4 nodes"),
        ('"num_nodes": 3', '"num_nodes": "3"', 'num_nodes is "3"'),
        ('"num_nodes": 3', '"num_nodes": -3', "num_nodes is -3"),
        ('"num_nodes": 3', '"num_nodes": 4, "num_nodes": 3', "a key twice"),
        ('"num_nodes": 3,', "", "lacks the key 'num_nodes'"),
        ('"0-x.npy"', '"../0-x.npy"', "inside the store"),
        ('"0-x.npy"', '"/0-x.npy"', "inside the store"),
        ('"bfloat16"', '"object"', "unknown dtype"),
        ('"int32"', '"float32"', "must be int32 or int64"),
        ('"source": "author"', '"source": "editor"', "not listed"),
        ('"=A1"', '"A1"', "checksum"),
        ('"encoding": "int8"', '"encoding": "float16"', "cannot hold"),
        ("{", "[" * 100_000, "more than 100 deep"),
        ("{", "{,", "not valid JSON"),
        ("\n}\n", "\n}\0", "not valid JSON"),
        ('"version": 1', '"version": 1e999', "too large"),
    ],
    ids=lambda value: value[:16],
)
def test_an_edited_manifest_is_a_clear_error(store, old, new, message):
    path = store / "manifest.json"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        stoker.open(store)


def rewrite(store, change):
    """Edits the manifest as its writer might have, with the right checksum."""
    document = json.loads((FIXTURE / "manifest.json").read_text()) | {"crc32": "00000000"}
    change(document)
    text = json.dumps(document)
    checksum = f"{zlib.crc32(text.encode()):08x}"
    (store / "manifest.json").write_text(text.replace("00000000", checksum, 1))


def test_keys_that_a_later_release_adds_are_skipped(store):
    def add_keys(document):
        papers = document["node_sets"][0]
        for entry in (document, papers, papers["ids"], papers["attributes"]["x"]):
            entry["later"] = {"file": "../anything"}
        papers["schema"] = {"y": {"role": "label", "kind": "class", "later": 1}}

    rewrite(store, add_keys)
    assert stoker.open(store).to_pyg()["paper"].x.tolist() == [[0.5, 1], [2, -3], [4, 256]]


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["metadata"]["values"].update(notes=nested(500)), "more than 100 deep"),
        (lambda m: m["node_sets"][0].update(name=nested(500)), "more than 100 deep"),
        (lambda m: m["node_sets"][0].update(schema={"z": {}}), "'z', which is no attribute"),
        (lambda m: m["node_sets"][0].update(schema={"y": {"role": ""}}), "lacks the key 'kind'"),
        (lambda m: m["metadata"]["values"].update(author=1), "'author' names a part"),
        (lambda m: m["node_sets"][0]["metadata"]["values"].update(num_nodes="a"), "names a part"),
        (lambda m: m["edge_sets"][0]["metadata"]["values"].update(adj_t=[1]), "names a part"),
        (
            lambda m: m["node_sets"][1]["attributes"]["narrow"]["narrowed"].update(
                row_shape=[1] * 70
            ),
            "impossible row shape",
        ),
    ],
)
def test_a_manifest_that_would_fail_later_does_not_open(store, change, message):
    rewrite(store, change)
    with pytest.raises(InputError, match=message):
        stoker.open(store)


def test_a_value_of_the_wrong_type_anywhere_in_the_manifest_is_an_error(store):
    def places(value):
        keys = value if isinstance(value, dict) else range(len(value) * isinstance(value, list))
        for key in keys:
            yield value, key
            if isinstance(value[key], dict | list) and key != "values":
                yield from places(value[key])

    def replace(number, document):
        holder, key = list(places(document))[number]
        holder[key] = 1.5

    for number, _ in enumerate(places(json.loads((store / "manifest.json").read_text()))):
        rewrite(store, lambda document, number=number: replace(number, document))
        with pytest.raises(InputError):
            stoker.open(store)


def test_values_that_can_be_saved_are_shallow_enough_to_open(store):
    graph, circle = stoker.open(store), []
    circle.append(circle)
    metadata = graph.node_sets["paper"].metadata
    metadata["notes"] = nested(95)
    graph.save(store)
    assert stoker.open(store).node_sets["paper"].metadata["notes"] == nested(95)
    for value in (nested(96), circle):
        metadata["notes"] = value
        with pytest.raises(InputError, match="notes has lists or dicts nested more than 95"):
            graph.save(store)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    "write", [lambda file, value: np.save(file, np.array([value])), lambda f, v: pickle.dump(v, f)]
)
def test_nothing_in_a_store_is_unpickled(cli, store, write):
    size = (store / "0-x.npy").stat().st_size
    with (store / "0-x.npy").open("wb") as file:
        write(file, Touch(store.parent / "ran"))
        file.truncate(size)
    with pytest.raises(InputError, match="does not start with the header"):
        stoker.open(store)
    assert cli("info", store, "--verify")[0] == 2 and not (store.parent / "ran").exists()


def test_links_and_pipes_are_not_opened(store):
    (store / "0-x.npy").rename(store.parent / "outside.npy")
    (store / "0-x.npy").symlink_to(store.parent / "outside.npy")
    with pytest.raises(InputError, match="symbolic link"):
        stoker.open(store)
    (store / "0-x.npy").unlink()
    os.mkfifo(store / "0-x.npy")
    with pytest.raises(InputError, match="not a regular file"):
        stoker.open(store)


def test_a_store_larger_than_memory_opens(tmp_path):
    shape = [1, 2**40]
    with write_store(tmp_path / "g", replace=False) as writer:
        x = writer.begin("x", "uint8").finish(shape)
        offsets = writer.write("offsets", np.zeros(2, np.int64))
        edges = manifest.Edges(*manifest.EDGE_TYPE, offsets, writer.begin("n", "int32").finish())
        writer.describe(manifest.Manifest([manifest.Nodes("node", 1, {"x": x})], [edges]))
    os.truncate(tmp_path / "g" / x.file, npy.DATA_OFFSET + x.nbytes)  # a hole takes no disk
    assert stoker.open(tmp_path / "g").nodes.attributes["x"][0, -1] == 0


@pytest.mark.parametrize(("name", "value"), [("offsets", 2**40), ("neighbors", -5)])
def test_damaged_edges_are_an_error_in_the_loader(store, name, value):
    values = np.load(next(store.glob(f"*-{name}.npy")), mmap_mode="r+")
    values[1] = value
    values.flush()
    with pytest.raises(InputError):
        list(stoker.NeighborLoader(stoker.open(store), [-1], input_nodes="paper"))
