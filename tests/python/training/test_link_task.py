"""`stoker train --task link` and `stoker predict --top`."""

import csv

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GATConv, SAGEConv
from torch_geometric.transforms import ToUndirected

import stoker
from oracles.batches import random_data, random_hetero_data
from stoker.graph.topology import build_csc
from stoker.training.encoder import Encoder
from stoker.training.links import ranking
from stoker.training.loop.trainer import Trainer
from stoker.training.scoring import layerwise
from stoker.training.tasks.link import LinkPrediction
from stoker.training.train import new_settings

LINK = "--task", "link", "--batch-size", 256


def pairs(edges):
    return set(map(tuple, edges.t().tolist()))


def link_settings(**given):
    return new_settings({"graph": "", "task": "link", **given})


def task_of(data, name, seed=0):
    return LinkPrediction(stoker.Graph.from_pyg(data), link_settings(edge_type=name, seed=seed))


@pytest.fixture
def shop():
    """Each of 60 users buys within one of 5 groups of 20 items. Only items have features."""
    random = torch.Generator().manual_seed(0)
    users = torch.arange(900) % 60
    items = users % 5 + 5 * torch.randint(20, (900,), generator=random)
    data = HeteroData()
    data["user"].num_nodes = 60
    data["item"].x = torch.eye(5).repeat(20, 1) + 0.1 * torch.randn(100, 5, generator=random)
    data["user", "buys", "item"].edge_index = torch.stack([users, items])
    return data


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("name", [None, "buys", "follows"])
def test_held_out_edges_are_gone_with_their_repeats_and_reverses(name, undirected):
    data = random_hetero_data(0) if name else random_data(0, nodes=30, edges=300)
    if name:
        del data["rev_buys"], data["hides"]
    data = ToUndirected()(data) if undirected else data
    task = task_of(data, name, seed=1)
    train, val, test = map(pairs, task.splits.values())
    everything = pairs((data[name] if name else data).edge_index)
    loops = {(u, v) for u, v in everything if u == v and name != "buys"}
    assert train | val | test == everything - loops
    assert len(train) + len(val) + len(test) == len(everything - loops)
    assert 0.07 < len(test) / len(everything) < 0.13
    seen = task.graph.to_pyg()
    assert pairs(seen[task.links.edge_type].edge_index) == train | loops
    if name == "buys":
        assert pairs(seen["rev_buys"].edge_index.flip(0)) == train
    else:
        assert not {(v, u) for u, v in val | test} & train
    assert pairs(task_of(data, name, seed=2).splits["test"]) != test


@pytest.mark.parametrize("target", ["paper", "book"])
def test_held_out_edges_are_gone_from_mirrors_and_copies_of_any_name(target):
    data, edges = HeteroData(), random_data(0, nodes=30, edges=300).edge_index
    data["paper"].num_nodes = data[target].num_nodes = 30
    for name in ("cites", "quotes"):
        data["paper", name, target].edge_index = edges
    for name in ("cited_by", "rev_quotes"):
        data[target, name, "paper"].edge_index = edges.flip(0)
    task = task_of(data, "cites")
    seen = task.graph.to_pyg()
    kept = pairs(seen["cites"].edge_index)
    assert kept == pairs(edges) - pairs(task.splits["val"]) - pairs(task.splits["test"])
    assert pairs(seen["quotes"].edge_index) == kept
    for name in ("cited_by", "rev_quotes"):
        assert pairs(seen[name].edge_index.flip(0)) == kept


def test_a_nan_loss_ends_the_epoch_at_once_though_the_last_weight_never_trains(shop):
    shop["tag"].num_nodes = 1
    shop["item", "has", "tag"].edge_index = torch.tensor([[0], [0]])
    shop["item"].x[:] = torch.nan
    shop["tag", "is", "tag"].edge_index = torch.tensor([[0], [0]])
    settings = link_settings(batch_size=64)
    task = task_of(shop, "buys")
    trainer, steps = Trainer(task, settings, torch.device("cpu")), []
    trainer.model.register_forward_hook(lambda *_: steps.append(1))
    with pytest.raises(stoker.InputError, match="NaN or infinite while training"):
        next(trainer.epochs())
    assert len(steps) == 1


