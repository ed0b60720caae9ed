"""`--task link` on edges that have times."""

import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score
from torch_geometric.data import Data, HeteroData

import stoker
from stoker.runtime.errors import InputError
from stoker.store.columns import Column
from stoker.training.events.split import split_by_time, with_negatives
from stoker.training.tasks.events import EventPrediction
from stoker.training.train import new_settings
from stoker.training.train import train as train_run

DAY = 86_400 * 10**6
SMALL = {"task": "link", "hidden": 8, "fanout": 4, "batch_size": 128, "lr": 0.02, "device": "cpu"}
PREDICTED = {False: ("node", "to", "node"), True: ("user", "buys", "item")}
CPU = torch.device("cpu")


def events(seed=0, count=600, nodes=30):
    """Most sources keep to two targets. Times are whole days, so that many are equal."""
    random = np.random.default_rng(seed)
    sources = random.integers(nodes, size=count)
    usual = (sources + random.integers(1, 3, count)) % nodes
    return pd.DataFrame(
        {
            "source": sources,
            "target": np.where(
                random.random(count) < 0.9, usual, random.integers(nodes, size=count)
            ),
            "time": random.integers(60, size=count) * DAY,
            "amount": random.lognormal(3, 2, count),
            "weight": random.integers(0, 9, count).astype(float),
        }
    )


def graph_of(table, typed=False, dated=True, **attributes):
    """A typed one has features of users and edges, weights, and two more types of edge."""
    edges = {
        "edge_index": torch.tensor(table[["source", "target"]].to_numpy().T),
        "edge_time": torch.tensor(table.time.to_numpy()),
    } | attributes
    data = HeteroData() if typed else Data(**edges, num_nodes=30)
    if typed:
        data["user"].x = torch.randn(30, 2, generator=torch.Generator().manual_seed(0))
        data["item"].num_nodes = 30
        data["user", "follows", "user"].update({k: v[..., ::3] for k, v in edges.items()})
        data["item", "resembles", "item"].edge_index = edges["edge_index"]
        edges["edge_attr"] = torch.tensor(table[["amount"]].to_numpy()).float()
        data[PREDICTED[True]].update(edges | {"edge_weight": torch.tensor(table.weight.to_numpy())})
    graph = stoker.Graph.from_pyg(data)
    for each in graph.edge_sets.values() if dated else ():
        if "edge_time" in each.attributes:
            each.schema["edge_time"] = Column("time", "microseconds")
    return graph


def fit(graph, folder, **given):
    folder.mkdir(exist_ok=True)
    graph.save(folder / "graph")
    chosen = {"edge_type": "buys"} if graph.heterogeneous else {}
    given = SMALL | chosen | {"graph": str(folder / "graph"), "epochs": 1} | given
    return train_run(given, folder / "run")


def task_of(graph, **given):
    chosen = {"edge_type": "buys"} if graph.heterogeneous else {}
    settings = new_settings(SMALL | chosen | {"graph": "", "by_time": True} | given)
    return EventPrediction(graph, settings), settings


def changed_from(table, time, seed):
    """Of the edges at or after this time, some go, and the others change in every column."""
    other = events(seed, count=200)
    other["time"] = time + other.time * (np.arange(200) % 2)
    other["amount"] *= 1e4
    return pd.concat([other[:100], table[table.time < time], other[100:]])


def dates(times):
    return np.asarray(times).astype("datetime64[us]")


@pytest.mark.parametrize(("typed", "fanout"), [(False, 4), (True, 4), (True, "3,2")])
def test_no_edge_from_a_pairs_time_on_changes_its_score(tmp_path, store, typed, fanout):
    table = events()
    if typed:  # Every third edge is also of another type, whichever edges are around it.
        table = table.sort_values("time", kind="stable")
    run = fit(graph_of(table, typed), tmp_path, fanout=fanout).folder
    pairs = [(source, target) for source in range(0, 30, 2) for target in range(30)]
    before = stoker.Predictor(run, device="cpu")
    for seed, day in enumerate([1, 9, 30, 58], 1):
        other = changed_from(table, day * DAY, seed)
        other = other.sort_values("time", kind="stable") if typed else other
        after = stoker.Predictor(run, store(graph_of(other, typed)), device="cpu")
        for time, same in (day * DAY, True), (day * DAY + 1, False):
            scores = [each.predict(pairs, at=dates(time)) for each in (before, after)]
            assert np.array_equal(*scores) == same


