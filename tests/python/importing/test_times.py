"""Times in every usual spelling, on edges and in what users type."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from stoker import InputError
from stoker.importing.columns.times import parse_time, parse_times

EPOCH, MICROSECOND = dt.datetime(1970, 1, 1, tzinfo=dt.UTC), dt.timedelta(microseconds=1)
MOMENTS = [EPOCH + dt.timedelta(seconds=int(s)) for s in np.linspace(-7e8, 19e8, 61)]
MOMENTS += [dt.datetime(2024, 2, 29, hour, tzinfo=dt.UTC) for hour in (0, 12)]


def micros(moments):
    return [(moment - EPOCH) // MICROSECOND for moment in moments]


@pytest.mark.parametrize(
    ("pattern", "zone"),
    [
        ("%Y-%m-%dT%H:%M:%SZ", "UTC"),
        ("%Y-%m-%d %H:%M:%S", "UTC"),
        ("%Y-%m-%d %H:%M:%S %z", "Asia/Kolkata"),
        ("%Y-%m-%d %H:%M:%S.%f%z", "Asia/Kolkata"),
        ("%Y/%-m/%-d %-H:%M:%S UTC", "UTC"),
        ("%d.%m.%Y %H:%M:%S,%f", "UTC"),
        ("%-m/%-d/%Y %-I:%M:%S %p", "UTC"),
        ("%a, %d %b %Y %H:%M:%S %z", "America/St_Johns"),
        ("%d/%b/%Y:%H:%M:%S %z", "Europe/Berlin"),
        ("%B %-d, %Y %I:%M:%S%p GMT%z", "Asia/Tokyo"),
        ("%Y-%m-%d %H:%M:%S America/New_York", "America/New_York"),
        ("%Y%m%d%H%M%S", "UTC"),
    ],
)
def test_a_spelling_gives_the_moment(pattern, zone):
    texts = [moment.astimezone(ZoneInfo(zone)).strftime(pattern) for moment in MOMENTS]
    assert parse_times(texts, "t").tolist() == micros(MOMENTS)


def test_numbers_tell_their_unit_and_keep_their_digits():
    time = 1_289_241_911_728_360
    for number in ("1289241911.72836", "1289241911728.36", time, f"{time}999"):
        assert parse_times([number, 0], "t").tolist() == [time, 0]
    assert parse_time(-0.5, "t") == -500_000
    assert parse_time(86_400_000, "t", "ms") == parse_time(19700102, "t") == 86_400 * 10**6


def test_a_lone_year_is_not_taken_for_seconds():
    with pytest.raises(InputError, match="write 2010-01-01"):
        parse_time("2010", "--until")
    assert parse_time("2010.0", "--until") == 2010 * 10**6


def test_pythons_own_values_and_patterns():
    day = dt.datetime(2010, 3, 1, tzinfo=dt.UTC)
    values = day.date(), day.astimezone(ZoneInfo("Asia/Tokyo")), np.datetime64("2010-03-01", "ns")
    assert {parse_time(value, "at") for value in (*values, "1 March 2010")} == {*micros([day])}
    for text, pattern in ("01/03/10", "%d/%m/%y"), ("1/3/2010 0:00", "%d/%m/%Y"):
        assert [parse_time(text, "at", pattern)] == micros([day])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/02/2024", "03/03/2024"], "'01/02/2024' the day or the month"),
        (["13/02/2024", "02/13/2024"], "day first in '13/02/2024' and the month first"),
        (["2024-01-01 10:00+01:00", "2024-01-01 10:00"], "a zone in"),
        (["1700000000", "1700000000000"], "different units"),
        (["2024-01-01 10:00 CST"], "must be a time"),
        (["2023-02-29"], "must be a time"),
        (["13/02/24"], "must be a time"),
        (["1.7093E+09"], "a spreadsheet has dropped"),
        (["infinity"], "must be a time"),
        (["20240228", "20240229", "20240230"], "'20240230', but must be a time"),
    ],
)
def test_what_could_be_read_in_two_ways_or_none_stops(texts, message):
    with pytest.raises(InputError, match=message):
        parse_times(texts, "t")


@pytest.mark.parametrize(
    ("texts", "pattern"),
    [(["31122023", "0"], "%d%m%Y"), (["1112024"], "%d%m%Y"), (["01/03/24"], "%d/%m/%Y")],
)
def test_what_a_pattern_does_not_fit_stops(texts, pattern):
    with pytest.raises(InputError, match=f"'{texts[-1]}', but must be a time"):
        parse_times(texts, "t", pattern)


@pytest.mark.parametrize(("route", "prefix"), [("csv", ""), ("parquet", "n")])
def test_each_edge_keeps_its_time_in_both_directions(importer, route, prefix):
    ends = np.random.default_rng(0).integers(0, 4, (2, len(MOMENTS))).tolist()
    a, b = ([f"{prefix}{n}" if prefix else n for n in end] for end in ends)
    frame = pd.DataFrame({"at": pd.DatetimeIndex(MOMENTS).tz_convert("Asia/Tokyo"), "u": a, "v": b})
    getattr(frame, f"to_{route}")("e", index=False)
    g = importer("e", "--time", "at", "--undirected")
    given = list(zip(zip(a, b, strict=True), micros(MOMENTS), strict=True))
    given += [((v, u), time) for (u, v), time in given if u != v]
    assert sorted(zip(g.edges, g.time.tolist(), strict=True)) == sorted(given)
    assert g.manifest["edge_sets"][0]["schema"]["time"] == {"role": "time", "kind": "microseconds"}


def test_the_whole_column_settles_the_order_of_day_and_month(importer):
    rows = "source,target,at\n" + "1,2,01/02/1970\n" * 1500
    file = importer.file("e.csv", rows)
    assert "--time-format %d/%m/%Y" in importer.error(file, "--time", "at")
    assert importer(file, "--time", 2, "--time-format", "%m/%d/%Y").time[0] == 86_400 * 10**6
    file = importer.file("e.csv", rows + "1,2,13/02/1970\n")
    assert importer(file, "--time", "at").time[0] == 31 * 86_400 * 10**6
    assert "pattern like" in importer.error(file, "--time", "at", "--time-format", "%Q")


@pytest.mark.parametrize(
    ("time", "form"), [("2010", "%Y"), ("40179.000000001", "excel"), ("01012010", "%m%d%Y")]
)
def test_years_and_days_are_not_taken_for_seconds(importer, time, form):
    flags = importer.file("e.csv", f"source,target,at\n1,2,{time}\n"), "--time", "at"
    assert f"--time-format {form} " in importer.error(*flags)
    assert importer(*flags, "--time-format", form).time.tolist() == [1_262_304_000 * 10**6]


@pytest.mark.parametrize("end", ["7", "x"])
def test_an_edge_without_a_time_stops_the_import_or_is_dropped(importer, end):
    file = importer.file("e.csv", f"source,target,at\n1,{end},5\n1,2,\n{end},1,3\n")
    assert "'' at line 3, column 'at'" in importer.error(file, "--time", "at")
    assert importer(file, "--time", "at", "--missing", "").time.tolist() == [3 * 10**6, 5 * 10**6]


def test_a_loader_samples_the_past_of_an_imported_ring(importer):
    import torch

    import stoker

    importer(importer.file("e.csv", "source,target,at\n0,1,5\n1,2,9\n2,0,7\n"), "--time", "at")
    seeds = {"input_nodes": torch.arange(3), "input_time": torch.full((3,), 7 * 10**6)}
    graph = stoker.open("g.stoker")  # It has as many nodes as edges.
    (batch,) = stoker.NeighborLoader(graph, [-1], time_attr="time", batch_size=3, **seeds)
    assert batch.n_id[batch.edge_index].T.tolist() == [[2, 0], [0, 1]]
    assert batch.time.tolist() == [7 * 10**6, 5 * 10**6]
