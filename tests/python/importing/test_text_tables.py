import gzip
import tracemalloc

import numpy as np
import pytest

from stoker.importing.readers import lines

EDGES = [(3, 1), (1, 2), (10, 2), (2, 3)]
WEIGHTS = [0.5, 1.25, -2, 1000]
CLEAN = "3,1,0.5\n1,2,1.25\n10,2,-2\n2,3,1000\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")

SAVED = {
    "clean": CLEAN,
    "header": "Source,Target,Weight\n" + CLEAN,
    "unusual header": "a,b,c\n" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": "  " + CLEAN.replace(",", "   \t ").replace("\n", "  \n "),
    "decimal commas": SEMICOLONS,
    "decimal commas and spaces": SEMICOLONS.replace(";", " "),
    "quoted decimal commas": '"' + SEMICOLONS.replace(";", '","').replace("\n", '"\n"')[:-1],
    "excel hint": "sep=;\nfrom;to;w\n" + SEMICOLONS,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last newline": CLEAN[:-1],
    "byte-order mark": "\ufeff" + CLEAN,
    "comments": '# a,b,c\n% 5" disk\n' + CLEAN.replace("\n10", "\n  # 7,8,9\n10") + "#end\n",
    "trailing comment": CLEAN.replace("1.25", "1.25  # checked"),
    "blank rows": "\n,,\n" + CLEAN.replace("\n10", '\n\n \t\n,,\n"","",""\n10') + "\n\n",
    "title": "Payments\n\nsrc,dst,w\n" + CLEAN,
    "title with commas": "Payments, by week, all\na,b,c\n" + CLEAN,
    "padded title": "Payments 2024,,\n,,\na,b,c\n" + CLEAN,
    "title without header": "Payments in 2024\n" + CLEAN,
    "padded values": " " + CLEAN.replace(",", " , ").replace("\n", "\xa0\n "),
    "padded with tabs": CLEAN.replace(",", ",\t"),
    "padded quotes": CLEAN.replace(",2,", ',   "2"  ,'),
    "trailing delimiter": "a,b,c,\n" + CLEAN.replace("\n", ",\n"),
    "joined files": "a,b,c\n" + CLEAN.replace("\n10", "\n\ufeffa,b,c\n10"),
    "joined with an empty file": "a,b,c\n" + CLEAN.replace("\n10", "\na,b,c\na,b,c\n10"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(importer, form):
    g = importer(importer.file("e[1]'.csv", SAVED[form]), "--weight", -1)
    assert (g.edges, g.edge_weight.tolist()) == (EDGES, WEIGHTS)


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("1 2 1082040961\n", [(1, 2)]),
        ("from node,to\n1,2\n", [(1, 2)]),
        ('from;to\n"Al, A";"Bo, B"\n', [("Al, A", "Bo, B")]),
        ("alice,bob\nbob,carol\n", [("alice", "bob"), ("bob", "carol")]),
        ("node1,node2\nnode3,node4\n", [("node1", "node2"), ("node3", "node4")]),
        ("who,whom\nu1,u2\n", [("u1", "u2")]),
        ("Friends, old\nsource,target\nal,bo\n", [("al", "bo")]),
        ("New York,Los Angeles,3\n", [("New York", "Los Angeles")]),
        ('"New  York"  Rome 3\n', [("New  York", "Rome")]),
        ('from,to\nC#,"a,\n# ""b"""\n', [("C#", 'a,\n# "b"')]),
        ("007,7\n7,8\n", [("007", "7"), ("7", "8")]),
        ("1,2\n1.0,2\n", [("1", "2"), ("1.0", "2")]),
        ("1,2.0\n2,10.0\n", [(1, 2), (2, 10)]),
        (f"{0:.18e} {12:.18e}\n", [(0, 12)]),
        (
            f"{2**53 + 1},{2**53}\n-{2**63},{2**63 - 1}\n",
            [(2**53 + 1, 2**53), (-(2**63), 2**63 - 1)],
        ),
        (f"{2**64 - 1},{2**64 - 2}\n", [(str(2**64 - 1), str(2**64 - 2))]),
        ("from,to\nNA,null\n", [("NA", "null")]),
    ],
)
def test_ids_and_first_rows_are_not_misread(importer, text, edges):
    assert importer(importer.file("e.csv", text)).edges == edges


@pytest.mark.parametrize("late", ["007", "1.7", "1e2", "+7", "x"])
def test_an_id_that_changes_type_late_makes_all_ids_text(importer, monkeypatch, late):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 150_000)
    g = importer(importer.file("e.csv", "7,2\n" * 100_000 + f"{late},2\n"))
    assert g.edges == [("7", "2")] * 100_000 + [(late, "2")]
    assert f"'{late}' at line 100,001" in g.notes


