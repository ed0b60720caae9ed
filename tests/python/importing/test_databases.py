"""Many tables: a folder of files, SQLite and PostgreSQL give one graph."""

import json
import os
import sqlite3
import sys
import tomllib
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oracles import postgres

# Two keys into one table, a self reference, a composite key, a reference to another unique column,
# a table without a key, and names that need quoting.
DDL = """
CREATE TABLE users (id BIGINT PRIMARY KEY, mail TEXT UNIQUE, boss BIGINT REFERENCES users,
  born DATE, "a ""b""; c" DOUBLE PRECISION, plan TEXT, zip TEXT, never DOUBLE PRECISION);
CREATE TABLE "order" (shop TEXT, number BIGINT, buyer BIGINT REFERENCES users,
  seller BIGINT REFERENCES users, placed TIMESTAMP, total NUMERIC, late BIGINT,
  PRIMARY KEY (shop, number));
CREATE TABLE items (number BIGINT, shop TEXT, mail TEXT REFERENCES users (mail), amount BIGINT,
  FOREIGN KEY (shop, number) REFERENCES "order");
CREATE TABLE unused (id BIGINT PRIMARY KEY);
"""
SCHEMA = """
[tables.users]
key = "id"
categorical = "plan"
references = [{ columns = "boss", table = "users" }]

[tables.order]
key = ["shop", "number"]
time = "placed"
references = [{ columns = "seller", table = "users" }, { columns = "buyer", table = "users" }]

[tables.items]
time_from = "number_shop"
references = [
  { columns = ["shop", "number"], table = "order" },
  { columns = "mail", table = "users", to = "mail" },
]
"""


