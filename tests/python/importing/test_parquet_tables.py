import datetime as dt
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stoker.importing.readers import parquet, parquet_file


def write(name, columns, **options):
    """`columns` are pairs, so that names may repeat."""
    names, values = zip(*columns, strict=True)
    arrays = [v if isinstance(v, pa.Array) else pa.array(v) for v in values]
    pq.write_table(pa.Table.from_arrays(arrays, names=list(names)), name, **options)
    return name


def nodes(importer, *columns, **options):
    path = write("n.parquet", [("id", [7, 3, 9]), *columns], **options)
    return importer.file("e.csv", "7,3\n"), "--nodes", path


def ring(ids):
    return write("e.parquet", [("source", ids), ("target", ids[::-1])])


@pytest.mark.parametrize(
    ("other", "wanted"),
    [("a", "A"), ("file_row_number", "number"), ("c2", "c1"), ("a", "a.b"), ("A", "a_1")],
)
def test_a_column_is_found_by_its_exact_name(importer, other, wanted):
    files = nodes(importer, (other, [1, 5, 2]), (wanted, [4.5, 8, 6]))
    assert importer(*files, "--features", wanted).x.tolist() == [[4.5], [8], [6]]
    assert importer(*files, "--features", other).x.tolist() == [[1], [5], [2]]


def test_columns_of_one_name_go_by_position(importer):
    files = nodes(importer, ("a", [1, 5, 2]), ("a", [4.5, 8, 6]))
    assert "give a position" in importer.error(*files, "--features", "a")
    assert importer(*files, "--features", 2).x.tolist() == [[4.5], [8], [6]]


def test_a_struct_does_not_shift_the_columns_after_it(importer):
    place = [{"x": 1, "y": [2]}] * 3
    tags = pa.array([[("k", 1)]] * 3, pa.map_(pa.string(), pa.int8()))
    files = nodes(importer, ("place", place), ("tags", tags), ("place.x", [4.5, 8, 6]))
    assert importer(*files).x.tolist() == [[4.5], [8], [6]]


@pytest.mark.parametrize(
    ("values", "kind", "ids"),
    [
        ([10**39 + 1, 10**39 + 2], pa.decimal256(40, 0), [str(10**39 + 1), str(10**39 + 2)]),
        ([2**53, 2**53 + 1], pa.decimal256(40, 0), [2**53, 2**53 + 1]),
        ([10**37 + 1, 10**37 + 2], pa.decimal128(38, 0), [str(10**37 + 1), str(10**37 + 2)]),
        ([2**64 - 2, 2**64 - 1], pa.uint64(), [str(2**64 - 2), str(2**64 - 1)]),
        (
            [1, 2],
            pa.timestamp("ns", "UTC"),
            [f"1970-01-01 00:00:00.00000000{n}Z" for n in (1, 2)],
        ),
        (["a", "a "], pa.string(), ["a", "a "]),
        (["a", "b"], pa.dictionary(pa.int8(), pa.string()), ["a", "b"]),
        (np.float16([3, 8]), pa.float16(), [3, 8]),
        (
            [bytes(16), b"\1" * 16],
            pa.uuid(),
            [str(uuid.UUID(bytes=b * 16)) for b in (b"\0", b"\1")],
        ),
    ],
    ids=str,
)
def test_ids_of_any_type_stay_apart(importer, values, kind, ids):
    g = importer(ring(pa.array(values, kind)))
    assert g.edges == [(ids[1], ids[0]), (ids[0], ids[1])]


@pytest.mark.parametrize(("kind", "big"), [(pa.float64(), 2.0**53), (pa.float32(), 2.0**24)])
def test_ids_that_a_float_has_rounded_are_refused(importer, kind, big):
    assert "lost digits" in importer.error(ring(pa.array([1, big], kind)))
    assert importer(ring(pa.array([1, big - 1], kind))).ids == [1, big - 1]


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 40, 10), pd.Index([10, 20, 30])], ids=str)
def test_a_pandas_index_gives_the_ids(importer, index):
    edges = importer.file("e.csv", "10,30\n")
    frame = pd.DataFrame({"f": [1.5, 0.5, 4], "y": ["u", "v", "u"]}, index=index)
    frame.rename_axis("paper").to_parquet("named.parquet")
    frame.to_parquet("unnamed.parquet")
    for flags in (
        ["named.parquet"],
        ["named.parquet", "--id", "paper"],
        ["unnamed.parquet", "--id", "index"],
    ):
        g = importer(edges, "--label", "y", "--nodes", *flags)
        assert (g.ids, g.x.tolist(), g.edges) == ([10, 20, 30], [[1.5], [0.5], [4]], [(10, 30)])


def test_an_index_in_metadata_takes_no_position(importer, monkeypatch):
    monkeypatch.setattr(parquet_file, "BLOCK_BYTES", 16)
    pd.DataFrame({"to": [5, 7, 6]}, pd.RangeIndex(9, 0, -3, name="n")).to_parquet("e.parquet")
    assert importer("e.parquet", "--source", "n", "--target", -1).edges == [(9, 5), (3, 6), (6, 7)]


