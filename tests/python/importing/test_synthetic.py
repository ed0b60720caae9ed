import json

import numpy as np
import pytest
import scipy.sparse

from oracles import stores
from stoker.importing.named.synthetic import SHAPES, generate
from stoker.store import npy


def arrays_of(path):
    return {k: v for k, v in vars(stores.read(path)).items() if isinstance(v, np.ndarray)}


@pytest.fixture(scope="module")
def products(tmp_path_factory):
    path = tmp_path_factory.mktemp("products") / "g"
    generate(SHAPES["products"].scaled(0.01), path)
    g = arrays_of(path)
    g["matrix"] = scipy.sparse.csr_array(
        (np.ones(len(g["neighbors"])), g["neighbors"], g["offsets"])
    )
    return g


def test_edges_are_symmetric_heavy_tailed_and_shuffled(products):
    matrix, degrees = products["matrix"].copy(), np.diff(products["offsets"])
    assert (len(degrees), degrees.sum()) == (24_490, 1_237_183)
    assert (matrix != matrix.T).nnz == 0
    assert (np.median(degrees), degrees.max()) == (26, 1750)
    targets = products["targets"]
    assert abs(np.corrcoef(targets, products["neighbors"])[0, 1]) < 0.02
    assert abs(np.corrcoef(np.arange(len(degrees)), degrees)[0, 1]) < 0.02
    same_class = products["y"][targets] == products["y"][products["neighbors"]]
    assert same_class.mean() == pytest.approx(0.8, abs=0.01)


def test_neighbours_tell_the_class_far_better_than_own_features(products):
    def accuracy(x):
        y, train, test = products["y"], products["train_mask"], products["test_mask"]
        weights = np.linalg.lstsq(x[train], np.eye(47)[y[train]], rcond=None)[0]
        return np.mean((x[test] @ weights).argmax(1) == y[test])

    means = products["matrix"] @ products["x"] / np.diff(products["offsets"])[:, None]
    assert 2 / 47 < accuracy(products["x"]) < 0.35
    assert accuracy(means) > 0.8


def test_the_seed_alone_decides_the_graph(tmp_path, monkeypatch):
    shape = SHAPES["demo"].scaled(0.1)
    generate(shape, tmp_path / "a")
    generate(shape, tmp_path / "other", seed=1)
    monkeypatch.setattr(npy, "CHUNK_BYTES", 1000)
    generate(shape, tmp_path / "b")
    a, b, other = (arrays_of(tmp_path / name) for name in ("a", "b", "other"))
    assert all(np.array_equal(a[key], b[key]) for key in a)
    assert not any(np.array_equal(a[key], other[key]) for key in a)


def test_a_narrow_dtype_rounds_the_same_features(cli, tmp_path):
    for dtype in ("float32", "float16"):
        output = cli(
            "generate", "demo", "--scale", 0.1, "--dtype", dtype, "--out", tmp_path / dtype
        )[1]
    assert "float32 [1000, 32] as float16" in output
    wide, narrow = (stores.read(tmp_path / dtype).x for dtype in ("float32", "float16"))
    assert np.array_equal(wide.astype(np.float16), narrow)


def test_papers_have_labels_only_in_their_splits(cli, tmp_path):
    _, out, _ = cli("generate", "papers100m", "--scale", 1e-4, "--out", tmp_path / "g", "--json")
    summary, g = json.loads(out), arrays_of(tmp_path / "g")
    assert (summary["num_nodes"], summary["num_edges"]) == (11_106, 323_137)
    assert summary["node_sets"][0]["splits"] == {"train": 121, "val": 12, "test": 22}
    assert np.array_equal(g["y"] >= 0, g["train_mask"] | g["val_mask"] | g["test_mask"])


@pytest.mark.parametrize("name", SHAPES)
def test_small_scales_keep_the_exact_edge_count(tmp_path, name):
    for nodes in (200, 333, 2001):
        shape = SHAPES[name].scaled(nodes / SHAPES[name].num_nodes)
        generate(shape, tmp_path / "g", replace=True)
        assert len(arrays_of(tmp_path / "g")["neighbors"]) == shape.num_edges


@pytest.mark.parametrize("scale", ["0", "-1", "nan", "1e9"])
def test_an_impossible_scale_is_refused(cli, tmp_path, scale):
    status, _, error = cli("generate", "products", "--scale", scale, "--out", tmp_path / "g")
    assert status == 2
    assert "--scale" in error
