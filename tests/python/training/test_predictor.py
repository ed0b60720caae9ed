"""Scores on demand: `Predictor`, `predict --ids`, and a link run's pairs and vectors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch_geometric.data import HeteroData
from torch_geometric.nn import GCN
from torch_geometric.utils import to_undirected

import stoker
from stoker.graph.ids import OriginalIds
from stoker.graph.topology import build_csc
from stoker.training.nodes.newcomers import Host, Newcomers
from stoker.training.scoring import layerwise

IDS = 1000 + 7 * np.arange(400)[::-1]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def named(data, ids=IDS):
    graph = stoker.Graph.from_pyg(data)
    graph.nodes.ids = OriginalIds(ids.copy())
    return graph


@pytest.fixture
def trained(cli, train, store, tmp_path):
    """Trains, and gives the run with every node's probabilities from `predict`."""

    def run(data, *flags):
        run, out = tmp_path / "run", tmp_path / "all.npy"
        train(store(named(data)), "--fanout", "3,3,3", "--epochs", 1, *flags, "--out", run)
        assert cli("predict", run, "--probabilities", "--out", out)[0] == 0
        return run, np.load(out)

    return run


@pytest.mark.parametrize("model", ["sage", "gat", "gcn", "mlp"])
@pytest.mark.parametrize("undirected", [False, True])
def test_stored_nodes_and_returning_ones_get_the_scores_of_predict(
    trained, store, data, monkeypatch, model, undirected
):
    monkeypatch.setattr(layerwise, "BATCH_VALUES", 16 * 300)
    data.edge_index = torch.cat([data.edge_index, torch.tensor([[5, 5, 8], [5, 8, 8]])], dim=1)
    data.edge_attr = torch.randn(data.num_edges, 2, generator=torch.Generator().manual_seed(0))
    if undirected:
        data.edge_index, data.edge_attr = to_undirected(data.edge_index, 1e6 * data.edge_attr)
        data.x = data.x.exp().square()
    run, expected = trained(data, "--model", model)
    some = [399, 5, 17, 5, 8, 0]
    close(stoker.Predictor(run).predict(IDS[some]), expected[some])
    close(stoker.Predictor(run).predict(IDS[some], [400] * 3), expected[some])

    kept = torch.ones(400, dtype=torch.bool).index_fill(0, torch.tensor([5, 8]), False)
    without = stoker.Predictor(run, store(named(data.subgraph(kept), IDS[kept]), "without"))
    sources, targets = data.edge_index
    lost = ~(kept[sources] & kept[targets]) & ((sources >= targets) | (not undirected))
    edges = list(zip(IDS[sources[lost]], IDS[targets[lost]], data.edge_attr[lost], strict=True))
    new = {"nodes": {IDS[node]: data.x[node] for node in (8, 5)}, "edges": edges}
    before = without.predict(IDS[kept])
    close(without.predict(IDS, **new), expected)
    close(without.predict(IDS[some], [400] * 3, **new), expected[some])
    assert (without.predict(IDS[kept]) == before).all()


def test_gcn_weighs_stored_and_new_edges_as_pygs_does(trained, store, data):
    data.edge_index = torch.cat([data.edge_index, torch.tensor([[5, 5], [5, 8]])], dim=1)
    data.edge_weight = 3 * torch.rand(data.num_edges, generator=torch.Generator().manual_seed(0))
    run, expected = trained(data, "--model", "gcn", "--fanout", "3,3,-1")
    theirs = GCN(5, 16, 3, 3)
    theirs.load_state_dict(load_file(run / "model.safetensors"))
    close(expected, theirs(data.x, data.edge_index, data.edge_weight).softmax(1).detach())
    close(stoker.Predictor(run).predict(IDS[:9]), expected[:9])

    kept, lost = torch.arange(400) != 5, (data.edge_index == 5).any(0)
    without = stoker.Predictor(run, store(named(data.subgraph(kept), IDS[kept]), "without"))
    edges = list(zip(*IDS[data.edge_index[:, lost]], data.edge_weight[lost].tolist(), strict=True))
    close(without.predict(IDS, nodes={IDS[5]: data.x[5]}, edges=edges), expected)
    with pytest.raises(stoker.InputError, match=r"\(source, target, weight\)"):
        without.predict(IDS[:1], edges=[(IDS[0], IDS[1])])


def test_a_sample_among_stored_and_new_edges_takes_each_alike(trained, data):
    data.edge_index = torch.stack([torch.arange(1, 7), torch.zeros(6, dtype=torch.int64)])
    host = stoker.Predictor(trained(data)[0])._prediction._host
    seeds = torch.cat([torch.zeros(1, dtype=torch.int64), torch.arange(100, 400)])
    edges = [(IDS[source], IDS[seed]) for seed in seeds for source in range(7, 11)]
    batch = Newcomers(host, {}, edges).sample(seeds, (3,))
    sources, targets = batch.n_id[batch.edge_index]
    assert len(set(zip(sources.tolist(), targets.tolist(), strict=True))) == 3 * len(seeds)
    assert sources[targets > 0].bincount()[7:].tolist() == pytest.approx([225] * 4, abs=30)
    assert (sources[targets == 0] < 7).sum() in (1, 2)


def test_threads_get_the_answers_of_one(trained, data):
    run, expected = trained(data, "--model", "gcn")
    state, predictor = torch.get_rng_state(), stoker.Predictor(run)
    assert torch.get_rng_state().equal(state) and predictor.predict([]).shape == (0, 3)

    def ask(node):
        new = {"nodes": {"new": data.x[node]}, "edges": [(IDS[node], "new")]}
        return np.concatenate(
            [
                predictor.predict([IDS[node]]),
                predictor.predict([str(IDS[node])], fanout=[2, 2, 2]),
                predictor.predict(["new"], **new),
            ]
        )

    with ThreadPoolExecutor(4) as pool:
        together = np.array(list(pool.map(ask, range(24))))
    close(together, list(map(ask, range(24))))
    close(together[:, 0], expected[:24])
    assert not np.allclose(together[:, 1], expected[:24], atol=1e-3)


