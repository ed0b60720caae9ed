"""Features keep what tells their rows apart, in the fewest bits that do."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stoker.importing.arrays import sample

STEPS = np.arange(50)
NOISE = np.random.default_rng(0).normal(size=50)


def features(importer, column, route="array"):
    edges = importer.file("e.csv", "0,1\n")
    if route == "array":
        np.save("x.npy", np.stack([(STEPS % 2).astype(column.dtype), column], 1))
        return edges, "--features", "x.npy"
    frame = pd.DataFrame({"id": STEPS, "odd": STEPS % 2, "value": column})
    frame.to_csv("n", index=False) if route == "text" else frame.to_parquet("n")
    return edges, "--nodes", "n"


@pytest.mark.parametrize(
    ("route", "column"),
    [
        *((route, 1_700_000_000 + STEPS) for route in ("text", "parquet", "array")),
        ("text", 123_456_789_012_345 + STEPS),
        ("text", 48.858370 + STEPS * 1e-6),
        ("parquet", np.where(STEPS, 1_700_000_000.5 + STEPS, 0)),
        ("array", (2**31 - 1 - STEPS).astype(np.int32)),
        ("array", 1e-60 * STEPS),
    ],
)
def test_values_that_float32_would_merge_are_kept_as_given(importer, route, column):
    g = importer(*features(importer, column, route))
    assert (g.x.dtype, g.x[:, 1].tolist()) == (np.float64, column.tolist())
    assert g.x[:, 0].tolist() == (STEPS % 2).tolist()
    assert len(list(Path("g.stoker").glob("*-x.npy"))) == 1


@pytest.mark.parametrize(
    "column",
    [NOISE, 1990 + STEPS, 50_000 + 9_000 * NOISE, np.full(50, 0.1), (NOISE + 1) - NOISE + 3],
    ids=["normal", "years", "incomes", "constant", "computed constant"],
)
def test_ordinary_features_stay_float32(importer, column):
    g = importer(*features(importer, column, "text"))
    assert g.x.dtype == np.float32
    assert np.array_equal(g.x[:, 1], column.astype(np.float32))


@pytest.mark.parametrize(
    ("dtype", "column", "flattened"),
    [
        ("float32", 1_700_000_000 + STEPS, "'value', with values from 1700000000 to 1700000049"),
        ("float16", 1000 + STEPS / 100, "'value'"),
        ("bfloat16", 2020 + STEPS % 4, "'value'"),
        ("int8", 50_000 + 9_000 * NOISE, "'odd'"),
    ],
)
def test_a_dtype_that_would_flatten_a_column_is_refused(importer, dtype, column, flattened):
    message = importer.error(*features(importer, column, "text"), "--dtype", dtype)
    assert f"would flatten: 1. The first is n, column {flattened}" in message


def test_a_dtype_that_only_rounds_is_obeyed(importer):
    days = 1_700_000_001 + 86_400 * STEPS
    g = importer(*features(importer, days), "--dtype", "float32")
    assert np.array_equal(g.x[:, 1], days.astype(np.float32))
    assert importer(*features(importer, NOISE), "--dtype", "int8").x.dtype == np.uint8


def test_a_wide_table_keeps_every_column(importer):
    x = np.random.default_rng(0).integers(0, 2, (40, 5000))
    pd.DataFrame(x).add_prefix("w").assign(label=STEPS[:40] % 2).to_csv("n.csv", index_label="id")
    g = importer(importer.file("e.csv", "0,1\n"), "--nodes", "n.csv", "--label", "label")
    assert np.array_equal(g.x, x)


def test_a_sample_is_bounded_and_spread_over_all_chunks(monkeypatch):
    monkeypatch.setattr(sample, "_MOST_ROWS", 400)
    kept = sample.RowSample(1)
    for chunk in np.array_split(np.arange(10_000.0)[:, None], 37):
        kept.add(chunk)
    assert np.array_equal(kept.rows[:, 0], kept.places)
    counts = np.bincount(kept.places // 2500)
    assert len(counts) == 4
    assert 45 < counts.min() <= counts.max() < 115
