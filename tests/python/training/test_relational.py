"""`stoker train --labels` on a database, and `predict --at`."""

import contextlib
import io
import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import stoker
from oracles import shop
from oracles.ranks import on_ranks
from oracles.shop import day
from stoker.cli import main
from stoker.runtime.errors import InputError
from stoker.training.relational.database import Database
from stoker.training.relational.examples import timed_labels
from stoker.training.relational.leaks import require_no_leak
from stoker.training.run.folder import Run
from stoker.training.settings import Settings

SMALL = ["--hidden", 16, "--fanout", "4,3", "--batch-size", 64, "--lr", 0.02, "--device", "cpu"]
ACTIVE = ["--entity", "customer", "--target", "active"]
# Nothing is random but the order of the labels, and the columns have been checked elsewhere.
EXACT = [*SMALL, *ACTIVE, "--dropout", 0, "--epochs", 1, "--keep", "customers,addresses"]
CUSTOMERS = [f"c{number}" for number in range(80)]


def run_stoker(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(Run, "_plot"),
        pytest.raises(SystemExit) as stop,
    ):
        main([str(argument) for argument in arguments])
    assert stop.value.code == 0, err.getvalue()
    return out.getvalue(), err.getvalue()


def imported(tables, folder, schema=shop.SCHEMA):
    run_stoker("import", *shop.write(tables, folder, schema))
    return folder / "store"


def last_weights(run):
    tensors = load_file(run / "checkpoint.safetensors")
    return {name: tensor for name, tensor in tensors.items() if name.startswith("weights/")}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder, tables = tmp_path_factory.mktemp("shop"), shop.shop()
    store, labels, run = imported(tables, folder), folder / "labels.csv", folder / "run"
    shop.labels(tables).to_csv(labels, index=False)
    flags = [*SMALL, *ACTIVE, "--epochs", 12, "--patience", 12, "--json", "--out", run]
    out, notes = run_stoker("train", store, "--labels", labels, *flags)
    return SimpleNamespace(
        tables=tables, store=store, labels=labels, run=run, result=json.loads(out), notes=notes
    )


def read(store, labels, **flags):
    flags = {"entity": "customer", "target": "active"} | flags
    database = Database(stoker.open(store), "the store")
    settings = Settings("", task="relational", labels=str(labels), **flags)
    return database, timed_labels(database, settings)


def test_it_learns_from_ages_and_splits_by_time(base):
    assert base.result["test_metrics"]["auroc"] > 0.95
    assert base.result["baseline"]["auroc"] == 0.5
    assert (
        "560 to train, 80 to validate, 160 to test, split at 2024-09-27 and 2024-10-27"
        in " ".join(base.notes.split())
    )


@pytest.mark.parametrize("seed", range(3))
def test_no_later_row_changes_a_prediction(base, tmp_path, seed):
    cut = shop.DAYS[3 * seed + 1]
    store = imported(shop.with_another_future(base.tables, cut, seed), tmp_path)
    before, after = stoker.Predictor(base.run), stoker.Predictor(base.run, store)
    for at in day(cut), list(day(np.random.default_rng(seed).integers(cut, size=80))):
        assert np.array_equal(after.predict(CUSTOMERS, at=at), before.predict(CUSTOMERS, at=at))
    # Other labels of the same batch may see what has changed.
    at = [day(cut)] * 40 + [day(399)] * 40
    now, then = after.predict(CUSTOMERS, at=at), before.predict(CUSTOMERS, at=at)
    np.testing.assert_allclose(now[:40], then[:40], atol=1e-5)
    assert np.abs(now[40:] - then[40:]).max() > 0.1


def test_no_row_after_training_changes_the_model_or_its_statistics(base, tmp_path):
    other = imported(shop.with_another_future(base.tables, shop.DAYS[-4], 9), tmp_path)
    for name, store in ("a", base.store), ("b", other):
        run_stoker("train", store, "--labels", base.labels, *EXACT, "--out", tmp_path / name)
    first, second = (json.loads((tmp_path / n / "settings.json").read_text()) for n in "ab")
    assert first["scaling"] == second["scaling"]
    assert {*first["scaling"]} == {"customers", "orders", "items", "addresses"}
    torch.testing.assert_close(*(last_weights(tmp_path / n) for n in "ab"), rtol=0, atol=0)