def test_ids_are_scored_in_their_order_from_their_neighbourhoods_alone(
    cli, trained, store, data, tmp_path
):
    data.x *= 1e6  # So that they are encoded.
    run, expected = trained(data)
    data.x[399] = torch.nan  # It has no edges.
    ids, out = tmp_path / "ids.csv", tmp_path / "some.csv"
    some, graph = [30, 2, 30], store(named(data), "broken")
    for text in [
        "{}\n{}\n{}\n",
        "note,user_id\na,{}\nb,{}\nc,{}",
        ",node,n\n0,{},1\n1,{},1\n2,{},1",
    ]:
        ids.write_text(text.format(*IDS[some]))
        flags = "--ids", ids, "--probabilities", "--graph", graph
        assert cli("predict", run, *flags, "--out", out)[0] == 0
        table = pd.read_csv(out)
        assert list(table.node) == list(IDS[some])
        close(table.iloc[:, 2:], expected[some])
    for flags, name in ([], "every.npy"), (["--ids", ids], "some.npy"):
        assert cli("predict", run, *flags, "--embeddings", "--out", tmp_path / name)[0] == 0
    close(np.load(tmp_path / "some.npy"), np.load(tmp_path / "every.npy")[some])
    close(stoker.Predictor(run).embed(IDS[some]), np.load(tmp_path / "some.npy"))


def test_mistakes_are_explained(cli, trained, data, tmp_path):
    run, _ = trained(data)
    predictor, row = stoker.Predictor(run), data.x[0].tolist()
    for arguments, message in [
        ({"ids": [1]}, "no node has"),
        ({"ids": 1000}, "must be a list"),
        ({"fanout": [5]}, "each of the model's 3 layers"),
        ({"at": "2010-01-01"}, "at= does not apply"),
        ({"nodes": {1000: row}}, "so has the graph"),
        ({"nodes": {"a": row[:2]}}, "'a' has .* needs 5 numbers"),
        ({"nodes": {"a": [*row[1:], np.nan]}}, "column 4 .* is nan for the new node 'a'"),
        ({"nodes": [row]}, "must map each new id"),
        ({"edges": [(1000, "b")]}, "'b' is neither in the graph"),
        ({"edges": [1000, 1007]}, r"must be \(source, target\)"),
    ]:
        with pytest.raises(stoker.InputError, match=message):
            predictor.predict(**{"ids": [1000]} | arguments)
    ids = tmp_path / "ids.csv"
    for text, flags, message in [
        ("1000\n3\n", [], "'3', in row 2"),
        ("a,b\n1000,1007\n", [], "name the one with the ids"),
        ("1000\n", ["--out", ids], "also --ids"),
        ("1000\n", ["--pairs", ids], "--task link"),
    ]:
        ids.write_text(text)
        status, _, err = cli("predict", run, "--ids", ids, "--out", tmp_path / "p.csv", *flags)
        assert status == 2 and message in err


def test_a_link_runs_pairs_vectors_and_recommendations_agree(cli, train, store, tmp_path):
    shop, random = HeteroData(), torch.Generator().manual_seed(0)
    shop["user"].num_nodes, shop["item"].x = 40, torch.randn(30, 3, generator=random)
    shop["user", "buys", "item"].edge_index = torch.randint(30, (2, 300), generator=random)
    graph, run = stoker.Graph.from_pyg(shop), tmp_path / "run"
    graph.node_sets["item"].ids = OriginalIds(IDS[:30].copy())
    train(store(graph), "--task", "link", "--epochs", 1, "--out", run)

    def table(*flags):
        assert cli("predict", run, *flags, "--out", tmp_path / "out.csv")[0] == 0
        return pd.read_csv(tmp_path / "out.csv")

    top, asked = table("--top", 2), tmp_path / "asked.csv"
    top[["target", "source"]].to_csv(asked)
    pd.testing.assert_frame_equal(table("--pairs", asked), top.drop(columns="rank"), atol=1e-5)
    vectors = table("--embeddings").set_index(["type", "node"])
    users, items = vectors.loc["user"].loc[top.source], vectors.loc["item"].loc[top.target]
    close((users.to_numpy() * items.to_numpy()).sum(1), top.score)
    asked.write_text("7\n3\n")
    assert list(table("--ids", asked, "--top", 2).target) == list(top.target[[14, 15, 6, 7]])

    predictor = stoker.Predictor(run)
    close(predictor.predict(zip(top.source, top.target, strict=True)), top.score)
    close(predictor.embed(top.target, "item"), items)
    with pytest.raises(stoker.InputError, match="scores pairs"):
        predictor.predict([1, 2])


def test_one_edge_without_its_reverse_makes_a_graph_directed(monkeypatch):
    monkeypatch.setattr("stoker.graph.lists.PIECE_EDGES", 1000)
    edges = to_undirected(torch.randint(300, (2, 4000), generator=torch.Generator().manual_seed(0)))
    one_way = int((edges[0] != edges[1]).nonzero()[7])
    for kept, expected in (edges, True), (edges[:, torch.arange(edges.size(1)) != one_way], False):
        host = Host.__new__(Host)
        host.csc = build_csc(kept[0], kept[1], (300, 300))
        assert host.is_undirected is expected