def test_the_held_out_edges_do_not_change_what_is_learnt(tmp_path):
    table = events().sort_values("time", kind="stable")
    held_out = table.time > np.quantile(table.time, 0.75)
    other = table.assign(
        target=table.target.mask(held_out, 0), amount=table.amount.mask(held_out, 1e9)
    )
    runs = [fit(graph_of(t, True), tmp_path / n) for n, t in (("a", table), ("b", other))]
    assert len({(run.folder / "model.safetensors").read_bytes() for run in runs}) == 1
    assert runs[0].summary["test_ap"] != runs[1].summary["test_ap"]


@pytest.mark.parametrize("seed", range(5))
def test_the_split_is_at_the_quantiles_of_time(seed):
    table = events(seed).query("source != target")
    parts = split_by_time(graph_of(events(seed)), PREDICTED[False])
    bounds = [-1, *np.quantile(table.time, [0.7, 0.85]), np.inf]
    for part, low, high in zip(parts, bounds, bounds[1:], strict=False):
        wanted = table[(low < table.time) & (table.time <= high)].iloc[:, :3]
        assert sorted(part.T.tolist()) == sorted(wanted.to_numpy().tolist())


@pytest.mark.parametrize("counts", [(98, 1, 1), (1, 98, 1), (1, 1, 98)])
def test_each_split_gets_a_time_however_many_edges_share_one(counts):
    table = pd.DataFrame({"source": 0, "target": 1, "time": np.repeat([-5, 0, 7], counts)})
    parts = split_by_time(graph_of(table), PREDICTED[False])
    assert tuple(part.size(1) for part in parts) == counts


def test_masks_may_choose_the_cuts_but_not_train_on_the_future():
    table = events().query("source != target")
    days = torch.tensor(table.time.to_numpy()) // DAY
    masks = {"train_mask": days < 20, "val_mask": days == 20, "test_mask": days > 30}
    parts = split_by_time(graph_of(table, **masks), PREDICTED[False])
    assert [part.size(1) for part in parts] == [mask.sum() for mask in masks.values()]
    masks["train_mask"] |= days == 25
    with pytest.raises(InputError, match=r"train_mask has an edge at 1970-01-26.*--no-by-time"):
        split_by_time(graph_of(table, **masks), PREDICTED[False])


@pytest.mark.parametrize("own", [False, True])
def test_a_negative_is_any_target_that_its_source_lacks_at_that_time(own):
    basket = [[2, 0, 5], [2, 4, 5], [2, 3, 6], [1, 3, 5]] * 2000
    full = [[0, target, 9] for target in range(6)]
    pairs = with_negatives(torch.tensor(basket + full).T, 6, seed=0, own=own).T
    assert pairs[pairs[:, 3] == 1, :3].tolist() == basket + full
    negatives = pairs[pairs[:, 3] == 0]
    assert negatives[:, [0, 2]].tolist() == [row[::2] for row in basket]
    for source, time, taken in (2, 5, {0, 4}), (2, 6, {3}), (1, 5, {3}):
        drawn = negatives[(negatives[:, 0] == source) & (negatives[:, 2] == time), 1]
        targets, counts = drawn.unique(return_counts=True)
        assert set(targets.tolist()) == set(range(6)) - taken - ({source} if own else set())
        assert counts.max() < 1.25 * counts.min()


def test_a_window_holds_the_latest_earlier_events_of_each_direction():
    table = events().assign(time=np.random.default_rng(0).permutation(600) * DAY)
    task, settings = task_of(graph_of(table))
    model, batch = task.model(settings, CPU), next(task.examples(settings, CPU)[0].batches(0))
    times = batch["node"].seed_time
    nodes, _, window = model.seeds(batch, times)["node"]
    limits = model.layers[0][0].limits.numpy()
    rows = table.sort_values("time").to_numpy(np.int64)
    for row, (others, kinds) in enumerate(zip(window.others, window.kinds, strict=True)):
        time, wanted = int(times[row % len(times)]), []
        for direction, own in enumerate([1, 0]):
            past = rows[(rows[:, own] == int(nodes[row])) & (rows[:, 2] < time)][-4:]
            ages = (time - past[:, 2, None] > limits).sum(1)
            wanted += zip(past[:, 1 - own], 24 * direction + ages, strict=True)
        found = zip(others[others >= 0].tolist(), kinds[others >= 0].tolist(), strict=True)
        assert sorted(found) == sorted(wanted)


