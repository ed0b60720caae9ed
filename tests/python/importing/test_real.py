import csv
import gzip
import json
from pathlib import Path

import numpy as np
import pytest

TOLOKERS = "tolokers/tolokers.npz"
FACEBOOK = "facebook-pages/facebook"


@pytest.mark.parametrize(
    ("arguments", "nodes", "edges", "pairs", "features", "classes"),
    [
        (
            "@cora-linqs/cora.cites --nodes @cora-linqs/cora.content --label -1",
            2708,
            5429,
            5278,
            1433,
            7,
        ),
        (
            f"@{FACEBOOK}_edges.csv --nodes @{FACEBOOK}_target.csv --label page_type",
            22470,
            171002,
            170823,
            1,
            4,
        ),
        (
            f"@{TOLOKERS}:edges --features @{TOLOKERS}:node_features "
            f"--label @{TOLOKERS}:node_labels",
            11758,
            519000,
            519000,
            10,
            2,
        ),
        ("@wiki-vote/Wiki-Vote.txt", 7115, 103689, 100762, 0, 0),
        ("@matrix-market/karate.mtx", 34, 2 * 78, 78, 0, 0),
        ("@matrix-market/chesapeake.mtx", 39, 2 * 170, 170, 0, 0),
        ("@bitcoin-otc/soc-sign-bitcoinotc.csv.gz --weight 2", 5881, 35592, 21492, 0, 0),
        ("@cnr-2000/cnr-2000.txt.gz", 325557, 3216152, 2738969, 0, 0),
    ],
    ids=lambda value: str(value)[1:].split("/")[0] if isinstance(value, str) else "",
)
def test_real_graphs_have_their_true_counts(
    importer, shared, arguments, nodes, edges, pairs, features, classes
):
    arguments = [argument.replace("@", f"{shared}/graphs/") for argument in arguments.split()]
    g = importer(*arguments)
    assert (len(g.ids), len(g.neighbors)) == (nodes, edges)
    if features:
        assert (g.x.shape[1], g.y.max() + 1) == (features, classes)
    both = importer(*arguments, "--undirected")
    assert np.count_nonzero(both.neighbors != both.targets) == 2 * pairs


def test_movielens_keeps_users_and_films_apart(importer, shared):
    folder = shared / "graphs/movielens-small"
    flags = folder / "ratings.csv", "--source-type", "user", "--target-type", "film"
    assert "would merge: 523" in importer.error(folder / "ratings.csv")
    g = importer(*flags)
    assert [nodes["num_nodes"] for nodes in g.manifest["node_sets"]] == [610, 9724]
    assert len(g.neighbors) == 100_836
    films = importer(*flags, "--nodes", folder / "movies.csv", "--nodes-type", "film", node_set=1)
    assert len(films.ids) == 9742


def test_negative_ratings_are_kept(importer, shared):
    g = importer(shared / "graphs/bitcoin-otc/soc-sign-bitcoinotc.csv.gz", "--weight", 2)
    assert np.count_nonzero(g.edge_weight < 0) == 3563


def test_cora_trains_and_predicts_in_its_own_ids_and_names(importer, cli, shared):
    cites, content = (
        shared / "graphs/cora-linqs" / name for name in ("cora.cites", "cora.content")
    )
    importer(cites, "--nodes", content, "--label", -1, "--undirected", "--split", "60/20/20")
    status, output, error = cli("train", "g.stoker", "--epochs", 6, "--out", "run", "--json")
    assert status == 0, error
    assert json.loads(output)["test_accuracy"] >= 0.83

    assert cli("predict", "run", "--out", "p.csv")[0] == 0
    truth = {row[0]: row[-1] for row in map(str.split, content.read_text().splitlines())}
    predicted = {row[0]: row[1] for row in csv.reader(Path("p.csv").read_text().splitlines()[1:])}
    assert predicted.keys() == truth.keys()
    assert np.mean([predicted[paper] == truth[paper] for paper in truth]) > 0.83


def test_a_label_like_a_formula_stays_text_in_predictions(importer, cli):
    nodes = importer.file(
        "n.csv", "id,x,label\n" + "".join(f"@{i},{i},=1+{i % 2}\n" for i in range(10))
    )
    importer(importer.file("e.csv", "@1,@2\n@2,@3\n"), "--nodes", nodes, "--label", "label")
    assert cli("train", "g.stoker", "--epochs", 1, "--out", "run")[0] == 0
    assert cli("predict", "run", "--out", "p.csv")[0] == 0
    for node, label, *_ in csv.reader(Path("p.csv").read_text().splitlines()[1:]):
        assert (node[:2], label[:4]) == ("'@", "'=1+")


def test_real_arxiv_labels_and_splits(importer, shared, tmp_path):
    real, root = shared / "graphs/ogbn-arxiv-partial", tmp_path / "arxiv"
    (root / "raw").mkdir(parents=True)
    for name in ["split", "mapping", *(f"raw/{path.name}" for path in real.glob("raw/*"))]:
        (root / name).symlink_to(real / name)
    (root / "raw/edge.csv.gz").write_bytes(gzip.compress(b"169342,0\n" * 1_166_243, 1))
    g = importer(root)
    assert [m.sum() for m in (g.train_mask, g.val_mask, g.test_mask)] == [90941, 29799, 48603]
    assert (len(g.ids), len(g.class_names), g.class_names[0]) == (169343, 40, "arxiv cs na")
    assert g.node_year[g.val_mask].min() == g.node_year[g.val_mask].max() == 2018
