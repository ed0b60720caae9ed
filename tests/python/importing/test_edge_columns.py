"""Which columns are taken for the ends, and when the import asks instead."""

import numpy as np
import pandas as pd
import pytest

from stoker import InputError
from stoker.importing.edge_tables.kinds import refuse_merging_kinds
from stoker.importing.edge_tables.table import EdgeTable
from stoker.importing.importer import Request
from stoker.importing.job import start_job
from stoker.importing.readers import TextOptions
from stoker.runtime.progress import silent


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Opens an edge table, whose rows are separated by ` / `, without writing a store."""
    folder = tmp_path_factory.mktemp("edges")
    with start_job(folder, 1 << 30, silent, lambda message: None) as job:

        def open_edges(text, header=None, **flags):
            (folder / "e.csv").write_text(text.replace(" / ", "\n") + "\n")
            options = TextOptions(header=header)
            return EdgeTable.requested(
                job, Request(str(folder / "e.csv"), edges_text=options, **flags)
            )

        yield open_edges


def rows(*columns):
    return " / ".join(",".join(map(str, row)) for row in zip(*columns, strict=True))


def drawn(seed, below, count=300):
    return np.random.default_rng(seed).integers(0, below, count)


def named(prefix, numbers):
    return [prefix + "".join(chr(97 + int(digit)) for digit in str(n)) for n in numbers]


BIG, OTHER, STARS = drawn(0, 10**6), drawn(1, 10**6), 1 + drawn(2, 5)


@pytest.mark.parametrize(
    "text",
    [
        "src,dst,weight / 0,10,20 / 1,20,30 / 2,30,10",
        "Source,Target,Type,Id / a,b,Directed,0 / b,c,Directed,1",
        "source,target,relationship / a,b,likes / c,d,likes",
        "from,to,w / 0,1,1 / 1,0,1 / 1,1,0",
        "id_1,id_2,n / 0,10,20 / 1,20,30",
        "id,parent_id,weight / 1,0,5 / 2,0,3 / 3,1,4",
        "row,col,value / 0,7,7 / 1,5,5 / 2,5,9",
        "userId,movieId,rating,timestamp / 1,1,4.0,964982703 / 2,3,4.0,964981247",
        ",friend / 4,5 / 5,6",
        "1,2,1",
        "0,1,5",
        "0,1 / 1,0",
        "1,2,5 / 2,3,7 / 3,1,9",
        "0,1,1 / 1,2,1 / 2,0,1",
        "1,2,3 / 2,3,1 / 3,1,1 / 1,3,2",
        "1,5,1082040961 / 2,5,1082155839 / 3,4,1082414391",
        "1,5,0.5 / 2,5,1.5 / 3,4,2",
        "1,2,friend / 3,4,foe",
        "1,2,3 / 2,1,2 / 2b,3,1 / 3,2,1",
        "u1,u2,hello / u3,u4,bye",
        "alice,bob,friend / bob,carol,foe",
        "alice,bob,2024-01-01 / bob,dan,2024-01-02",
        rows(BIG, OTHER, STARS),
        rows(np.sort(STARS), BIG, STARS),
        rows(BIG, np.sort(STARS), OTHER),
        rows(BIG, OTHER, STARS, STARS[::-1]),
        rows(range(300), np.roll(range(300), -1), STARS),
        "name,name,class / " + rows(named("", BIG), named("", OTHER), named("is", STARS)),
    ],
    ids=lambda text: text[:30],
)
def test_an_ordinary_table_needs_no_flag(opened, text):
    assert opened(text).ends == [0, 1]


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("id,source_id,target_id / 0,10,20", True),
        ("Unnamed: 0,user,item / 0,10,20", True),
        ("event,caller,callee / 0,10,20", True),
        ("0,10,20", False),
        ("n,u,v / 7,10,20 / 3,20,10", True),
        ("index,a,b / 5,10,20 / 3,20,10", True),
        ("id,payer,payee / 71,10,20 / 15,20,10", True),
        ("ratingId,userId,movieId / 71,10,20 / 15,20,10", True),
        ("line,node1,node2 / 71,10,20 / 15,20,10", True),
        ("src_ip,src_port,dst_ip / 1,80,2 / 1,81,3", True),
        ("weight,u,v / 3,1,2 / 1,2,3", True),
        ("receiver,sender / 1,2", True),
        ("dst_id,src_id / 1,2", True),
        ("0,10,20 / 1,20,30 / 2,30,10", False),
        ("0,0,1 / 1,0,2 / 2,1,2", False),
        ("payer,day / ann,2024-01-03", True),
        ("0.5,1,2 / 1.5,2,3", False),
        ("1082040961,1,2 / 1082155839,2,3", False),
        ("2024-01-01,al,bo / 2024-01-01,bo,cy", False),
        ("e1,10,20 / e2,20,30", False),
        ("7,al,bo / 3,bo,cy", False),
        (rows(range(300), drawn(0, 300), drawn(1, 300)), False),
        (rows(range(0, 900, 3), np.sort(STARS), BIG), False),
        (rows(STARS, BIG, OTHER), False),
        (rows(np.argsort(BIG), np.sort(drawn(0, 50)), drawn(1, 300)), False),
        ("day,driver,won / 2024-01-01,7,0.5", True),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_table_with_another_reading_asks_for_the_ends(opened, text, header):
    with pytest.raises(InputError, match="--source and --target"):
        opened(text, header)
    assert opened(text, header, source="-1", target="0").ends[1] == 0


def test_two_node_types_may_differ_in_size(opened):
    types = {"source_type": "user", "target_type": "song"}
    assert opened(rows(drawn(0, 900), BIG, drawn(1, 500)), **types).ends == [0, 1]
    with pytest.raises(InputError, match="--edge-type 1"):
        opened(rows(BIG, STARS, OTHER), **types)


def test_naming_one_end_does_not_make_a_row_index_the_other(opened):
    with pytest.raises(InputError, match="--source and --target"):
        opened("id,src,dst / 0,10,20", source="src")


@pytest.mark.parametrize(
    ("text", "header", "relation", "ends"),
    [
        ("head,relation,tail / a,likes,b", True, "relation", [0, 2]),
        ("head,tail,relation / a,b,likes", True, "relation", [0, 1]),
        ("predicate,subject,object / likes,a,b", True, "predicate", [1, 2]),
        ("h,r,t / 0,0,1", True, "r", [0, 2]),
        ("who,does,what / a,likes,b / b,likes,c", True, "does", [0, 2]),
        ("a,likes,b", False, "1", [0, 2]),
        ("a,likes,b / a,likes,c / a,knows,d", False, "1", [0, 2]),
        ("likes,a,b / likes,b,c", False, "0", [1, 2]),
        ("Q1,P31,Q5 / Q2,P17,Q7", False, "1", [0, 2]),
        ("1,likes,200 / 3,likes,400", False, "1", [0, 2]),
        (rows(BIG, drawn(3, 237), OTHER), False, "1", [0, 2]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_triples_are_refused_with_the_flag_that_reads_them(opened, text, header, relation, ends):
    with pytest.raises(InputError, match=f"--edge-type {relation} "):
        opened(text, header)
    assert opened(text, header, edge_type=relation).ends == ends


@pytest.mark.parametrize(
    "names",
    [
        *("userId,movieId", "user,item", "driver_id,race_id", "userid,anime", "uid,iid"),
        *("source_author,target_paper", "reviewerID,asin"),
    ],
)
def test_two_kinds_of_id_are_never_merged(opened, names):
    with pytest.raises(InputError, match=r"merge: 1, such as '2'.*--source-type.*--one-type"):
        refuse_merging_kinds(opened(f"{names} / 1,2 / 2,3"))
    refuse_merging_kinds(opened(f"{names} / 1,20 / 2,30"))


@pytest.mark.parametrize(
    "names",
    [
        *("source,target", "from,to", "id_1,id_2", "citing,cited", "follower,followee"),
        *("FromNodeId,ToNodeId", "user_id,friend_id", "user1,user2", "author,coauthor"),
        *("rater_id,ratee_id", "buyer_id,seller_id", "sender_id,receiver_id", "who,whom"),
    ],
)
def test_roles_within_one_kind_need_no_flag(opened, names):
    refuse_merging_kinds(opened(f"{names} / 1,2 / 2,3"))


def test_named_columns_and_one_type_give_the_edges(importer):
    path = importer.file("e.csv", "Unnamed: 0,user,item\n0,10,20\n1,20,30\n")
    ends = "--source", "user", "--target", "item"
    assert "row index" in importer.error(path)
    assert "--source-type user --target-type item" in importer.error(path, *ends)
    assert importer(path, *ends, "--one-type").edges == [(10, 20), (20, 30)]


def test_an_index_of_two_levels_may_be_the_ends(importer):
    frame = pd.DataFrame({"a": [1, 2], "b": [2, 3], "p": [5, 6], "q": [6, 7]})
    frame.set_index(["a", "b"]).to_parquet("e.parquet")
    assert "its index, 'a', 'b'" in importer.error("e.parquet")
    assert importer("e.parquet", "--source", "a", "--target", "b").edges == [(1, 2), (2, 3)]
