"""Which labels and splits a graph is taken to have."""

import pytest
import torch

import stoker
from stoker.runtime.errors import InputError
from stoker.training.settings import Settings
from stoker.training.tasks.node import NodePrediction

NODES = torch.arange(400)
PARTS = NODES[:200], NODES[200:300], NODES[300:]
MASKS = [torch.isin(NODES, part) for part in PARTS]
NO_MASKS = dict.fromkeys(("train_mask", "val_mask", "test_mask"))


def task_of(data, **changes):
    for name, value in changes.items():
        data[name] = value
        if value is None:
            del data[name]
    return NodePrediction(stoker.Graph.from_pyg(data), Settings(""))


@pytest.mark.parametrize("gap", [1, torch.nan])
def test_minus_one_and_one_are_two_classes(data, gap):
    y = (2 * (NODES % 2) - 1).to(torch.tensor(gap).dtype)
    y[1] = gap
    task = task_of(data, y=y)
    assert task.shape.class_names == ["-1", "1"]
    assert task.values[:4].tolist() == [0, 1 if gap == 1 else -1, 0, 1]


def test_signs_that_are_noise_score_as_noise(cli, train, store, data, tmp_path):
    data.y = 2 * torch.randint(2, (400,), generator=torch.Generator().manual_seed(0)) - 1
    assert train(store(data), "--epochs", 2, "--out", tmp_path / "run")["test_accuracy"] < 0.65
    assert cli("predict", tmp_path / "run", "--out", tmp_path / "p.csv")[0] == 0
    rows = (tmp_path / "p.csv").read_text().splitlines()[1:]
    assert {row.split(",")[1] for row in rows} == {"-1", "1"}


@pytest.mark.parametrize("marker", [-1, -100])
def test_a_negative_label_beside_0_and_1_is_no_class(data, marker):
    task = task_of(data, y=torch.tensor([marker, 0, 1, 1]).repeat(100))
    assert (task.shape.num_classes, len(task.splits["train"])) == (2, 150)


@pytest.mark.parametrize(
    "attributes",
    [
        dict(zip(("train_mask", "valid_mask", "test_mask"), MASKS, strict=True)),
        dict(zip(("is_train", "is_dev", "is_test"), (m.int() for m in MASKS), strict=True)),
        dict(zip(("train_idx", "val_idx", "test_idx"), PARTS, strict=True)),
        dict(zip(("idx_train", "idx_val", "idx_test"), (p.tolist() for p in PARTS), strict=True)),
        {"train_nodes": PARTS[0], "validation_index": PARTS[1], "test_mask": MASKS[2][:, None]},
        {"split": ["train"] * 200 + ["Valid"] * 100 + ["test"] * 100},
        {"split_idx": dict(zip(("train", "valid", "test"), PARTS, strict=True))},
        {"train_mask": MASKS[0], "val_mask": MASKS[1], "test_mask": MASKS[2], "split": NODES}
        | {"test_score": NODES, "train_idx": NODES},
    ],
)
def test_a_split_is_used_under_any_usual_name(data, attributes):
    nodes = task_of(data, **NO_MASKS | attributes).splits.values()
    assert [part.tolist() for part in nodes] == [part.tolist() for part in PARTS]


def test_other_attributes_are_no_splits(data):
    others = {"is_valid": NODES >= 0, "val": NODES / 7, "test_score": NODES, "split": "public"}
    assert [len(part) for part in task_of(data, **NO_MASKS | others).splits.values()] == [
        240,
        80,
        80,
    ]


def test_splits_may_share_unlabelled_nodes(data):
    data.y[0], data.test_mask[0] = -1, True
    assert [len(part) for part in task_of(data).splits.values()] == [199, 100, 100]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train_mask": NODES >= 0}, "train_mask and val_mask share 100 labelled nodes"),
        ({"test_mask": MASKS[0] | MASKS[2]}, "train_mask and test_mask share 200"),
        ({"test_mask": NODES >= 299}, "val_mask and test_mask share 1 .* such as 299"),
        ({"test_mask": None, "test_idx": NODES[:5]}, "train_mask and test_idx share 5"),
        ({"train_mask": None}, "has val_mask, test_mask but no train_mask"),
        ({"val_mask": None, "val_idx": PARTS[1], "dev_idx": NODES[200:210]}, "different nodes"),
        ({"val_mask": None, "val_idx": NODES[-2:] + 1}, "their numbers from 0"),
        ({"val_mask": None, "val_idx": ["a", "b"]}, "list of node numbers"),
        (NO_MASKS | {"train_masks": MASKS[0].repeat(10, 1)}, "needs one split"),
        (NO_MASKS | {"split": NODES % 3}, "split holds '0'"),
        ({"y": NODES * 0 + 1}, "is of class 1"),
        ({"y": NODES % 2 - 1}, "is of class 0"),
        ({"y": (NODES >= 200).long()}, "is of class 0"),
        ({"y": NODES % 5 - 2}, "both -2 and -1"),
        ({"y": torch.full((400,), torch.inf)}, "y holds inf"),
    ],
)
def test_labels_and_splits_that_would_give_a_false_result_are_refused(data, changes, message):
    with pytest.raises(InputError, match=message):
        task_of(data, **changes)


@pytest.mark.parametrize(
    ("codes", "columns"),
    [([[0], [1], [2]], "5"), ([[7.5], [-3], [0]], "5"), (torch.eye(3).tolist(), "5, 6, 7")],
)
def test_a_copy_of_the_labels_is_no_feature(data, codes, columns):
    with pytest.raises(InputError, match=rf"copy of the labels in column {columns} \("):
        task_of(data, x=torch.cat([data.x, torch.tensor(codes)[data.y]], dim=1))


def test_features_may_hint_at_the_labels(data):
    known, group = torch.eye(3)[data.y] * data.train_mask[:, None], (data.y > 0)[:, None]
    assert task_of(data, x=torch.cat([known, group], dim=1)).shape.num_features == 4
    assert task_of(data, x=torch.eye(400), y=(NODES == 0).long()).shape.num_classes == 2
