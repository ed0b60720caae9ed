"""What the link task takes as likes, as negatives and as its split."""

import json
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

import stoker
from stoker.training.links.graph import Links
from stoker.training.links.known import JoinedPairs, SearchedPairs, known_pairs
from stoker.training.loop.trainer import Trainer
from stoker.training.tasks.link import LinkPrediction
from stoker.training.train import new_settings

RATES, BACK = ("user", "rates", "film"), ("film", "rev_rates", "user")
CPU = torch.device("cpu")
SETTINGS = new_settings({"graph": "", "task": "link", "batch_size": 64, "hidden": 8})
EDGES = (torch.rand(20, 60, generator=torch.Generator().manual_seed(0)) < 0.5).nonzero().T
TENTH = torch.arange(EDGES.size(1)) % 10
MASKS = {"train_mask": TENTH < 6, "val_mask": TENTH == 6, "test_mask": TENTH > 7}


def pairs(edges):
    return set(map(tuple, edges.t().tolist()))


def ratings(edges=EDGES, **attributes):
    data = HeteroData()
    data["user"].num_nodes, data["film"].num_nodes = 20, 60
    data[RATES].update({"edge_index": edges, **attributes})
    return data


def task_of(data, name=None):
    return LinkPrediction(stoker.Graph.from_pyg(data), replace(SETTINGS, edge_type=name))


def messages(graph, name=RATES):
    return pairs(graph.to_pyg()[name].edge_index)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(
    ("key", "no"), [("edge_weight", -2), ("edge_weight", 0), ("edge_label", 0)]
)
def test_a_dislike_is_neither_predicted_nor_a_message(key, no, mirrored):
    liked = TENTH > 3
    data = ratings(**{key: torch.where(liked, 1.0, no)})
    if mirrored:
        data[BACK].edge_index = EDGES.flip(0)
    task = task_of(data)
    train, val, test = map(pairs, task.splits.values())
    assert train | val | test == pairs(EDGES[:, liked]) == messages(task.links.whole_graph())
    assert len(val) == len(test) == int(liked.sum()) // 10
    assert messages(task.graph) == train == {(u, v) for v, u in messages(task.graph, BACK)}
    assert pairs(task.known["val"]) == train | pairs(EDGES[:, ~liked])


def test_a_pair_that_is_rated_twice_goes_by_its_total():
    weights = torch.cat([torch.ones(EDGES.size(1)), torch.tensor([-2, -0.5])])
    links = task_of(ratings(torch.cat([EDGES, EDGES[:, :2]], dim=1), edge_weight=weights)).links
    assert messages(links.whole_graph()) == pairs(EDGES[:, 1:])


def test_a_run_that_took_every_edge_as_a_like_still_sees_them_all():
    graph = stoker.Graph.from_pyg(ratings(edge_weight=TENTH - 3.5, **MASKS))
    shape = Links(graph, None).shape
    before = replace(shape, num_dislikes=0, split_by_masks=False)
    assert messages(Links.as_trained(graph, None, before).whole_graph()) == pairs(EDGES)
    assert messages(Links.as_trained(graph, None, shape).whole_graph()) == pairs(
        EDGES[:, TENTH > 3]
    )


def test_recommendations_follow_likes_though_dislikes_are_more(cli, train, store, tmp_path):
    users, films = torch.ones(20, 60).nonzero().T
    chance = torch.rand(len(users), generator=torch.Generator().manual_seed(0))
    likes = users % 4 == films % 4
    rated = chance < torch.where(likes, 0.5, 0.8)
    data = ratings(torch.stack([users, films])[:, rated], edge_weight=(2.0 * likes - 1)[rated])
    train(store(data), "--task", "link", "--epochs", 15, "--out", tmp_path / "run")
    assert cli("predict", tmp_path / "run", "--top", 2, "--out", tmp_path / "top.csv")[0] == 0
    rows = [line.split(",") for line in (tmp_path / "top.csv").read_text().splitlines()[1:]]
    found = [(int(row[0]), int(row[2])) for row in rows]
    assert sum(user % 4 == film % 4 for user, film in found) > 0.8 * len(found)
    assert not set(found) & pairs(data[RATES].edge_index)


