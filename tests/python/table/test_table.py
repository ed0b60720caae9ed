import copy
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import stoker
from oracles.batches import random_data
from stoker import InputError, Table

PLACES = [
    {"location": "host", "device": "cpu"},
    {"location": "disk"},
    {"location": "disk", "cache": 300},
    {"location": "host", "device": "cuda"},
    {"location": "host", "device": "cuda", "cache": 300},
    {"location": "device"},
]
everywhere = pytest.mark.parametrize(
    "place", PLACES, ids=lambda place: "-".join(map(str, place.values()))
)


def table_of(rows, **options):
    table = Table(rows, **options)
    table.fill_cache(torch.arange(len(rows)) % 7)
    return table


@everywhere
@settings(max_examples=20)
@given(
    shape=st.sampled_from([(), (1,), (3,), (8,), (33,), (2, 5), (0,)]),
    dtype=st.sampled_from([torch.float32, torch.int64, torch.bfloat16, torch.uint8, torch.bool]),
    ids=st.lists(st.integers(0, 69), max_size=40),
    written=st.lists(st.integers(0, 69), max_size=40),
)
def test_gather_and_scatter_match_indexing(host_gpu, place, shape, dtype, ids, written):
    rows = (torch.randn(70, *shape) * 3).abs().to(dtype)
    table, expected = table_of(rows, **place), rows.clone()
    assert (table.shape, table.dtype, table.location) == (rows.shape, dtype, place["location"])
    assert torch.equal(table.gather(ids), rows[torch.tensor(ids, dtype=torch.long)])

    new = (torch.randn(len(written), *shape) * 3).abs().to(dtype)
    table.scatter(written, new)
    assert torch.equal(rows, expected)
    for row, values in zip(written, new, strict=True):
        expected[row] = values
    assert torch.equal(table.gather(torch.arange(70)), expected)


def narrowed(rows, dtype):
    if dtype != "int8":
        return rows.to(getattr(torch, dtype)).float()
    scale = rows.abs().amax(1, keepdim=True) / 127
    return (rows / scale).nan_to_num().round() * scale


@everywhere
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
@pytest.mark.parametrize("width", [1, 7, 32])
def test_narrow_rows_come_back_widened(host_gpu, place, dtype, width):
    random = torch.Generator().manual_seed(width)
    rows = torch.randn(50, width, generator=random) * torch.logspace(-6, 3, 50)[:, None]
    rows[3] = 0
    table, ids = table_of(rows, dtype=dtype, **place), torch.randperm(50)
    assert table.nbytes == 50 * (4 + -(-width // 4) * 4 if dtype == "int8" else 2 * width)
    assert torch.equal(table.gather(ids), narrowed(rows, dtype)[ids])
    for out in (torch.float16, torch.bfloat16, torch.float64):
        assert torch.equal(table.gather(ids, out), narrowed(rows, dtype)[ids].to(out))
    table.scatter(ids, rows)
    assert torch.equal(table.gather(ids), narrowed(rows, dtype))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float16", 65520),
        ("bfloat16", 3.4e38),
        ("int8", np.inf),
        ("int8", np.nan),
        ("float32", 1e39),
    ],
)
def test_a_value_that_does_not_fit_is_an_error(dtype, value):
    rows = np.ones((5, 3))
    table = Table(rows, dtype=dtype)
    rows[4, 1] = value
    with pytest.raises(InputError, match=f"row 4, column 1 is .*, which {dtype} cannot hold"):
        Table(rows, dtype=dtype)
    with pytest.raises(InputError, match="cannot hold"):
        table.scatter(range(5), rows * 2)
    assert torch.equal(table.gather(range(5)), torch.ones(5, 3, dtype=torch.float64))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rows_of_no_width_can_be_narrowed(dtype):
    assert Table(torch.zeros(5, 0), dtype=dtype).gather([1, 4]).shape == (2, 0)


