import pytest

from stoker.importing.readers import lines

BANNER = "%%MatrixMarket matrix coordinate "


def test_either_triangle_of_a_symmetric_matrix_will_do_but_not_both(importer):
    edges = [(2, 1), (1, 2)]
    assert (
        importer(importer.file("m.mtx", BANNER + "pattern symmetric\n2 2 1\n1 2\n")).edges == edges
    )
    both = importer.file("m.mtx", BANNER + "pattern symmetric\n2 2 2\n1 2\n2 1\n")
    assert "--undirected" in importer.error(both)
    assert importer(both, "--undirected").edges == edges


def test_the_size_may_follow_any_number_of_comments(importer, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 100)
    text = BANNER + "real general\n" + "% licence\n" * 50 + "2 2 1\n1 2 0.5\n"
    assert importer(importer.file("m.mtx", text)).edges == [(1, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{2 * 10**9} {2 * 10**9} {10**10}\n1 2 1\n", "has 1 entries, but declares"),
        (f"{2 * 10**9} {2 * 10**9} 1\n1 2 1\n", "limit"),
        ("2 2 2\n1 2 1\n2 NA 1\n", "'NA' at line 4"),
        ("2 2 2\n1 2 1\n2 1 NA\n", "'NA' at line 4"),
    ],
)
def test_sizes_and_markers_are_not_taken_on_trust(importer, text, message):
    assert message in importer.error(importer.file("m.mtx", BANNER + "real general\n" + text))