@pytest.mark.parametrize("sizes", [(3, 50), (50, 3)])
def test_known_pairs_are_found_from_either_side(sizes):
    random = torch.Generator().manual_seed(0)
    users, films = (torch.randint(n, (k,), generator=random) for n, k in zip((20, 60), sizes))  # noqa: B905
    dense = torch.zeros(20, 60).index_put(tuple(EDGES), torch.ones(()))
    assert JoinedPairs(EDGES, (20, 60)).among(users, films).equal(dense[users][:, films].bool())


@pytest.mark.parametrize("edges", [EDGES.flip(1), EDGES[:, 100:200], EDGES[:, :0]])
def test_known_pairs_are_found_by_a_gpus_search(edges):
    dense = torch.zeros(20, 60).index_put(tuple(edges), torch.ones(())).bool()
    found = SearchedPairs(edges, (20, 60), CPU).among(torch.arange(20), torch.arange(60))
    assert found.equal(dense)


def test_scoring_on_a_device_reads_nothing_back():
    """A meta tensor has no values, so whatever would wait for a GPU's fails on it."""
    meta, training = torch.device("meta"), task_of(ratings()).examples(SETTINGS, CPU)[0]
    batch = next(training.batches(0)).to(meta)
    vectors = {
        name: torch.empty(len(ids), 4, device=meta, requires_grad=True)
        for name, ids in batch.n_id_dict.items()
    }
    training.liked = known_pairs(EDGES, (20, 60), meta)
    loss, right = training.observe(vectors, batch).values()
    loss.backward()
    assert right.is_meta and all(rows.grad.is_meta for rows in vectors.values())


@pytest.mark.parametrize("one_type", [False, True])
def test_a_sources_training_targets_and_itself_are_not_its_negatives(one_type):
    task = task_of(Data(edge_index=EDGES, num_nodes=60) if one_type else ratings())
    training, (source, _, target) = task.examples(SETTINGS, CPU)[0], task.links.edge_type
    batch, liked = next(training.batches(0)), pairs(task.splits["train"])
    vectors = {k: torch.randn(len(batch[k].n_id), 4, requires_grad=True) for k in batch.node_types}
    losses, shares = [], 0
    for u, v in zip(batch[source].src_index, batch[target].dst_pos_index, strict=True):
        ends = [(int(batch[source].n_id[u]), int(node)) for node in batch[target].n_id]
        drawn = batch[target].dst_neg_index.tolist()
        kept = [n for n in drawn if ends[n] not in liked and not (one_type and n == u)]
        scores = vectors[target][[int(v), *kept]] @ vectors[source][u]
        losses.append(-scores.log_softmax(0)[0])
        shares += (scores[1:] < scores[0]).float().mean()
    loss, right = training.observe(vectors, batch).values()
    assert_close((loss, right), (sum(losses), shares))
    leaves = list(vectors.values())
    assert_close(torch.autograd.grad(loss, leaves), torch.autograd.grad(sum(losses), leaves))


def test_a_source_that_likes_every_target_has_a_finite_loss():
    everything = torch.stack([torch.zeros(60, dtype=torch.long), torch.arange(60)])
    edges = torch.cat([everything, EDGES[:, EDGES[0] > 0]], dim=1)
    side = torch.arange(edges.size(1)) % 10 * (edges[0] > 0)
    task = task_of(ratings(edges, train_mask=side < 8, val_mask=side == 8, test_mask=side == 9))
    assert 0 < next(Trainer(task, SETTINGS, CPU).epochs()).metrics["loss"] < 10


def test_validation_edges_leave_the_tests_ranking_and_the_baselines(monkeypatch):
    """Every user has 25 validation films, which the model and popularity both rank first."""
    users, films = torch.ones(20, 60).nonzero().T
    val, test = (users < 10) & (films < 25), (users < 10) & (films == 25)
    fans = (users >= 10) & ((films < 25) | (films == 25) & (users < 15))
    used = val | test | fans
    masks = {"train_mask": fans[used], "val_mask": val[used], "test_mask": test[used]}
    trainer = Trainer(
        task_of(ratings(torch.stack([users, films])[:, used], **masks)), SETTINGS, CPU
    )
    vectors = {"user": torch.ones(20, 1), "film": -torch.arange(60.0)[:, None]}
    monkeypatch.setattr(trainer.model, "encode", lambda *_: vectors)
    assert next(trainer.epochs()).metrics["val_recall_at_20"] == pytest.approx(20 / 25)
    results = trainer.test()
    assert results["test_recall_at_20"] == results["popular_recall_at_20"] == 1