def test_predict_and_the_predictor_agree_whatever_else_is_asked(base, cli, tmp_path):
    status, out, _ = cli("predict", base.run, "--at", "2024-06-01", "--out", tmp_path / "risk.csv")
    assert status == 0 and "80 rows of customers as of 2024-06-01" in out
    risk, predictor = pd.read_csv(tmp_path / "risk.csv"), stoker.Predictor(base.run)
    assert list(risk) == ["customer", "class", "probability_0", "probability_1"]

    def one(name):
        return predictor.predict([name], at=np.datetime64("2024-06-01T00:00", "ns"))[0, 1]

    with ThreadPoolExecutor(3) as threads:
        alone = list(threads.map(one, risk.customer[:9]))
    np.testing.assert_allclose(alone, risk.probability_1[:9], atol=1e-5)
    assert predictor.predict([], at="2024-06-01").shape == (0, 2)
    assert predictor.embed(["c1"], at="2024-06-01").shape == (1, 16)

    (tmp_path / "ids.csv").write_text("note,customer\nx,c7\ny,c3\n")
    flags = "--at", "2030-01-01", "--ids", tmp_path / "ids.csv", "--out", tmp_path / "some.parquet"
    assert "the store ends at 2025-02-03" in cli("predict", base.run, *flags)[1]
    assert list(pd.read_parquet(tmp_path / "some.parquet").customer) == ["c7", "c3"]


def test_a_prediction_needs_its_time(base, cli, tmp_path):
    status, _, err = cli("predict", base.run, "--out", tmp_path / "risk.csv")
    assert status == 2 and "--at" in err
    predictor = stoker.Predictor(base.run)
    for at in None, "soon", 2024, ["2024-06-01"], ["2024-06-01", None]:
        with pytest.raises(InputError, match="at="):
            predictor.predict(["c1", "c2"], at=at)


def test_a_later_import_must_have_the_runs_columns(base, tmp_path):
    store = imported(
        base.tables | {"orders": base.tables["orders"].drop(columns="amount")}, tmp_path
    )
    with pytest.raises(InputError, match=r"the run takes orders\.amount"):
        stoker.Predictor(base.run, store)


@pytest.fixture(scope="module")
def leaky(base, tmp_path_factory):
    """The state at the export: in a column with a few mistakes, in a date, and in a table."""
    rows = pd.read_csv(base.labels, parse_dates=["date"])
    last = rows[rows.date == rows.date.max()].set_index("customer").active[CUSTOMERS].to_numpy()
    status = np.where(last ^ (np.arange(80) == 5), "here", "gone")
    left = pd.Series(day(np.arange(80))).where(last == 0)
    tables = base.tables | {
        "customers": base.tables["customers"].assign(status=status, left=left),
        "farewells": pd.DataFrame({"customer": np.array(CUSTOMERS)[last == 0], "mood": 1}),
    }
    schema = shop.SCHEMA.replace('"tier"', '["tier", "status"]')
    schema += '[tables.farewells]\nreferences = [{ columns = "customer", table = "customers" }]'
    return imported(tables, tmp_path_factory.mktemp("leaky"), schema)


def test_what_gives_the_target_away_stops_the_run_until_it_is_dropped_or_kept(
    base, leaky, cli, tmp_path
):
    command = ["train", leaky, "--labels", base.labels, *SMALL, *ACTIVE, "--epochs", 1]
    status, _, err = cli(*command, "--out", tmp_path / "run")
    names = "customers.status,customers.left,farewells"
    assert status == 2 and f"--drop {names}, or --keep {names} " in " ".join(err.split())
    assert not (tmp_path / "run").exists()
    for flag, seen in ("--drop", False), ("--keep", True):
        assert cli(*command, flag, names, "--out", tmp_path / flag)[0] == 0
        record = json.loads((tmp_path / flag / "settings.json").read_text())
        kept = [field["name"] for field in record["scaling"]["customers"]["fields"]]
        kept += [table["name"] for table in record["graph"]["tables"]]
        assert [name in kept for name in ("status", "left", "farewells", "tier")] == [seen] * 3 + [
            True
        ]
    status, _, err = cli(*command, "--drop", "status")
    assert status == 2 and "such as customers.status" in " ".join(err.split())


def test_labels_that_were_imported_with_the_tables_are_noticed(base, tmp_path):
    rows = pd.read_csv(base.labels, parse_dates=["date"]).drop(columns="recent")
    schema = '[tables.outcomes]\ntime = "date"\n'
    schema += 'references = [{ columns = "customer", table = "customers" }]'
    store = imported(base.tables | {"outcomes": rows}, tmp_path, shop.SCHEMA + schema)
    with pytest.raises(InputError, match=r"--drop outcomes\.active,"):
        require_no_leak(*read(store, base.labels), 2, set(), set())