def test_other_types_are_heard_once_if_training_meets_their_times():
    table = events()
    graph = graph_of(table, True)
    late = graph_of(table[table.time > 55 * DAY]).edges
    graph.edge_sets["item", "rev_buys", "user"] = graph_of(table).edges
    graph.edge_sets["user", "returns", "item"] = late
    task, _ = task_of(graph)
    assert [stream.relation for stream in task.shape.streams] == ["buys", "follows"]
    assert task.origin.endswith("in training: item,resembles,item; user,returns,item")


@pytest.mark.parametrize("typed", [False, True])
def test_it_reports_what_it_predicts_beside_remembering_pairs(tmp_path, cli, typed):
    table = events()
    graph = graph_of(table, typed)
    run, summary, headline = fit(graph, tmp_path, epochs=6)
    test = split_by_time(graph, PREDICTED[typed])[2]
    *pairs, times, truth = with_negatives(test, 30, 0, own=not typed).numpy()
    predictor = stoker.Predictor(run, device="cpu")
    scores = predictor.predict(np.transpose(pairs), at=dates(times))
    assert summary["test_metrics"]["ap"] == pytest.approx(average_precision_score(truth, scores))
    assert summary["test_metrics"]["ap"] > 0.85
    likes = table[table.weight > 0] if typed else table
    first = likes.groupby(["source", "target"]).time.min().to_dict()
    met = [first.get((s, t), np.inf) < time for s, t, time in zip(*pairs, times, strict=True)]
    assert summary["baseline"]["ap"] == pytest.approx(average_precision_score(truth, met))
    assert f"against {summary['baseline']['ap']:.3f} for remembering pairs" in headline

    # Early on, most pairs are strangers, whose score is the product alone.
    for day in 2, 40:
        flags = "--top", 30, "--at", dates(day * DAY), "--out", tmp_path / "top.csv"
        assert cli("predict", run, *flags, "--device", "cpu")[0] == 0
        top = pd.read_csv(tmp_path / "top.csv")
        assert len(top) == 30 * (30 if typed else 29)
        alone = predictor.predict(top[["source", "target"]].to_numpy(), at=dates(day * DAY))
        np.testing.assert_allclose(top.score, alone, atol=1e-4)
        assert (top.groupby("source").score.diff().dropna() <= 0).all()
        past = set(table[table.time < day * DAY][["source", "target"]].itertuples(False, None))
        assert list(top.repeat) == [
            pair in past for pair in zip(top.source, top.target, strict=True)
        ]


@pytest.mark.parametrize("where", ["nowhere", "edge", "node", "neighbour"])
def test_features_reach_the_model(tmp_path, where):
    """User 0 or 1 has looked at each item. Only the marked ones are bought, and each only once."""
    items, marked = torch.arange(3000), (torch.arange(3000) < 300).float()[:, None]
    data = HeteroData(user={"num_nodes": 3}, item={"num_nodes": 3000})
    looks, buys = data["user", "sees", "item"], data[PREDICTED[True]]
    looks.edge_index, looks.edge_time = torch.stack([(items < 300).long(), items]), items * 0
    buys.edge_index = torch.stack([torch.full([300], 2), items[:300]])
    buys.edge_time = items[:300] + 1
    if where == "edge":
        looks.edge_attr = marked
    elif where == "node":
        data["item"].x = marked
    elif where == "neighbour":
        data["user"].x = torch.eye(3)
    given = {"by_time": True, "epochs": 4, "fanout": 1, "batch_size": 64}
    summary = fit(stoker.Graph.from_pyg(data), tmp_path, **given).summary
    assert (summary["test_auc"] > 0.85) == (where != "nowhere")


def test_a_resumed_run_is_the_same_and_needs_the_same_times(tmp_path):
    graph = graph_of(events(), True)
    whole = fit(graph, tmp_path / "whole", epochs=2).folder
    halves = fit(graph, tmp_path / "halves").folder
    train_run({"task": "link", "epochs": 2, "device": "cpu"}, halves, resume=True)
    summaries = [json.loads((run / "metrics.json").read_text()) for run in (whole, halves)]
    first, second = ([(e["loss"], e["val_loss"]) for e in each["epochs"]] for each in summaries)
    assert first == second and len(first) == 2
    graph.edge_sets["user", "follows", "user"].attributes["edge_time"][0] += 1
    graph.save(tmp_path / "halves" / "graph")
    with pytest.raises(InputError, match="differs from the run's graph"):
        train_run({"epochs": 3, "device": "cpu"}, halves, resume=True)