@pytest.mark.parametrize(
    ("content", "flag", "settled", "edges"),
    [
        ("al,bo\ncy,di\n", "--no-header", ["--no-header"], [("al", "bo"), ("cy", "di")]),
        ("al,bo\ncy,di\n", "--header", ["--header"], [("cy", "di")]),
        ("Graph 2024\n1 2\n", "--skip", ["--skip", 1], [(1, 2)]),
        ("1|2;3\n", "--delimiter", ["--delimiter", "|"], [("1", "2;3")]),
        (",a,b\n0,5,6\n", "--source", ["--source", "a", "--target", "b"], [(5, 6)]),
        ("Target,Source\n1,2\n", "--source", ["--source", "source"], [(2, 1)]),
        ("id,src,dst\n1,2,3\n", "--source", ["--source", "src", "--target", "dst"], [(2, 3)]),
        ("To,From\n1,2\n", "--source", ["--source", "from"], [(2, 1)]),
        ("1,2\n#N/A,3\n", "--comment", ["--comment", "#"], [(1, 2)]),
        ("1:2\n", "--delimiter", ["--delimiter", ":"], [(1, 2)]),
        ("from,to\né,a\n".encode("cp1252"), "--encoding", ["--encoding", "cp1252"], [("é", "a")]),
        ("1,2\n".encode("utf-16"), "--encoding", ["--encoding", "utf-16"], [(1, 2)]),
        ("1,2\n".encode("utf-16-le"), "--encoding", ["--encoding", "utf-16-le"], [(1, 2)]),
        ("from,to\n#a,b\na,b\n", "--comment", ["--comment", ""], [("#a", "b"), ("a", "b")]),
        ("#a,b\nb,c\nc,d\n", "--comment", ["--comment", "#"], [("b", "c"), ("c", "d")]),
        ('from\tto\na\tb\n"Al" Y\tb\n', "--quote", ["--quote", ""], [("a", "b"), ('"Al" Y', "b")]),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(importer, content, flag, settled, edges):
    path = importer.file("e.csv", content)
    assert flag in importer.error(path)
    assert importer(path, *settled).edges == edges


def test_a_row_that_repeats_a_header_of_numbers_is_an_edge(importer):
    path = importer.file("e.csv", "0,1\n0,1\n\n1,2\n")
    assert importer(path, "--header").edges == [(0, 1), (1, 2)]


def test_repeats_of_the_header_are_counted(importer):
    g = importer(importer.file("e.csv", "a,b\n1,2\na,b\n2,3\n"))
    assert "repeats of the header passed over: 1." in g.notes


def test_a_column_may_be_named_after_one_of_its_values(importer):
    nodes = importer.file("n.csv", "id,spam\n1,spam\n2,ham\n")
    g = importer(importer.file("e.csv", "1,2\n"), "--nodes", nodes, "--label", 1)
    assert (g.ids, g.y.tolist()) == ([1, 2], [1, 0])


def test_a_row_index_is_not_taken_for_the_ids_beside_it(importer):
    edges, nodes = (
        importer.file("e.csv", "0,1\n"),
        importer.file("n.csv", ",id,age\n0,1,30\n1,0,40\n"),
    )
    assert "--id" in importer.error(edges, "--nodes", nodes)
    g = importer(edges, "--nodes", nodes, "--id", "id")
    assert (g.ids, g.x.tolist()) == ([1, 0], [[30], [40]])


def test_a_comma_that_could_group_thousands_needs_the_decimal_mark(importer):
    path = importer.file("e.tsv", "1\t2\t1,250\n")
    assert "--decimal" in importer.error(path, "--weight", 2)
    assert importer(path, "--weight", 2, "--decimal", ",").edge_weight.tolist() == [1.25]
    assert importer(path, "--weight", 2, "--decimal", ".").edge_weight.tolist() == [1250]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\n1,2\n3,4\n", "without 2 columns: 1. The first is '1' at line 1;"),
        ("1,2,3\n1,2\n3,4\n", "without 2 columns: 1. The first is '1,2,3' at line 1;"),
        ("al\nbo,cy\ncy,di\n", "without 2 columns: 1. The first is 'al' at line 1;"),
        ("from,to\n1,2,3\n4,5,6\n", "without 3 columns: 1. The first is 'from,to' at line 1;"),
        (
            "# c\n" + "1,2\n" * 1000 + "3,4,5\n1,2\n" * 300,
            "300. The first is '3,4,5' at line 1,002",
        ),
        ("1,2\n3,\n,4\n", "empty ids: 2. The first is '' at line 2, column 1"),
        ('1,2\n3,"4\n5,6\n', "quote that does not close"),
        (gzip.compress(b"1,2\n" * 9999)[:-9], "incomplete gzip"),
        ("", "no rows"),
        ("source,target\n", "no rows"),
        (b"PK\x03\x04", "unzip"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_reported(importer, monkeypatch, content, message):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 2000)
    error = importer.error(importer.file("e.csv", content))
    assert "e.csv" in error
    assert message in error


def test_a_block_never_ends_inside_quotes(importer, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 50)
    text = "from,to,note\n" + "".join(f'{i},0,"one\ntwo\nthree"\n' for i in range(20))
    assert importer(importer.file("e.csv", text)).edges == [(i, 0) for i in range(20)]


def test_a_lone_quote_does_not_hide_comments_or_move_the_ends_of_blocks(importer, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 40)
    rows = "".join(f'{i},0,5" disk\n# checked\n{i},0,"one\ntwo"\n' for i in range(6))
    g = importer(importer.file("e.csv", "from,to,note\n" + rows))
    assert g.edges == [(i // 2, 0) for i in range(12)]


@pytest.mark.parametrize("delimiter", [",", "\t", " "])
def test_quotes_keep_every_space(importer, delimiter):
    ids = ["a", "a ", " a", "a b", "a  b", "a \tb", "a,\tb", "a\nb", "a \nb", "a\n b", "a\xa0"]
    ids += ['a,  "b"', 'a, "b"', "a\n,\nb", "a\n\nb"]
    rows = (f'"{id.replace(chr(34), 2 * chr(34))}"{delimiter}z\n' for id in ids)
    g = importer(importer.file("e.csv", f"from{delimiter}to\n" + "".join(rows)))
    assert g.edges == [(id, "z") for id in ids]


def test_spaces_in_quotes_only_align_numbers_and_labels(importer):
    nodes = importer.file("n.csv", 'id,label\n" 1","cat "\n"10","cat"\n')
    g = importer(importer.file("e.csv", '"1","10"\n'), "--nodes", nodes, "--label", "label")
    assert (g.edges, g.class_names) == ([(1, 10)], ["cat"])


@pytest.mark.parametrize(
    "text", ["7,1.23457E+15\n", "7,2\n7,1e+16\n", "7,2.0\n7,9007199254740992.0\n", "7;1,235E+11\n"]
)
def test_ids_that_have_lost_digits_are_refused(importer, text):
    ends = "--source", 0, "--target", 1
    assert "lost digits" in importer.error(importer.file("e.csv", text), *ends)


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_value_may_fill_its_line(importer, quote):
    long = "x" * 131_073, "y" * (lines.MAX_LINE_BYTES - 4)
    path = importer.file("e.csv", "".join(f"{quote}{id}{quote},z\n" for id in long))
    assert importer(path, "--no-header").edges == [(id, "z") for id in long]


@pytest.mark.parametrize(
    ("start", "flags"),
    [('1,2,5" disk\n', []), ('1,2,"open\n', []), ("title\n", ["--skip", 2]), ("1,2,3\r", [])],
)
def test_a_long_line_is_refused_before_it_is_read(importer, start, flags):
    mebibyte = gzip.compress(b"x" * 2**20)
    rows = "1,2,3\n" * (lines.BLOCK_BYTES // 6 if '"' in start else 0)
    path = importer.file("e.csv.gz", gzip.compress((start + rows).encode()) + mebibyte * 1024)
    tracemalloc.start()
    try:
        error = importer.error(path, "--no-header", *flags)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert f"line {2 + len(rows) // 6:,} has over 1,048,576 bytes" in error
    assert peak < 2**28


def test_rows_may_follow_any_number_of_comments(importer, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 40)
    assert importer(importer.file("e.csv", "# licence\n" * 40 + "1,2\n")).edges == [(1, 2)]


def test_the_widest_table_fits_the_least_memory(importer):
    x = np.random.default_rng(0).integers(0, 10, (40, 9_999))
    edges, nodes = importer.file("e.csv", "1,2\n"), "n.csv"
    header = ",".join(["id", *(f"f{column}" for column in range(x.shape[1]))])
    np.savetxt(nodes, np.c_[np.arange(len(x)), x], "%d", ",", header=header, comments="")
    assert np.array_equal(importer(edges, "--nodes", nodes, "--memory", "512MiB").x, x)
    wider = importer.file("wider.csv", "1," * 10_000 + "1\n")
    assert "10,001 columns, and the limit is 10,000" in importer.error(edges, "--nodes", wider)


@pytest.mark.parametrize("header", ["subject,object", "userId,friendId", "follower,followee"])
def test_usual_names_above_text_are_a_header(importer, header):
    assert importer(importer.file("e.csv", f"{header}\nal,bo\n"), "--one-type").ids == ["al", "bo"]


def test_a_python_without_memfd_create_imports_too(importer, monkeypatch):
    edges = importer.file("edges.csv", "source,target\na,b\nb,c\n")
    monkeypatch.delattr("os.memfd_create", raising=False)  # conda's has none.
    assert importer(edges).edges == [("a", "b"), ("b", "c")]
