"""Which labels are classes, which mean "unlabelled", and which features give them away."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

ROUTES = ("text", "parquet", "array")


def labelled(importer, labels, route="text"):
    """The arguments that import these labels, one per node, by a route."""
    edges = importer.file("e.csv", "0,1\n")
    if route == "array":
        np.save("y.npy", labels)
        return edges, "--label", "y.npy"
    frame = pd.DataFrame({"id": range(len(labels)), "label": labels})
    frame.to_csv("n", index=False) if route == "text" else frame.to_parquet("n")
    return edges, "--nodes", "n", "--label", "label"


def classes(g):
    return [None if y < 0 else g.class_names[y] if g.class_names else str(y) for y in g.y]


@pytest.mark.parametrize("route", ROUTES)
def test_a_class_named_like_a_marker_needs_a_decision(importer, route):
    files = labelled(importer, ["cat", "NA", "dog", "NA", ""], route)
    assert "'NA' (2). Add --missing NA" in importer.error(*files)
    g = importer(*files, "--missing", "NA")
    assert (g.y.tolist(), g.class_names) == ([0, -1, 1, -1, -1], ["cat", "dog"])
    assert "unlabelled: empty (1), 'NA' (2)" in g.notes
    assert (g.train_mask | g.val_mask | g.test_mask).tolist() == [1, 0, 1, 0, 0]
    assert classes(importer(*files, "--missing", "")) == ["cat", "NA", "dog", "NA", None]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", [int, float])
def test_minus_one_beside_zero_and_one_needs_a_decision(importer, route, kind):
    files = labelled(importer, np.array([-1, 0, 1, 1], kind), route)
    assert "--missing -1" in importer.error(*files)
    assert classes(importer(*files, "--missing", "-1")) == [None, "0", "1", "1"]
    g = importer(*files, "--missing", "")
    assert (g.y.tolist(), g.class_names) == ([0, 1, 2, 2], ["-1", "0", "1"])


@pytest.mark.parametrize(
    ("route", "labels", "missing", "expected"),
    [
        ("text", ["1", "2", "unknown"], "unknown", ["1", "2", None]),
        ("text", ["1", "2", "TBD"], "TBD", ["1", "2", None]),
        ("text", ["cat", "Unlabeled", "dog"], "Unlabeled", ["cat", None, "dog"]),
        ("text", ["cat", "-1", "dog"], "-1", ["cat", None, "dog"]),
        ("text", ["0", "NA", "-1", "1"], "-1", ["0", None, None, "1"]),
        ("text", ["a", "NULL", "\\N"], "'NULL,\\N'", ["a", None, None]),
        ("array", [b"a", b"nan", b"b"], "nan", ["a", None, "b"]),
        ("array", [0, -100, 1, 2], "-100", ["0", None, "1", "2"]),
        ("array", np.array([0, 1, 255], np.uint8), "255", ["0", "1", None]),
        ("array", [0, 1, 2**31 - 1], "2147483647", ["0", "1", None]),
        ("array", [-1.0, 0.0, np.nan], "-1", [None, "0", None]),
    ],
)
def test_the_flag_that_a_refusal_names_settles_it(importer, route, labels, missing, expected):
    files = labelled(importer, labels, route)
    assert f"--missing {missing}" in importer.error(*files)
    assert classes(importer(*files, "--missing", missing.strip("'"))) == expected


@pytest.mark.parametrize(
    ("route", "labels", "y", "names"),
    [
        ("text", ["-1", "+1", "1", "-1.0"], [0, 1, 1, 0], ["-1", "1"]),
        ("text", ["−1", "1"], [0, 1], ["−1", "1"]),
        ("parquet", [-1.0, 1.0, np.nan], [0, 1, -1], ["-1", "1"]),
        ("array", [-1.0, 1.0, np.nan], [0, 1, -1], ["-1", "1"]),
        ("array", np.array([-1, 1, 1], np.int8), [0, 1, 1], ["-1", "1"]),
        ("array", [-2, -1, 0, 2], [0, 1, 2, 3], ["-2", "-1", "0", "2"]),
        ("array", [True, False], [1, 0], None),
        ("array", [2, -1, 0], [2, -1, 0], None),
        ("text", ["2", "-1", "0", "NaN", "NA"], [1, -1, 0, -1, -1], ["0", "2"]),
        ("text", ["1", "1.0", "2", "2.00", "1e1"], [0, 0, 1, 1, 2], ["1", "2", "1e1"]),
        ("array", ["1", "1.0", "cat", "dog"], [0, 0, 1, 2], ["1", "cat", "dog"]),
        ("text", ["True", "FALSE", "TRUE"], [1, 0, 1], ["FALSE", "TRUE"]),
        ("array", np.arange(100), list(range(100)), None),
        ("text", ["1", "2", "3+"], [0, 1, 2], ["1", "2", "3+"]),
        ("text", ["1", "2", "X", "Y"], [0, 1, 2, 3], ["1", "2", "X", "Y"]),
        ("text", ["10", "9", "10"], [1, 0, 1], ["9", "10"]),
        ("text", [str(2**60), str(2**60 + 1)], [0, 1], [str(2**60), str(2**60 + 1)]),
        ("text", ["EU", "1_0", "10", "007"], [3, 2, 1, 0], ["007", "10", "1_0", "EU"]),
    ],
)
def test_plain_labels_need_no_flag(importer, route, labels, y, names):
    g = importer(*labelled(importer, labels, route))
    assert (g.y.tolist(), g.class_names) == (y, names)


@pytest.mark.parametrize("route", ROUTES)
def test_a_name_is_one_class_in_either_form_of_unicode(importer, route):
    labels = [unicodedata.normalize(form, "café") for form in ("NFC", "NFD")] + ["tea"]
    g = importer(*labelled(importer, labels, route))
    assert (g.y.tolist(), g.class_names) == ([0, 0, 1], ["café", "tea"])


def test_names_that_differ_only_in_case_need_a_decision(importer):
    files = labelled(importer, ["cat", "CAT", "dog"])
    assert "'CAT' (1), 'cat' (1)" in importer.error(*files)
    assert importer(*files, "--missing", "").class_names == ["CAT", "cat", "dog"]
    assert importer(*labelled(importer, ["a", "A"])).class_names == ["A", "a"]


def test_names_in_another_encoding_are_not_merged(importer):
    assert "utf-8" in importer.error(*labelled(importer, [b"caf\xe9", b"caf\xe8"], "array"))


@pytest.fixture
def animals():
    random = np.random.default_rng(0)
    y = random.integers(0, 3, 60)
    columns = {
        "id": range(60),
        "size": random.random(60),
        "class": np.take(["ox", "elk", "emu"], y),
    }
    return pd.DataFrame(columns), y


def table(importer, frame):
    frame.to_csv("n.csv", index=False)
    return importer.file("e.csv", "0,1\n"), "--nodes", "n.csv"


@pytest.mark.parametrize(
    "copies",
    [
        lambda y: {"class_id": y},
        lambda y: {"code": 0.5 - 7 * y},
        lambda y: {f"c{k}": (y == k).astype(int) for k in range(3)},
    ],
    ids=["numbers", "recoded", "one-hot"],
)
def test_a_copy_of_the_label_is_no_feature_unless_asked_for(importer, animals, copies):
    frame, y = animals
    frame.loc[::7, "class"] = ""
    files = *table(importer, frame.assign(**copies(y))), "--label", "class"
    message = importer.error(*files)
    assert all(f"'{name}'" in message for name in copies(y))
    assert "--features size " in message
    assert np.allclose(importer(*files, "--features", "size").x[:, 0], frame["size"])
    assert importer(*files, "--features", "size,3..-1").x.shape[1] == 1 + len(copies(y))


def test_a_copy_is_found_when_the_labels_are_an_array(importer, animals):
    frame, y = animals
    np.save("y.npy", y)
    assert "'kind'" in importer.error(*table(importer, frame.assign(kind=y)), "--label", "y.npy")


def test_a_copy_is_found_in_a_sample_of_a_long_sorted_table(importer, monkeypatch):
    monkeypatch.setattr("stoker.importing.arrays.sample._MOST_ROWS", 100)
    y = np.arange(5000) // 2000
    pd.DataFrame({"id": range(5000), "k": y, "label": y}).to_parquet("n")
    assert "'k'" in importer.error(importer.file("e.csv", "0,1\n"), "--nodes", "n", "--label", 2)


def test_in_a_few_rows_only_a_name_tells_a_copy_from_chance(importer):
    frame = pd.DataFrame({"id": range(4), "legs": [4, 2, 4, 2], "class": ["ox", "emu"] * 2})
    assert importer(*table(importer, frame), "--label", "class").x.ravel().tolist() == [4, 2, 4, 2]
    files = table(importer, frame.rename(columns={"legs": "class_id"}))
    assert "--features '' " in importer.error(*files, "--label", "class")


def test_a_strong_or_constant_feature_is_no_copy(importer, animals):
    frame, y = animals
    files = table(importer, frame.assign(class_score=y + frame["size"], one=1, rare=frame.id == 3))
    assert importer(*files, "--label", "class").x.shape == (60, 4)
