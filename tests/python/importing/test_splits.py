"""A split that the user gave is used as given, or the import stops."""

import numpy as np
import pandas as pd
import pytest

PARTS = np.array(["test", "train", "", "val", "train", "train"])
MASKS = {f"{part}_mask": part == PARTS for part in ("train", "val", "test")}


def parts_of(g):
    masks = [g.train_mask, g.val_mask, g.test_mask]
    return np.select(masks, ["train", "val", "test"], "").tolist()


def table(importer, parquet=False, **columns):
    frame = pd.DataFrame(
        {"id": range(6), "f": np.arange(6) / 4, "label": list("abbaba"), **columns}
    )
    frame.to_parquet("n") if parquet else frame.to_csv("n", index=False)
    return importer.file("e.csv", "0,1\n"), "--nodes", "n", "--label", "label"


def arrays(importer, **values):
    np.savez_compressed("g.npz", y=[0, 1, 1, 0, 1, 0], **values)
    split = ",".join(f"g.npz:{key}" for key in values)
    return importer.file("e.csv", "0,1\n"), "--label", "g.npz:y", "--split", split


@pytest.mark.parametrize(
    ("columns", "parquet"),
    [
        ({"split": PARTS}, False),
        ({"group": ["Test", "TRAIN", "NA", "dev", "train", "training"]}, False),
        (MASKS, False),
        (MASKS, True),
        ({f"is_{name[:-5]}": mask.astype(int) for name, mask in MASKS.items()}, False),
        ({name[:-5]: mask.astype(float) for name, mask in MASKS.items()}, False),
    ],
)
def test_a_tables_own_split_is_used_and_is_no_feature(importer, columns, parquet):
    files = table(importer, parquet, **columns)
    g = importer(*files)
    assert (parts_of(g), g.x.shape) == (PARTS.tolist(), (6, 1))
    g = importer(*files, "--split", "100/0/0")
    assert (parts_of(g), g.x.shape) == (["train"] * 6, (6, 1))


@pytest.mark.parametrize(
    "columns",
    [
        {"split": [2, 0, 0, 1, 0, 0]},
        {"split_0": PARTS, "split_1": PARTS[::-1]},
        {"is_test": MASKS["test_mask"]},
        {"part": ["train", "test", "holdout"] * 2},
        {f"{name}_{k}": mask for name, mask in MASKS.items() for k in range(2)},
    ],
)
def test_a_split_that_could_be_read_in_several_ways_stops_the_import(importer, columns):
    assert "Choose with --split" in importer.error(*table(importer, **columns))


def test_columns_that_only_sound_like_a_split_are_left_alone(importer):
    bits = [0, 1, 1, 1, 0, 0]
    files = table(importer, test=bits, valid=bits, by=["train", "bus"] * 3, split_time=bits)
    g = importer(*files)
    assert g.x.shape == (6, 4)
    assert "random" in g.notes


def test_mask_columns_can_be_named(importer):
    files = table(importer, **dict(zip("abc", MASKS.values(), strict=True)))
    assert parts_of(importer(*files, "--split", "a,b,c")) == PARTS.tolist()
    assert parts_of(importer(*files, "--split", "c,,b")) == ["train", "", "", "test", "", ""]
    assert "a mask is 0 and 1" in importer.error(*files, "--split", "a,b,f")
    assert "or the split" in importer.error(*files, "--split", "a,b,c", "--features", "f,a")


def test_parts_that_overlap_stop_the_import(importer):
    leaky = MASKS | {"train_mask": PARTS != "val"}
    lists = {name: np.flatnonzero(mask) for name, mask in leaky.items()}
    for files in (lambda: table(importer, **leaky), lambda: arrays(importer, **leaky)):
        assert "earlier split: 1. The first is row 0" in importer.error(*files())
    assert "which is in train_mask" in importer.error(*arrays(importer, **lists))


@pytest.mark.parametrize("turn", [np.asarray, np.transpose, lambda masks: masks.T.astype(int, "C")])
def test_one_of_several_masks_can_be_chosen(importer, turn):
    stacks = {name: turn(np.stack([np.roll(m, k) for k in range(10)])) for name, m in MASKS.items()}
    files = arrays(importer, **stacks)
    assert "holds 10 splits; choose one with --split-index" in importer.error(*files)
    assert parts_of(importer(*files, "--split-index", 2)) == np.roll(PARTS, 2).tolist()
    assert "from 0 to 9" in importer.error(*files, "--split-index", 10)


def test_one_test_mask_serves_several_splits(importer):
    train, val, test = MASKS.values()
    files = arrays(importer, a=np.stack([val, train], 1), b=np.stack([train, val], 1), c=test)
    assert parts_of(importer(*files, "--split-index", 1)) == PARTS.tolist()


@pytest.mark.parametrize(
    ("train", "flags", "message"),
    [
        ([0, 1, 0, 0, 1], [], "5 rows, but there are 6 nodes"),
        ([0, 1, 2, 0, 1, 2], [], "a mask holds only 0 and 1"),
        (np.eye(6, dtype=bool), ["--split-index", 0], "one axis, and only one"),
        ([1], ["--split-index", 1], "only one split"),
    ],
)
def test_an_array_that_is_neither_mask_nor_list_is_refused(importer, train, flags, message):
    assert message in importer.error(*arrays(importer, a=train, b=[3], c=[5]), *flags)


def test_masks_beside_the_labels_in_an_archive_are_used(importer):
    assert parts_of(importer(*arrays(importer, **MASKS)[:3])) == PARTS.tolist()
    lists = {f"idx_{name[:-5]}": np.flatnonzero(mask) for name, mask in MASKS.items()}
    assert parts_of(importer(*arrays(importer, **lists)[:3])) == PARTS.tolist()
    assert "--split-index cannot" in importer.error(*table(importer), "--split-index", 0)


def test_tolokers_gives_its_published_splits(importer, shared):
    path = shared / "graphs/tolokers/tolokers.npz"
    g = importer(f"{path}:edges", "--label", f"{path}:node_labels", "--split-index", 3)
    for name in MASKS:
        assert np.array_equal(getattr(g, name), np.load(path)[f"{name}s"][3])
