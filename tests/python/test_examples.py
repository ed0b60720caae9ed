import csv

from examples import acm, movielens, pyg_script


def test_a_pyg_script_trains_with_only_its_import_changed(cora):
    assert pyg_script.main(str(cora)) > 0.7


def test_papers_are_classified_from_a_heterogeneous_graph(shared):
    assert acm.main(shared / "graphs/acm-heco") >= 0.85


def test_films_are_recommended_better_than_by_popularity(shared, tmp_path):
    ratings = shared / "graphs/movielens-small/ratings.csv"
    results = movielens.main(ratings, tmp_path, "--epochs", "3")
    assert results["test_recall_at_20"] >= 1.25 * results["popular_recall_at_20"] > 0.1
    rated = {tuple(row[:2]) for row in csv.reader(ratings.read_text().splitlines())}
    rows = list(csv.DictReader((tmp_path / "films.csv").read_text().splitlines()))
    assert len(rows) == 610 * 10 and not rated & {(row["source"], row["target"]) for row in rows}
    assert {row["target"] for row in rows} <= {film for _, film in rated}