def test_running_out_of_memory_in_validation_has_its_own_remedy(cli, store, shop, monkeypatch):
    def overflow(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Encoder, "encode", overflow)
    status, _, err = cli("train", store(shop), *LINK)
    assert status == 2 and "lower --hidden" in err and "--batch-size" not in err


@pytest.mark.parametrize("model", ["sage", "gat"])
def test_layer_by_layer_gives_the_vectors_of_pygs_layers_on_the_whole_graph(
    model, monkeypatch, tmp_path
):
    monkeypatch.setattr(layerwise, "BATCH_VALUES", 8 * 40)
    monkeypatch.setattr(layerwise, "_MOST_BYTES_IN_MEMORY", 0)
    graph, cpu = task_of(random_hetero_data(0), "buys").graph, torch.device("cpu")
    encoder = Encoder(graph, link_settings(model=model, hidden=8), cpu)
    sweep = layerwise.Sweep(graph, 8, device=cpu)
    actual = encoder.encode(sweep, tmp_path)
    sizes = [batch.num_nodes for name in graph.node_sets for _, batch in sweep.batches(name)]
    assert max(sizes) < graph.num_nodes

    data = graph.to_pyg()
    x = {
        name: first(torch.arange(data[name].num_nodes), *nodes.attributes.values())
        for (name, nodes), first in zip(graph.node_sets.items(), encoder.inputs, strict=True)
    }
    for index, layer in enumerate(encoder.layers):
        heard = {name: rows.relu() if index else rows for name, rows in x.items()}
        for name, ours in zip(graph.edge_sets, layer, strict=True):
            theirs = SAGEConv(8, 8) if model == "sage" else GATConv(8, 2, 4, add_self_loops=False)
            theirs.load_state_dict(ours.state_dict())
            ends = heard[name[0]], heard[name[2]]
            x[name[2]] = x[name[2]] + theirs(ends, data[name].edge_index)
    assert_close(actual, x)

    batch = stoker.LinkNeighborLoader(graph, [-1, -1], ("user", "buys", "item"))([0, 7, 50])
    for name, vectors in encoder(batch).items():
        assert_close(vectors, x[name][batch[name].n_id[: len(vectors)]])


@pytest.mark.parametrize("own", [False, True])
def test_recall_matches_a_plain_count(monkeypatch, own):
    monkeypatch.setattr(ranking, "_SCORES", 100)
    random = torch.Generator().manual_seed(0)
    scores, kinds = torch.rand(2, 30, 30, generator=random)
    kinds.fill_diagonal_(0.5)
    known, wanted = kinds < torch.linspace(0, 0.9, 30)[:, None], kinds > 0.9
    by_source = (build_csc(*mask.nonzero().T.flip(0), (30, 30)) for mask in (known, wanted))
    sources, known_edges, wanted_edges = wanted.any(1).nonzero().flatten(), *by_source
    found = ranking.best_targets(lambda some: scores[some], sources, known_edges, 8, own=own)
    expected = []
    for u in sources.tolist():
        new = [v for v in range(30) if not known[u, v] and not (own and u == v)]
        top = sorted(new, key=lambda v: -scores[u, v])[:8]
        expected.append(int(wanted[u, top].sum()) / int(wanted[u].sum()))
    recalls = torch.cat([ranking.recalls(best, wanted_edges) for best in found])
    assert recalls.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("flags", [[], ["--model", "gat"], ["--amp", "--accumulate", 2]])