def test_times_count_if_imported_as_such_or_if_asked(tmp_path):
    def metrics(name, dated, **given):
        return set(fit(graph_of(events(), dated=dated), tmp_path / name, **given)[1]["baseline"])

    assert metrics("a", False) == metrics("b", True, by_time=False) == {"auc", "recall_at_20"}
    assert metrics("c", False, by_time=True) == {"auc", "ap"}
    predictor = stoker.Predictor(tmp_path / "c" / "run", device="cpu")
    assert predictor.predict([(0, 1)], at=60 * DAY) == predictor.predict([(0, 1)])
    with pytest.raises(InputError, match="must be a whole number"):
        predictor.predict([(0, 1)], at="1970-02-01")


def test_from_a_file_to_scores_on_a_newer_file(tmp_path, cli, plots, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = events().iloc[:, :3]
    table = table.assign(source="u" + table.source.astype(str), time=dates(table.time))
    newer = pd.concat([table, pd.DataFrame([("a", -1, dates(70 * DAY))], columns=table.columns)])
    for name, rows in ("old", table), ("new", newer):
        rows.to_csv(f"{name}.csv", index=False)
        types = "--source-type", "user", "--target-type", "item"
        assert cli("import", f"{name}.csv", "--time", "time", *types, "--out", name)[0] == 0
    status, out, err = cli("train", "old", "--task", "link", "--epochs", 2, "--out", "run")
    assert status == 0 and "split by time: validation begins at 1970-02-1" in err
    assert out.strip() in (tmp_path / "run" / "report.html").read_text()

    def scores(*flags):
        status, _, err = cli("predict", "run", "--out", "scores.csv", *flags)
        assert status == 0, err
        return pd.read_csv("scores.csv", parse_dates=["time"])

    old, new = (scores("--pairs", "old.csv", "--graph", name) for name in ("old", "new"))
    assert old.equals(new) and (old.time == table.time).all()  # Though every node has moved.
    newer.iloc[-3:, :2].to_csv("pairs.csv", index=False)
    latest = scores("--pairs", "pairs.csv", "--graph", "new")
    assert (latest.time == datetime(1970, 3, 13)).all()
    predictor, pairs = stoker.Predictor("run", "new"), newer.iloc[-3:, :2].to_numpy()
    at = datetime(1970, 3, 13, tzinfo=UTC)
    np.testing.assert_allclose(latest.score, predictor.predict(pairs, at=at), atol=1e-5)
    assert predictor.predict([]).shape == predictor.predict([], at=[]).shape == (0,)

    table.to_csv("bare.csv", index=False, header=False)
    for flags, message in [
        (["--embeddings"], "has no embeddings"),
        (["--probabilities"], "does not apply"),
        (["--pairs", "old.csv", "--at", "1970-02-01"], "leave out --at"),
        (["--pairs", "bare.csv"], "one may hold the pairs' times"),
        (["--at", "1970-01-01"], "must be after the first edge"),
        (["--at", "soon"], "must be a time"),
        (["--graph", "demo"], "none with times"),
    ]:
        status, _, err = cli("predict", "run", "--out", "refused.csv", *flags)
        assert status == 2 and message in " ".join(err.split())
    for asked, message in [
        ({"at": ["1970-02-01"]}, "one for each of the 3 pairs"),
        ({"at": ["1970-02-01", None, ""]}, "must be a time"),
        ({"edges": [("a", 1)]}, "does not apply"),
    ]:
        with pytest.raises(InputError, match=message):
            predictor.predict(pairs, **asked)


@pytest.mark.parametrize(
    ("change", "given", "message"),
    [
        ({"time": np.arange(600) % 2}, {}, "three times or more, but those to predict are at 2"),
        ({"time": np.arange(600) << 53}, {}, "within 2.61 of zero"),
        ({"time": np.arange(600) / 2}, {}, "must be integers"),
        ({}, {"model": "gat"}, "--model is gat, but must be sage"),
        ({}, {"fanout": -1}, "from 1 to 1,024"),
        ({}, {"labor": True}, "--labor is on"),
        ({}, {"task": "node", "by_time": True}, "given with --task link"),
    ],
)
def test_what_cannot_go_by_time_is_refused(tmp_path, change, given, message):
    with pytest.raises(InputError, match=message):
        fit(graph_of(events().assign(**change)), tmp_path, **given)


def test_by_time_needs_times(tmp_path, data):
    with pytest.raises(InputError, match="needs a time for each edge"):
        fit(stoker.Graph.from_pyg(data), tmp_path, by_time=True)