def test_the_index_of_a_table_that_was_cut_is_not_believed(importer):
    frame = pd.DataFrame({"a": [5, 7, 6], "b": [1, 4, 3]}, pd.RangeIndex(3, name="n"))
    pq.write_table(pa.Table.from_pandas(frame).slice(1), "e.parquet")
    assert "'n' is not in" in importer.error("e.parquet", "--source", "n")


ROWS = [[1.5, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12]]


@pytest.mark.parametrize(
    "values",
    [
        pa.array(ROWS, pa.list_(pa.float32())),
        pa.array(ROWS, pa.large_list(pa.float64())),
        pa.array(ROWS, pa.list_(pa.float64(), 4)),
        pa.array(np.reshape(ROWS, (3, 2, 2)).tolist()),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.reshape(ROWS, (3, 2, 2))),
        pa.array([[*map(Decimal, row)] for row in ROWS], pa.list_(pa.decimal256(50, 2))),
    ],
    ids=lambda values: str(values.type),
)
def test_a_list_gives_all_its_values(importer, monkeypatch, values):
    monkeypatch.setattr(parquet_file, "BLOCK_BYTES", 100)
    assert importer(*nodes(importer, ("v", values), row_group_size=2)).x.tolist() == ROWS


@pytest.mark.parametrize(("odd", "gaps"), [(None, [0, 1, 2, 3]), ([1, 2, None, 4.0], [2])])
def test_a_null_list_or_item_is_a_gap(importer, odd, gaps):
    g = importer(*nodes(importer, ("v", [ROWS[0], odd, ROWS[2]])))
    assert np.argwhere(np.isnan(g.x)).tolist() == [[1, column] for column in gaps]


def test_a_list_of_another_length_is_reported(importer):
    error = importer.error(*nodes(importer, ("v", [ROWS[0], [1.0], ROWS[2]])))
    assert "numbers: 4. The first is" in error
    assert "at row 2, column 'v'" in error


def test_one_large_row_group_is_streamed_in_the_least_memory(importer, monkeypatch):
    monkeypatch.setattr(parquet_file, "BLOCK_BYTES", 2**21)
    x = np.arange(60_000 * 128, dtype=np.float32).reshape(-1, 128) % 251
    lists = pa.ListArray.from_arrays(np.arange(0, x.size + 1, 128, np.int32), x.ravel())
    write("n.parquet", [("id", np.arange(len(x))), ("v", lists)])
    del lists
    before, most = pa.total_allocated_bytes(), []
    read = parquet.ParquetBlock.matrix

    def watched(*arguments):
        most.append(pa.total_allocated_bytes() - before)
        return read(*arguments)

    monkeypatch.setattr(parquet.ParquetBlock, "matrix", watched)
    g = importer(importer.file("e.csv", "7,3\n"), "--nodes", "n.parquet", "--memory", "512MiB")
    assert np.array_equal(g.x, x)
    assert max(most) < x.nbytes / 2


def test_columns_too_many_to_decode_at_once_are_read_in_parts(importer, monkeypatch):
    monkeypatch.setattr(parquet_file, "_PAGES_HELD", 2**22)
    monkeypatch.setattr(parquet_file, "BLOCK_BYTES", 100)
    kind = pa.array(["u", "v", "u"]).dictionary_encode()
    columns = ("a", [1, 5, 2]), ("b", [4, 8, 6]), ("kind", kind), ("v", ROWS)
    g = importer(*nodes(importer, *columns, row_group_size=2), "--label", "kind")
    assert (g.ids, g.y.tolist()) == ([7, 3, 9], [0, 1, 0])
    assert g.x.tolist() == np.c_[[1, 5, 2], [4, 8, 6], ROWS].tolist()


def test_text_may_start_like_parquet(importer):
    assert importer(importer.file("e.csv", "PAR1,PAR2\nPAR2,PAR3\n")).ids[0] == "PAR1"


def test_a_folder_of_parts_is_one_table(importer):
    for folder in ("e", "n/year=7", "n/year=__HIVE_DEFAULT_PARTITION__"):
        Path(folder).mkdir(parents=True)
    for number, ids in {10: [1], 2: [3], 3: []}.items():
        ids = pa.array(ids, pa.int64())
        write(f"n/year=7/part.{number}.parquet", [("id", ids), ("v", ids)])
        write(f"e/part-{number:05}-c000.snappy.parquet", [("source", ids), ("target", ids)])
    write("n/year=__HIVE_DEFAULT_PARTITION__/part.0.parquet", [("id", [2]), ("v", [2])])
    importer.file("e/_SUCCESS", "")
    importer.file("e/.part-00002-c000.snappy.parquet.crc", "")
    g = importer("e", "--nodes", "n")
    assert sorted(g.edges) == [(1, 1), (3, 3)]
    assert np.array_equal(g.x, [[3, 7], [1, 7], [2, np.nan]], equal_nan=True)

    write("e/part-00011.parquet", [("target", [1]), ("source", [2])])
    assert "part-00011.parquet has other columns" in importer.error("e")
    Path("e/_delta_log").mkdir()
    assert "_delta_log" in importer.error("e")


def test_sparks_timestamps_keep_a_far_year(importer):
    days = [dt.datetime(year, 12, 31) for year in (9999, 1600, 2024)]
    g = importer(*nodes(importer, ("until", days), use_deprecated_int96_timestamps=True))
    assert g.x[:, 0].tolist() == [day.replace(tzinfo=dt.UTC).timestamp() for day in days]