def shop():
    random, users, orders = np.random.default_rng(0), 30, 1200
    frames = {
        "users": {
            "id": 7 * np.arange(users),
            "mail": [f"ü {n}@x" for n in range(users)],
            "boss": pd.array([None, *(7 * (np.arange(1, users) // 2))], "Int64"),
            "born": pd.date_range("1965-03-01", periods=users, freq="400D").date,
            'a "b"; c': np.where(np.arange(users) % 5, random.normal(size=users), np.nan),
            "plan": random.choice(["free", "pro", "it's", None], users),
            "zip": [f"{n * 3001:05}" for n in range(users)],
            "never": np.full(users, np.nan),
        },
        "order": {
            "shop": np.take(["a,b", "c"], np.arange(orders) % 2),
            "number": np.arange(orders) // 2,
            "buyer": 7 * random.integers(0, users, orders),
            "seller": np.where(np.arange(orders) < 1100, np.nan, 14.0),
            "placed": pd.Timestamp("1969-12-01") + pd.to_timedelta(np.arange(orders) * 9001.5, "s"),
            "total": random.integers(0, 10**4, orders) / 4,
            # Like `seller`, it is empty in all the rows by which a text file is judged.
            "late": pd.array([None] * 1100 + [*range(100)], "Int64"),
        },
    }
    frames = {name: pd.DataFrame(columns) for name, columns in frames.items()}
    items = frames["order"][["number", "shop"]].sample(90, replace=True, random_state=0)
    frames["items"] = pd.concat([items, items]).assign(mail="ü 3@x", amount=np.arange(180) % 7)
    return frames | {"unused": pd.DataFrame({"id": pd.array([], "Int64")})}


def as_folder(frames, suffix="csv"):
    Path(suffix).mkdir(exist_ok=True)
    for name, frame in frames.items():
        getattr(pd.DataFrame(frame), f"to_{suffix}")(f"{suffix}/{name}.{suffix}", index=False)
    return suffix


def as_sqlite(script, frames=()):
    with closing(sqlite3.connect("a?b#c.db")) as db:
        db.executescript(script)
        for name in frames:
            frame = frames[name][::-1]
            times = {c: frame[c].astype(str) for c in ("born", "placed") if c in frame}
            frame.assign(**times).to_sql(name, db, if_exists="append", index=False)
    return "a?b#c.db"


def schema(text):
    Path("s.toml").write_text(text)
    return "--schema", "s.toml"


@pytest.fixture(scope="module")
def server():
    if not postgres.programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no PostgreSQL: set STOKER_POSTGRES")
    with postgres.running() as server:
        server.run("postgres", "CREATE DATABASE shop; CREATE DATABASE odd")
        server.run("shop", DDL)
        for name, frame in shop().items():
            frame = frame.astype({"seller": "Int64"}) if name == "order" else frame
            rows = frame.sample(frac=1, random_state=1).to_csv(index=False, header=False)
            server.run("shop", f'COPY "{name}" FROM STDIN CSV;\n{rows}\\.\n')
        yield server


class Tables:
    """A store, read with NumPy alone, in terms of the rows' ids."""

    def __init__(self, notes):
        self.notes, self.manifest = notes, json.loads(Path("g.stoker/manifest.json").read_text())
        self.sets = {nodes["name"]: nodes for nodes in self.manifest["node_sets"]}

    def load(self, array):
        return np.load(f"g.stoker/{array['file']}")

    def column(self, table, name):
        return self.load(self.sets[table]["attributes"][name])

    def fields(self, table):
        return {field["name"]: field for field in self.sets[table]["schema"]["x"]["fields"]}

    def ids(self, table):
        if not (ids := self.sets[table]["ids"]):
            return list(range(self.sets[table]["num_nodes"]))
        values = self.load(ids["values"])
        if not ids["offsets"]:
            return values.tolist()
        return [bytes(values[a:b]).decode() for a, b in pairwise(self.load(ids["offsets"]))]

    def edges(self, source, relation):
        sets = self.manifest["edge_sets"]
        (edges,) = (e for e in sets if (e["source"], e["relation"]) == (source, relation))
        sources, targets = self.ids(source), self.ids(edges["target"])
        ends = np.repeat(np.arange(len(targets)), np.diff(self.load(edges["offsets"])))
        pairs = zip(self.load(edges["neighbors"]), ends, strict=True)
        return sorted((sources[a], targets[b]) for a, b in pairs)


@pytest.fixture
def tables(importer, cli):
    def run(*arguments):
        status, _, notes = cli("import", *arguments, "--out", "g.stoker", "--force")
        assert status == 0, notes
        return Tables(notes)

    return run


@pytest.fixture
def proposal(importer, cli):
    def run(*arguments):
        status, output, error = cli("import", *arguments, "--out", "refused.stoker")
        assert (status, "--schema schema.toml" in error) == (2, True), error
        assert not Path("refused.stoker").exists()
        return output

    return run


def test_rows_become_nodes_and_keys_edges_both_ways(tables):
    frames = shop()
    g = tables(as_folder(frames, "parquet"), *schema(SCHEMA))
    users, orders = frames["users"], frames["order"].sort_values(["shop", "number"])
    ids = (orders.shop.replace("a,b", '"a,b"') + "," + orders.number.astype(str)).tolist()
    assert (g.ids("users"), g.ids("order")) == (users.id.tolist(), ids)
    origin = {"table": "order", "key": ["shop", "number"], "time": "placed"}
    assert g.sets["order"]["origin"] == origin
    times = orders.placed.to_numpy("datetime64[us]").astype(np.int64)
    assert np.array_equal(g.column("order", "time"), times)

    assert g.edges("users", "boss") == sorted(zip(users.id[1:], users.boss[1:], strict=True))
    for end in ("buyer", "seller"):
        pairs = [(id, user) for id, user in zip(ids, orders[end], strict=True) if user == user]
        assert g.edges("order", end) == sorted(pairs)
        assert g.edges("users", f"rev_{end}") == sorted(pair[::-1] for pair in pairs)
    assert {user for _, user in g.edges("items", "mail")} == {21}
    placed = [times[ids.index(order)] for _, order in g.edges("items", "number_shop")]
    assert g.column("items", "time").tolist() == placed
    assert "order.seller to users: edges: 100; null keys: 1,100." in g.notes

    assert [[*g.fields(name)] for name in g.sets] == [
        ["amount"],
        ["total", "late"],
        ["born", 'a "b"; c', "plan"],
    ]
    born, number, plan = g.column("users", "x").T
    assert np.array_equal(born, np.array(users.born, "datetime64[s]").astype(float))
    assert np.allclose(number, users['a "b"; c'], equal_nan=True)
    names = g.fields("users")["plan"]["categories"]
    assert [names[int(c)] if c == c else "" for c in plan] == users.plan.fillna("").tolist()


@pytest.mark.parametrize("route", ["csv", "sqlite", "postgres"])
def test_every_format_gives_the_same_store(tables, proposal, request, route):
    frames, cut = shop(), ("--until", "1970-03-31")
    expected = tables(as_folder(frames, "parquet"), *schema(SCHEMA), *cut).manifest
    if route == "csv":
        arguments = as_folder(frames), *schema(SCHEMA)
    else:
        source = as_sqlite(DDL, frames) if route == "sqlite" else None
        source = source or request.getfixturevalue("server").url("shop")
        arguments = source, *schema(proposal(source)), "--categorical", "users.plan"
    assert tables(*arguments, *cut).manifest == expected  # which has every array's checksum


def test_text_is_judged_by_all_its_values_in_every_format(tables):
    numbers = [str(n % 9 + 0.5) for n in range(1200)]
    odd = {"house": ["12a", *numbers], "size": [*numbers, "big"], "zip": [*numbers, "01001"]}
    frames = {"a": pd.DataFrame({"id": range(1201), "v": [*numbers, "NA"], **odd})}
    flags = schema('[tables.a]\nkey = "id"')
    stores = [
        tables(source, *flags)
        for source in (as_folder(frames), as_folder(frames, "parquet"), as_sqlite("", frames))
    ]
    for g in stores:
        assert (g.manifest, [*g.fields("a")]) == (stores[0].manifest, ["v"])
        assert "column 'size' is not used, as it holds 'big' among numbers" in g.notes
    assert [*tables("csv", *flags, "--missing", "big").fields("a")] == ["v", "size"]
    Path("csv/a.csv").write_text("id;v;day\n1;1,5;13.1.1970\n2;2;1.1.1970\n")
    assert tables("csv", *flags).column("a", "x").tolist() == [[1.5, 12 * 86_400], [2, 0]]


def test_a_table_may_be_a_folder_of_parts(tables):
    frames = shop()
    expected = tables(as_folder(frames, "parquet"), *schema(SCHEMA)).manifest
    Path("parquet/order.parquet").unlink()
    frames["order"].to_parquet("parquet/order", index=False, partition_cols=["shop"])
    Path("parquet/labels").mkdir()
    frames["users"].to_parquet("parquet/labels/train.parquet")
    g = tables("parquet", *schema(SCHEMA))
    assert g.manifest == expected
    assert "not read as tables: labels." in g.notes


def test_time_for_one_table_hides_no_future_in_another_or_in_a_later_column(tables, proposal):
    db = as_sqlite(
        """CREATE TABLE users (id INTEGER PRIMARY KEY, born);
        CREATE TABLE sales (u REFERENCES users, placed, quoted, delivered, v);
        CREATE TABLE reviews (u REFERENCES users, written, g REFERENCES gone);
        INSERT INTO users VALUES (1, '1990-01-01'); INSERT INTO reviews VALUES (1, '2024-06-01', 3);
        INSERT INTO sales VALUES (1, '2024-02-01', '2024-01-01', '2024-03-01', 5)"""
    )
    text = proposal(db, "--time", "placed")
    assert tomllib.loads(text)["tables"]["reviews"]["time"] == "written"
    assert proposal(db, "--time", "placed,written") == text
    g = tables(db, *schema(text))
    assert [[*g.fields(name)] for name in ("users", "sales")] == [["born"], ["quoted", "v"]]
    as_sqlite("ALTER TABLE sales DROP delivered")
    assert tables(db, "--time", "placed,written").manifest == g.manifest


def test_a_url_in_the_place_of_a_file_shows_no_password(importer, cli):
    edges = importer.file("e.csv", "0,1\n")
    for url in ("postgresql://me:hunter@two@db/shop", "postgres://db/shop?password=hunter"):
        errors = cli("info", url)[2], importer.error(edges, "--nodes", url)
        assert [("db/shop" in text, "hunter" in text) for text in errors] == [(True, False)] * 2


def test_until_is_as_if_later_rows_had_never_been(tables):
    frames = shop()
    frames["order"]["how"] = np.where(frames["order"].index > 900, "air", "sea")
    flags, until = (*schema(SCHEMA), "--categorical", "how"), frames["order"].placed[800]
    cut = tables(
        as_folder(frames, "parquet"),
        *flags,
        "--until",
        until.tz_localize("UTC").tz_convert("+05:30"),
    )
    assert cut.sets["order"]["num_nodes"] == 801
    frames["order"] = frames["order"][:801]
    frames["items"] = frames["items"].merge(frames["order"][["shop", "number"]])
    assert tables(as_folder(frames, "parquet"), *flags).manifest == cut.manifest


SMALL = {
    "users": {"id": [1, 2, 3], "birth_date": ["1990-01-02"] * 3},
    "categories": {"category_id": ["a", "b"], "name": ["x y", "z w"]},
    "posts": {
        "postId": [5, 6, 7, 8],
        "author_user_id": ["1", "9", "", "NULL"],
        "category_id": ["a", "a", "b", "b"],
        "status_id": [1, 1, 2, 2],
        "timestamp": [1_700_000_000 + day * 86_400 for day in range(4)],
    },
    "likes": {"user_id": [1, 2], "post_id": [5, 8]},
}


def test_undeclared_keys_are_proposed_and_the_proposal_imports(tables, proposal):
    text = proposal(as_folder(SMALL))
    assert tomllib.loads(text)["tables"] == {
        "categories": {"key": "category_id"},
        "likes": {
            "time_from": "post_id",
            "references": [
                {"columns": "user_id", "table": "users"},
                {"columns": "post_id", "table": "posts"},
            ],
        },
        "posts": {
            "key": "postId",
            "time": "timestamp",
            "references": [
                {"columns": "author_user_id", "table": "users"},
                {"columns": "category_id", "table": "categories"},
            ],
        },
        "users": {"key": "id"},
    }
    assert "# Could be the time: 'birth_date'" in text
    assert "references or ignore: 'status_id'" in text
    g = tables("csv", *schema(text))
    assert "edges: 1; null keys: 2; dangling keys: 1, such as '9'." in g.notes
    untimed = schema(text.replace('time_from = "post_id"', ""))
    notes = tables("csv", *untimed, "--until", 1_700_000_000).notes
    assert "likes.post_id to posts: edges: 1; keys of rows that were dropped: 1." in notes
    assert "likes.csv has no time, so its rows count as always known" in notes


def test_constraints_need_no_schema_unless_they_leave_a_doubt(tables, proposal):
    db = as_sqlite(
        "CREATE TABLE users (id INTEGER PRIMARY KEY, v); INSERT INTO users VALUES (1, 2), (2, '');"
        "CREATE TABLE posts (u REFERENCES USERS); INSERT INTO posts VALUES (2), (NULL);"
        "CREATE VIEW seen AS SELECT 1"
    )
    before = Path(db).read_bytes()
    g = tables(db)
    assert (g.edges("posts", "u"), [*g.sets]) == ([(0, 2)], ["posts", "users"])
    assert np.array_equal(g.column("users", "x"), [[2], [np.nan]], equal_nan=True)
    assert Path(db).read_bytes() == before
    as_sqlite("ALTER TABLE posts ADD made DEFAULT '2020-01-01'")
    assert 'time = "made"' in proposal(db)
    assert tables(db, "--time", "made").column("posts", "time").tolist() == [1577836800 * 10**6] * 2
    assert "time" not in tables(db, "--time", "").sets["posts"]["attributes"]
    as_sqlite("ALTER TABLE posts ADD user_id DEFAULT 1")
    assert 'columns = "user_id"' in proposal(db, "--time", "made")


POSTS = '[tables.posts]\nkey = "id"\n'
USER = 'references = [{ columns = "user", table = "users" }]\n'


@pytest.mark.parametrize(
    ("changes", "text", "message"),
    [
        ({"id": [1] * 25}, POSTS, "repeated values: 1. The first is '1', in 25 rows"),
        ({"id": [None, *range(24)]}, POSTS, "without their key or time: 1"),
        ({"at": [None, *["2020-01-01"] * 24]}, POSTS + 'time = "at"', "key or time: 1"),
        ({"at": ["soon", *["2020-01-01"] * 24]}, POSTS + 'time = "at"', "'soon' at line 2"),
        ({"at": [2020] * 25}, POSTS + 'time = "at"', "--time-format %Y"),
        ({"v": ["inf", *range(24)]}, POSTS, "'inf' at line 2"),
        ({"user": [5] * 25}, POSTS + USER, "none of its 25 values"),
        ({}, POSTS + USER.replace(" }", ', to = "age" }'), "what posts.user refers to"),
        ({}, POSTS + USER.replace('"user"', '["user", "id"]'), "whose key has 1 columns"),
        ({}, POSTS + USER.replace("users", "people"), "names the table 'people'"),
        ({}, POSTS + USER + 'time_from = "user"', "'users', which has no time"),
        ({}, POSTS + USER.replace("users", "posts") + 'time_from = "user"', "in a circle"),
        ({}, POSTS + USER + 'categorical = "user"', "cannot be categorical"),
        ({}, POSTS + 'time = "when"', "the time 'when' is not in csv/posts.csv"),
        ({}, POSTS + 'tiem = "at"', "has 'tiem', but may have only"),
        ({}, POSTS + "ignore = 3", "tables.posts.ignore must be a name"),
        ({}, "[tables.posts", "s.toml is not a TOML file"),
    ],
    ids=range(17),
)
def test_a_fault_is_named(importer, changes, text, message):
    posts = {"id": range(25), "user": [1] * 25} | changes
    folder = as_folder({"users": {"id": [1, 2], "age": [3, 3]}, "posts": posts})
    assert message in importer.error(folder, *schema('[tables.users]\nkey = "id"\n' + text))


def test_rows_without_a_time_are_dropped_only_when_told(tables):
    folder = as_folder({"a": {"at": ["2020-01-01", None], "v": [1, 2]}, "b": {"v": [1]}})
    g = tables(folder, *schema('skip = ["b"]\n[tables.a]\ntime = "at"'), "--missing", "")
    assert ([*g.sets], g.column("a", "x").tolist()) == (["a"], [[1]])
    assert "dropped for a missing key or time: 1" in g.notes


def test_relbench_metadata_is_enough(tables, shared):
    folder = shared / "graphs/rel-f1/db"
    g = tables(folder, "--until", "2010-01-01")
    assert sum(nodes["num_nodes"] for nodes in g.sets.values()) == 74_063
    assert len(g.manifest["edge_sets"]) == 26
    results = pd.read_parquet(folder / "results.parquet").query("date <= '2010-01-01'")
    assert g.edges("results", "driverId") == sorted(
        zip(results.resultId, results.driverId, strict=True)
    )
    assert np.array_equal(
        g.column("results", "x"), results[[*g.fields("results")]].astype("f4"), True
    )
    assert not any(name.endswith("Id") for name in g.fields("results").keys() - {"statusId"})


def test_damaged_sources_are_refused(importer, monkeypatch):
    Path("db").mkdir()
    marks = {"pkey_col": '"id"', "time_col": "null", "fkey_col_to_pkey_table": "[1]"}
    pq.write_table(pa.table({"id": [1]}, metadata=marks), "db/a.parquet")
    assert "damaged RelBench metadata" in importer.error("db")
    cut = importer.file("cut.db", Path(as_sqlite(DDL)).read_bytes()[:200])
    assert "cut.db cannot be read" in importer.error(cut)
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite.dbapi", None)
    assert "pip install adbc-driver-sqlite" in importer.error(cut)


def test_postgres_types_partitions_and_search_path(tables, server):
    server.run(
        "odd",
        """CREATE SCHEMA s; CREATE TABLE hidden (id int PRIMARY KEY); INSERT INTO hidden VALUES (1);
        SET search_path = s; CREATE TYPE mood AS ENUM ('sad', 'ok');
        CREATE TABLE "a""; --" (id uuid PRIMARY KEY, m mood, ok bool, v real[], j jsonb, b bytea,
          h int REFERENCES public.hidden) PARTITION BY HASH (id);
        CREATE TABLE part PARTITION OF "a""; --" FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE TABLE e (a uuid REFERENCES "a""; --", at timestamptz);
        INSERT INTO part VALUES (md5('')::uuid, 'ok', true, '{1.5,2}', '{}', 'x', 1);
        INSERT INTO e VALUES (md5('')::uuid, '1970-01-01 09:00:01+09')""",
    )
    g = tables(
        server.url("odd") + "?options=-csearch_path%3Ds", "--time", "at", "--categorical", "m"
    )
    assert [*g.sets] == ['a"; --', "e"]
    assert g.column('a"; --', "x").tolist() == [[0, 1, 1.5, 2]]
    assert g.column("e", "time").tolist() == [10**6]
    assert g.edges("e", "a") == [(0, "d41d8cd9-8f00-b204-e980-0998ecf8427e")]
    assert "'public.hidden', which is left out" in g.notes


def test_postgres_is_read_in_one_snapshot_that_cannot_write(tables, server, monkeypatch):
    from stoker.importing.sources.database.postgres import Postgres

    whole, modes = Postgres.whole, []

    def meanwhile(self, name):
        modes.append(self._rows("SELECT current_setting('transaction_read_only')")[0][0])
        server.run("shop", f"INSERT INTO users (id) VALUES ({1000 + len(modes)})")
        return whole(self, name)

    monkeypatch.setattr(Postgres, "whole", meanwhile)
    try:
        assert tables(server.url("shop"), *schema(SCHEMA)).sets["users"]["num_nodes"] == 30
    finally:
        server.run("shop", "DELETE FROM users WHERE id >= 1000")
    assert modes == ["on"] * 3


def test_a_password_reaches_no_store_and_no_message(tables, importer, server):
    server.run("shop", "CREATE ROLE guest LOGIN PASSWORD 'hunter@two'")
    url = server.url("shop", "guest:hunter%40two")
    denied = importer.error(url)
    assert "permission denied" in denied
    server.run("shop", "GRANT SELECT ON ALL TABLES IN SCHEMA public TO guest")
    g = tables(url.replace("postgresql", "postgresql+psycopg"), *schema(SCHEMA))
    texts = [denied, g.notes, json.dumps(g.manifest)]
    for secret in ("hunter", "hunter@two", "hunter/two", "hunter%zz", "hunter%40two%00"):
        texts.append(importer.error(server.url("shop", f"guest:{secret}")))
    assert "password authentication failed" in texts[3]
    for ending in ("hunter", "a&hunter", "a=hunter", "a@hunter"):
        texts.append(importer.error(f"{server.url('shop', 'guest')}?password={ending}"))
    texts.append(importer.error(url.replace("postgresql", "mysql")))
    texts.append(importer.error(f"host={server.folder} password=hunter"))
    assert not [text for text in texts if "hunter" in text]