def test_masks_are_the_split_and_an_edge_in_none_only_carries_messages():
    task = task_of(ToUndirected()(ratings(**MASKS)))
    for edges, mask in zip(task.splits.values(), MASKS.values(), strict=True):
        assert pairs(edges) == pairs(EDGES[:, mask])
    seen = pairs(EDGES[:, (TENTH < 6) | (TENTH == 7)])
    assert messages(task.graph) == seen == {(u, v) for v, u in messages(task.graph, BACK)}


@pytest.mark.parametrize(
    "given",
    [
        {"test_mask": TENTH > 7},
        {"train_mask": TENTH < 6},
        {"train_mask": TENTH < 8, "test_mask": TENTH > 7},
        {"train_mask": TENTH < 6, "val_mask": TENTH == 6},
    ],
)
def test_splits_without_a_mask_take_no_edge_that_was_held_out(given):
    task = task_of(ratings(**given))
    train, val, test = map(pairs, task.splits.values())
    assert val and test and len(train) + len(val) + len(test) == EDGES.size(1)
    assert messages(task.graph) == train <= pairs(EDGES[:, given.get("train_mask", TENTH < 8)])
    for name in {"val_mask", "test_mask"} & set(given):
        assert pairs(task.splits[name.removesuffix("_mask")]) == pairs(EDGES[:, given[name]])


def test_a_test_edges_repeat_and_reverse_are_not_trained_on_whatever_their_masks():
    edges = EDGES + torch.tensor([[0], [20]])
    tested = edges[:, MASKS["test_mask"]]
    extra = torch.cat([tested, tested.flip(0)], dim=1)
    masks = {
        key: torch.cat([mask, torch.full((extra.size(1),), key == "train_mask")])
        for key, mask in MASKS.items()
    }
    task = task_of(Data(edge_index=torch.cat([edges, extra], dim=1), num_nodes=80, **masks))
    assert pairs(task.splits["test"]) == pairs(tested)
    assert pairs(task.splits["train"]) == pairs(edges[:, MASKS["train_mask"]])
    assert not messages(task.graph, task.links.edge_type) & pairs(extra)


def test_other_types_held_out_edges_carry_no_messages_and_node_masks_are_not_a_split():
    data = ratings()
    data["user"].train_mask = torch.arange(20) < 5
    follows = ("user", "follows", "user")
    data[follows].update({"edge_index": torch.tensor([[0, 1], [2, 3]])})
    data[follows].test_mask = torch.tensor([False, True])
    task = task_of(data, "rates")
    assert messages(task.graph, follows) == {(0, 2)} and task.origin == ", split by --seed 0"


def test_the_command_reports_the_masks_split(cli, small, store):
    status, out, err = cli(
        "train", store(ratings(**MASKS)), *small, "--task", "link", "--epochs", 1, "--json"
    )
    counts = "{} to train, {} to validate, {} to test, split by their masks"
    assert status == 0 and json.loads(out)["best_epoch"] == 1
    assert counts.format(*(int(mask.sum()) for mask in MASKS.values())) in " ".join(err.split())


def masked_reverse():
    data = ratings()
    data[BACK].update({"edge_index": EDGES.flip(0), **MASKS})
    return data


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ratings(**MASKS | {"train_mask": TENTH < 7}), "both train_mask and val_mask"),
        (lambda: ratings(val_mask=TENTH > 8, test_mask=TENTH > 7), "both val_mask and test_mask"),
        (lambda: ratings(test_mask=torch.stack([TENTH > 7] * 2, 1)), "keep one split"),
        (lambda: ratings(val_mask=TENTH < 5, test_mask=TENTH >= 5), "no edge for train_mask"),
        (lambda: ratings(edge_weight=-1.0 - TENTH), "none is a like"),
        (lambda: ratings(split=TENTH % 3), "split looks like a split"),
        (lambda: ratings(val_mask=TENTH < 1, test_edge_mask=TENTH > 7), "test_edge_mask looks"),
        (
            lambda: RandomLinkSplit(edge_types=RATES, neg_sampling_ratio=0.1)(ratings())[2],
            "edge_label_index looks",
        ),
        (
            lambda: Data(edge_index=EDGES, num_nodes=60, test_pos_edge_index=EDGES[:, :9]),
            "test_pos_edge_index looks",
        ),
        (masked_reverse, "rev_rates,user has masks"),
    ],
)
def test_a_split_or_signs_that_cannot_be_used_stop_the_task(make, message):
    with pytest.raises(stoker.InputError, match=message):
        task_of(make())