@pytest.mark.parametrize("noise", [0, 1])
def test_a_number_is_given_away_in_any_scale_but_not_by_a_mere_hint(base, tmp_path, noise):
    rows = pd.read_csv(base.labels)
    score = base.tables["customers"].set_index("id").score
    score += noise * np.random.default_rng(0).normal(size=80)
    rows.assign(worth=np.exp(3 * score[rows.customer].to_numpy())).to_csv(tmp_path / "l.csv")
    database, labels = read(base.store, tmp_path / "l.csv", target="worth")
    stops = pytest.raises(InputError, match=r"--drop customers\.score,")
    with contextlib.nullcontext() if noise else stops:
        require_no_leak(database, labels, 2, set(), set())


def test_a_folder_of_any_formats_numbers_its_classes_once(base, tmp_path):
    rows = pd.read_csv(base.labels, parse_dates=["date"])
    rows["active"] = np.array(["zero", "one", "more"])[rows.recent.clip(upper=2)]
    train = rows[rows.date < day(200)]
    val = rows[(rows.date == day(210)) & (rows.active != "more")]
    train.to_parquet(tmp_path / "train.parquet")
    val.iloc[:, ::-1].to_csv(tmp_path / "Valid.csv", sep=";", index=False, date_format="%d %b %Y")
    _, labels = read(base.store, tmp_path)
    ids = np.array(stoker.open(base.store).ids("customers"))
    for split, wanted in ("train", train), ("val", val), ("test", val[:0]):
        which = labels.splits[split]
        assert [labels.kind.names[code] for code in labels.values[which]] == list(wanted.active)
        assert list(ids[labels.rows[which].numpy()]) == list(wanted.customer)
        assert list(pd.to_datetime(labels.times[which].numpy(), unit="us")) == list(wanted.date)
    assert labels.origin == ""


@pytest.mark.parametrize("flags", ["--fanout 3 --dtype int8", "--fanout 2,2,2 --amp"])
def test_other_depths_and_precisions(base, cli, tmp_path, flags):
    command = [base.store, "--labels", base.labels, *EXACT, *shlex.split(flags), "--epochs", 4]
    status, out, err = cli("train", *command, "--json", "--out", tmp_path / "run")
    assert status == 0 and json.loads(out)["test_metrics"]["auroc"] > 0.7, err


@pytest.mark.parametrize(
    ("flags", "metric", "columns"),
    [
        ("--target recent --label-kind number", "mae", ["value"]),
        ("--target rare --label-kind number", "rmse", ["value"]),
        ("--target active,rare", "ap", ["labels"]),
    ],
)
def test_targets_of_other_kinds(base, cli, tmp_path, flags, metric, columns):
    rows = pd.read_csv(base.labels)
    rows = rows.assign(
        rare=(rows.recent > 1).astype(int), recent=rows.recent.mask(rows.recent == 3)
    )
    rows.to_csv(tmp_path / "labels.csv", index=False)
    command = [base.store, "--labels", tmp_path / "labels.csv", *EXACT, *shlex.split(flags)]
    status, out, err = cli("train", *command, "--epochs", 6, "--json", "--out", tmp_path / "run")
    result = json.loads(out)
    assert status == 0 and ("without a target" in err) == (metric == "mae")
    gain = result[f"test_{metric}"] - result["baseline"][metric]
    assert gain > 0.1 if metric == "ap" else gain < 0
    cli("predict", tmp_path / "run", "--at", "2024-06-01", "--out", tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["customer", *columns]


HEAD = "customer,date,active\n"


@pytest.mark.parametrize(
    ("files", "flags", "complaint"),
    [
        ({"l": HEAD + "c1,2024-03-01,1\nc999,2024-03-02,0"}, {}, "'c999', in row 2 of"),
        ({"l": HEAD + "c1,2024-03-01,1\nc2,soon,0"}, {}, "no times.*soon"),
        ({"l": HEAD + "c1,2024-03-01,1\n,2024-03-02,0"}, {}, "without their entity"),
        ({"l": HEAD + "c1,2024-03-01,1\nc2,2024-03-02,0"}, {}, "three different times"),
        ({"l": HEAD + "c1,01/02/2024,1\nc2,03/04/2024,0"}, {}, "--time-format"),
        ({"l": "customer,active\nc1,1"}, {}, "needs a column with the time"),
        ({"l": "customer,from,to,active\nc1,1,2,1"}, {}, "--time which of 'from', 'to'"),
        ({"l": "id,date,active\nc1,2024-03-01,1"}, {"entity": "id"}, "key of 5 tables"),
        ({"l": HEAD + "c1,2024-03-01,1"}, {"target": "customer"}, "different columns"),
        ({"l": HEAD + "0,2024-01-01,1"}, {"entity_table": "orders"}, "not yet in orders.*is dated"),
        ({"l": HEAD + "0,2024-01-01,1"}, {"entity_table": "items"}, "has a foreign key to a row"),
        ({"train": HEAD + "c1,2024-03-01,1", "test": HEAD}, {}, "no table named val"),
        (dict.fromkeys(["train", "val"], HEAD + "c1,2024-03-01,1"), {}, "same entity and time"),
    ],
)
def test_bad_labels_are_explained(base, tmp_path, files, flags, complaint):
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text + "\n")
    with pytest.raises(InputError, match=complaint):
        read(base.store, tmp_path / "l.csv" if "l" in files else tmp_path, **flags)


