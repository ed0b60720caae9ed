"""Planetoid's files are read as PyG reads them, but never unpickled."""

import json
import pickle
import random
import shutil
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse
from torch_geometric.io import read_planetoid_data

from stoker.importing import datasets
from stoker.importing.named import planetoid
from stoker.runtime.errors import InputError


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def citeseer(tmp_path):
    """Like the real one, it has nodes among the test nodes that have no row in any file."""
    generator, raw = np.random.default_rng(0), tmp_path / "root/CiteSeer/raw"
    raw.mkdir(parents=True)
    x = sparse.csr_matrix(generator.random((524, 6)).round(0) * generator.random((524, 6)))
    y = np.asfortranarray(np.eye(3)[generator.integers(3, size=524)])
    lists = {node: generator.integers(526, size=node % 4).tolist() for node in range(526)}
    parts = {"x": x[:9], "allx": x[:520], "tx": x[520:], "y": y[:9], "ty": y[520:]}
    parts |= {"ally": np.asfortranarray(y[:520]), "graph": defaultdict(list, lists)}
    for name, part in parts.items():
        (raw / f"ind.citeseer.{name}").write_bytes(pickle.dumps(part, 4))
    (raw / "ind.citeseer.test.index").write_text("525\n520\n523\n521\n")
    return raw


def assert_as_pyg_reads(name, raw):
    ours, theirs = datasets.load(name, raw.parents[1]).to_pyg(), read_planetoid_data(raw, name)
    for key, value in theirs.items():
        torch.testing.assert_close(ours[key], value, rtol=0, atol=0, msg=key)


def test_cora_is_pygs(cora):
    assert_as_pyg_reads("cora", cora / "Cora/raw")


def test_gaps_among_the_test_nodes_are_filled_as_by_pyg(citeseer):
    assert_as_pyg_reads("citeseer", citeseer)


def test_missing_files_are_downloaded(citeseer, tmp_path, monkeypatch):
    monkeypatch.setattr(planetoid, "URL", citeseer.as_uri())
    assert datasets.load("citeseer", tmp_path / "new").num_nodes == 526
    with pytest.raises(InputError, match="could not download PubMed"):
        datasets.load("pubmed", tmp_path / "new")


def test_a_run_can_make_nobody_run_code_or_write(cli, train, citeseer, tmp_path, monkeypatch):
    run, proof, root = tmp_path / "run", tmp_path / "proof", citeseer.parents[1]
    train("citeseer", "--root", root, "--epochs", 1, "--out", run)
    commands = ["predict", run, "--out", tmp_path / "p.npy"], ["train", "--resume", "--out", run]
    (root / "CiteSeer/processed").mkdir()
    torch.save(Touches(proof), root / "CiteSeer/processed/data.pt")
    assert [cli(*command)[0] for command in commands] == [0, 0]

    monkeypatch.setattr(planetoid, "URL", shutil.copytree(citeseer, tmp_path / "site").as_uri())
    for path in citeseer.iterdir():
        path.write_bytes(pickle.dumps(Touches(proof)))
    assert [cli(*command)[0] for command in commands] == [2, 2]

    document = json.loads((run / "settings.json").read_text())
    document["settings"]["root"] = str(tmp_path / "elsewhere")
    (run / "settings.json").write_text(json.dumps(document))
    assert all("give --root" in cli(*command)[2] for command in commands)
    assert not proof.exists() and not (tmp_path / "elsewhere").exists()
    assert cli(*commands[0], "--root", tmp_path / "elsewhere")[0] == 0


def test_damage_gives_a_graph_or_a_message(citeseer):
    generator, files = random.Random(0), sorted(citeseer.iterdir())
    for _ in range(150):
        path = generator.choice(files)
        whole = path.read_bytes()
        at = generator.randrange(min(len(whole), 300))
        path.write_bytes(whole[:at] + generator.randbytes(generator.randrange(3)) + whole[at + 1 :])
        with suppress(InputError):
            assert datasets.load("citeseer", citeseer.parents[1]).num_nodes > 520
        path.write_bytes(whole)