def test_training_beats_popularity(train, store, shop, flags):
    results = train(store(shop), *LINK, "--epochs", 12, "--patience", 12, *flags)
    assert results["test_recall_at_20"] > 0.9 > 0.4 > results["popular_recall_at_20"]
    assert results["test_auc"] > 0.8 and "test_accuracy" not in results
    assert results["val_recall_at_20"] == max(e["val_recall_at_20"] for e in results["epochs"])


def test_a_resumed_run_is_the_uninterrupted_one(train, store, shop, tmp_path):
    graph, run = store(shop), tmp_path / "run"
    train(graph, *LINK, "--epochs", 1, "--out", run)
    resumed = train("--batch-size", 256, "--epochs", 3, "--resume", "--out", run)
    whole = train(graph, *LINK, "--epochs", 3)
    assert [e["loss"] for e in resumed["epochs"]] == [e["loss"] for e in whole["epochs"]]
    assert resumed["test_auc"] == whole["test_auc"]


def test_recommendations_are_new_and_in_the_users_ids(cli, train, tmp_path):
    bought = {(f"={u}", str(7 * i)) for u in range(6) for i in range(8) if (u + i) % 3 or u == 0}
    table, graph, run, out = (tmp_path / name for name in ("e.csv", "g", "run", "top.csv"))
    table.write_text("user,item\n" + "".join(f"{u},{i}\n" for u, i in sorted(bought)))
    types = "--source-type", "user", "--target-type", "item"
    assert cli("import", table, *types, "--out", graph)[0] == 0
    train(graph, *LINK, "--epochs", 1, "--out", run)
    everything = {(f"'={u}", str(7 * i)) for u in range(6) for i in range(8)}
    for top, rows_wanted in ((1, 5), (100, 48 - len(bought))):
        assert cli("predict", run, "--top", top, "--out", out)[0] == 0
        rows = list(csv.DictReader(out.read_text().splitlines()))
        found = {(row["source"], row["target"]) for row in rows}
        assert len(found) == len(rows) == rows_wanted
        assert found <= everything - {(f"'{u}", i) for u, i in bought}
    mine = [row for row in rows if row["source"] == "'=1"]
    assert [row["rank"] for row in mine] == ["1", "2"]
    assert float(mine[0]["score"]) >= float(mine[1]["score"])


def test_mistakes_get_one_message(cli, train, store, data, tmp_path):
    links, nodes, out = tmp_path / "links", tmp_path / "nodes", tmp_path / "out.csv"
    plain, typed = store(data), store(random_hetero_data(0), "typed")
    train(plain, *LINK, "--epochs", 1, "--steps", 1, "--out", links)
    train(plain, "--epochs", 1, "--steps", 1, "--out", nodes)
    tiny = store(Data(edge_index=data.edge_index[:, :5], num_nodes=400), "tiny")
    full = store(Data(edge_index=torch.ones(9, 9).nonzero().T, num_nodes=9), "full")
    for arguments, message in [
        (["train", full, *LINK], "nothing to predict"),
        (["train", typed, *LINK], "--edge-type is needed"),
        (["train", typed, *LINK, "--edge-type", "sells"], "user,buys,item"),
        (["train", typed], "--task link"),
        (["train", plain, "--edge-type", "buys"], "given with --task link"),
        (["train", plain, *LINK, "--model", "gcn"], "sage or gat"),
        (["train", plain, *LINK, "--lr", 1e30], "NaN or infinite"),
        (["train", tiny, *LINK], "at least 10"),
        (["train", "--resume", "--out", links, "--task", "node"], "when the run began"),
        (["predict", nodes, "--top", 3, "--out", out], "--task link"),
        (["predict", links, "--top", 0, "--out", out], "--top"),
        (["predict", links, "--probabilities", "--out", out], "--probabilities"),
        (["predict", links, "--out", tmp_path / "out.npy"], ".csv or .parquet"),
        (["predict", links, "--graph", tiny, "--out", out], "same graph"),
    ]:
        status, _, err = cli(*arguments)
        assert status == 2 and message in " ".join(err.split()), (arguments, err)
    assert not out.exists()