def test_the_largest_values_that_fit_stay_finite():
    for dtype, value in (("float16", 65519), ("int8", torch.finfo(torch.float32).max)):
        assert Table(torch.tensor([[value, -value, 0.0]]), dtype=dtype).gather([0]).isfinite().all()


@everywhere
def test_bad_ids_and_rows_are_named(host_gpu, place):
    table = table_of(torch.zeros(40, 2, dtype=torch.int32), **place)
    for wrong in (40, -1):
        message = rf"ids\[1\] is {wrong}, but the table has 40 rows"
        with pytest.raises(InputError, match=message):
            table.gather([0, wrong])
        with pytest.raises(InputError, match=message):
            table.scatter([0, wrong], torch.ones(2, 2, dtype=torch.int32))
    with pytest.raises(InputError, match=r"these ids need \[1, 2\]"):
        table.scatter([0], torch.ones(1, 3, dtype=torch.int32))
    with pytest.raises(InputError, match="the table holds"):
        table.scatter([0], torch.full((1, 2), 0.5))
    with pytest.raises(InputError, match="must be integers"):
        table.gather([0.5])
    assert not table.gather(torch.arange(40).view(4, 10)).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"location": "gpu"}, "must be device, host or disk"),
        ({"dtype": "int4"}, "must be one of"),
        ({"dtype": "float16"}, "only floats"),
        ({"cache": "big"}, "cache is 'big'"),
        ({"location": "device", "device": "cpu"}, "cannot be kept on the GPU"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        Table(torch.arange(4), **options)


def test_large_gathers_match_indexing():
    rows, ids = torch.randn(9000, 260), torch.randint(9000, (20_000,))
    for location in ("host", "disk"):
        assert torch.equal(Table(rows, location).gather(ids), rows[ids])
        assert torch.equal(Table(rows, location).gather(ids[:50]), rows[ids[:50]])


@pytest.fixture
def stored(tmp_path):
    stoker.Graph.from_pyg(random_data(0, 3000)).save(tmp_path / "g")
    [file] = (tmp_path / "g").glob("*-x.npy")
    return stoker.open(tmp_path / "g"), file


@pytest.mark.parametrize("location", ["host", "disk"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_copy_of_a_store_made_in_many_pieces_is_whole(stored, monkeypatch, location, dtype):
    monkeypatch.setattr("stoker.table.chunks._CHUNK_BYTES", 1000)
    graph, file = stored
    table = Table(graph.nodes.attributes["x"], location, dtype=dtype)
    table.scatter([0], torch.ones(1, 5))
    expected = np.load(file).astype(dtype)
    expected[0] = 1
    assert (table.gather(torch.arange(3000)).numpy() == expected).all()


def test_scatter_never_changes_a_store(stored):
    graph, file = stored
    before, table = np.load(file), Table(graph.nodes.attributes["x"], "disk")
    table.scatter([5], torch.ones(1, 5))
    assert table.gather([4, 5]).tolist() == [before[4].tolist(), [1] * 5]
    assert (np.load(file) == before).all()


def test_a_file_cut_short_raises_from_the_loader(stored):
    graph, file = stored
    loader = stoker.NeighborLoader(graph, [2], batch_size=100)
    loader.data.x = Table(loader.data.x, "disk")
    os.truncate(file, 30_000)
    with pytest.raises(InputError, match="cut short while in use"):
        list(loader)


def test_a_failed_read_raises(tmp_path):
    table = Table(torch.ones(9, 2), "disk")
    folder = os.open(tmp_path, os.O_RDONLY)
    os.dup2(folder, table.home.file.uncached.descriptor)
    os.close(folder)
    with pytest.raises(IsADirectoryError, match=f"cannot read {tmp_path}: Is a directory"):
        table.gather([3])


@everywhere
def test_a_deep_copy_has_rows_of_its_own(host_gpu, place):
    table = table_of(torch.ones(9, 2), dtype="float16", **place)
    twin = copy.deepcopy(table)
    table.scatter([0], torch.zeros(1, 2))
    assert repr(twin) == repr(table) and twin.gather([0]).tolist() == [[1, 1]]