def test_flags_that_do_not_belong_together(base, cli, store, data):
    for arguments, complaint in [
        ([base.store, *ACTIVE], "given with --labels"),
        ([base.store, "--labels", base.labels], "--entity"),
        (
            [base.store, "--labels", base.labels, *ACTIVE, "--task", "link"],
            "left out with --labels",
        ),
        ([store(data), "--labels", base.labels, *ACTIVE], "not imported from a database"),
    ]:
        status, _, err = cli("train", *arguments)
        assert status == 2 and complaint in " ".join(err.split())


def test_a_composite_key_and_entities_that_appear_over_time(cli, tmp_path):
    random = np.random.default_rng(0)
    shops = pd.DataFrame(
        {"town": ["a,b", 'c"'] * 10, "number": range(20), "opened": day(range(20))}
    )
    sales = shops.sample(200, replace=True, random_state=0).drop(columns="opened")
    sales = sales.assign(sold=day(random.integers(20, 90, 200)), good=random.integers(2, size=200))
    schema = """
        [tables.shops]
        key = ["town", "number"]
        time = "opened"
        [tables.sales]
        time = "sold"
        ignore = "good"
        references = [{ columns = ["town", "number"], table = "shops" }]
    """
    store = imported({"shops": shops, "sales": sales}, tmp_path, schema)
    flags = "--labels", tmp_path / "db/sales.parquet", "--entity", "town,number", "--target", "good"
    run_stoker("train", store, *flags, *SMALL, "--epochs", 1, "--out", tmp_path / "run")
    run_stoker("predict", tmp_path / "run", "--at", "2024-01-02", "--out", tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")["town,number"]) == ['"a,b",0', '"c""",1']
    with pytest.raises(InputError, match="was not yet in shops"):
        stoker.Predictor(tmp_path / "run").predict(['"a,b",4'], at="2024-01-02")


def train_on_ranks(rank, size, commands):
    return [run_stoker("train", *command)[1] for command in commands]


def test_disk_ranks_and_resuming_reach_the_same_weights(base, tmp_path, monkeypatch):
    # The last step has one label, so the second rank's batch is empty.
    common = [base.store, "--labels", tmp_path, *EXACT, "--epochs", 2, "--batch-size", 86]
    common += ["--lr", 0.001]
    rows = pd.read_csv(base.labels).sort_values("date")
    rows[560 - 173 : 560].to_csv(tmp_path / "train.csv", index=False)
    rows[560:].to_csv(tmp_path / "val.csv", index=False)

    def command(name, *flags):
        return [*common, *flags, "--out", tmp_path / name]

    run_stoker("train", *command("plain"))
    assert "disk" in run_stoker("train", *command("disk", "--location", "disk", "--cache", 4000))[1]
    monkeypatch.chdir(tmp_path)
    run_stoker("train", *command("resumed", "--epochs", 1, "--labels", "."))
    monkeypatch.chdir(base.run)
    run_stoker("train", "--resume", "--epochs", 2, "--device", "cpu", "--out", tmp_path / "resumed")
    layouts = "replicated", "distributed"
    commands = [command(name, "--batch-size", 43, "--layout", name) for name in layouts]
    assert all("with 2 ranks" in notes for notes in on_ranks(2, train_on_ranks, commands)[0])
    wanted = last_weights(tmp_path / "plain")
    for name in "disk", "resumed", *layouts:
        tolerance = 2e-4 * (name in layouts)
        torch.testing.assert_close(last_weights(tmp_path / name), wanted, rtol=0, atol=tolerance)
