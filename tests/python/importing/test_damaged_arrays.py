"""An array that promises more than it holds, or than is allowed, is refused before it is read."""

import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from stoker.importing.arrays import files, sparse
from stoker.runtime.errors import InputError


def refusal(importer, flag, argument):
    return importer.error(importer.file("e.csv", "0,1\n"), flag, argument)


def npy_bytes(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def header(descr, shape):
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


def archive(content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("a.npz", "w", method) as file:
        file.writestr("a.npy", content)
    return "a.npz"


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((2 * 10**9, 2), "claims 2,000,000,000 by 2 values"),
        ((10**8, 1), "claims 100,000,000 nodes"),
        ((2, 2 * 10**9), "2,000,000,000 columns"),
        ((10**5, 10**5), "stored dense"),
    ],
)
def test_a_few_sparse_bytes_cannot_claim_a_huge_matrix(importer, shape, message):
    scipy.sparse.save_npz("x.npz", scipy.sparse.coo_array(([1.0], ([0], [0])), shape))
    assert message in refusal(importer, "--features", "x.npz")


@pytest.mark.parametrize(
    "damage",
    [
        {"indices": [10**6]},
        {"indices": [-5]},
        {"indptr": [0, 10**6, 0]},
        {"indptr": np.zeros(0, int)},
        {"format": "lil"},
        {"format": 7},
        {"shape": [2, 2, 2]},
        {"shape": [2.5, 2]},
        {"indices": [0.7]},
        {"format": "bsr", "data": np.zeros((1, 0, 0))},
        {"data": [1j]},
        {"data": ["one"]},
    ],
    ids=str,
)
def test_a_sparse_matrix_is_checked_before_scipy_converts_it(importer, damage):
    parts = {"format": "csc", "shape": [2, 2], "data": [1.0], "indices": [0], "indptr": [0, 1, 1]}
    np.savez("x.npz", **parts | damage)
    assert "x.npz" in refusal(importer, "--features", "x.npz")


def test_a_sparse_matrix_must_fit_in_memory(importer, monkeypatch):
    monkeypatch.setattr(sparse, "available_memory", lambda: 10_000)
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array(np.ones((40, 40))))
    assert "read whole" in refusal(importer, "--features", "x.npz")


def test_packed_zeros_vouch_for_only_so_many_nodes(importer):
    count = 20_000_000
    name = archive(header("|i1", (count,)) + bytes(count))
    assert "claims 20,000,000 nodes" in refusal(importer, "--label", name)
    assert "but there are 2 nodes" in refusal(importer, "--split", ",".join([name] * 3))


def test_an_archive_cannot_claim_more_than_it_holds(importer):
    start = header("<f4", (10**6, 100))
    data = bytearray(Path(archive(start)).read_bytes())
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, len(start) + 4 * 10**8)
    assert "does not hold" in refusal(importer, "--features", importer.file("a.npz", bytes(data)))


@pytest.mark.parametrize(
    ("content", "method", "message"),
    [
        (npy_bytes(np.zeros(2)), zipfile.ZIP_BZIP2, "NumPy does not use"),
        (npy_bytes(np.zeros(2, "U5000")), zipfile.ZIP_DEFLATED, "texts of 20,000 bytes"),
        (b"\x93NUMPY\2\0\xff\xff\xff\x7f" + b" " * 10**5, zipfile.ZIP_DEFLATED, "damaged"),
        (b"\x93NUMPY\1\0\x28\x23" + b"-" * 8999 + b"1", zipfile.ZIP_STORED, "damaged"),
        (header("<f4", (0, 10**30)), zipfile.ZIP_STORED, "damaged"),
        (header("<U1", (2,)) + b"\xff" * 8, zipfile.ZIP_STORED, "damaged"),
    ],
    ids=["bzip2", "long texts", "long header", "deep header", "empty but vast", "no characters"],
)
def test_a_header_is_held_to_limits(importer, content, method, message):
    assert message in refusal(importer, "--label", archive(content, method))


@pytest.mark.parametrize("kind", ["npy", "npz", "csr", "coo"])
def test_random_damage_is_read_or_refused(tmp_path, kind):
    x, random = np.arange(12.0).reshape(4, 3), np.random.default_rng(0)
    path = tmp_path / ("x.npy" if kind == "npy" else "x.npz")
    if kind in ("csr", "coo"):
        scipy.sparse.save_npz(path, scipy.sparse.coo_array(x).asformat(kind))
    else:
        (np.save if kind == "npy" else np.savez_compressed)(path, x.T)
    whole, refused = np.fromfile(path, np.uint8), 0
    for _ in range(150):
        data = whole.copy()
        data[random.integers(0, len(data), 2)] = random.integers(0, 256, 2)
        data.tofile(path)
        try:
            rows = files.open_array(str(path), tmp_path)
            assert rows.whole().shape == (rows.count, rows.width)
        except InputError:
            refused += 1
    assert 0 < refused < 150
