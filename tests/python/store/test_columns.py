import json
import unicodedata

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import stoker
from stoker import InputError
from stoker.graph.ids import OriginalIds
from stoker.store.columns import Column, Field, Kind, Origin, Role


@pytest.fixture
def graph():
    rows = {name: torch.ones(3, width) for name, width in (("x", 2), ("feat", 4), ("more", 1))}
    edges = {"edge_index": torch.tensor([[0, 1], [1, 2]]), "edge_weight": torch.ones(2)}
    return stoker.Graph.from_pyg(Data(y=torch.tensor([0, 1, 4]), **rows, **edges))


def test_pygs_names_give_the_roles_and_need_no_schema(graph, tmp_path):
    assert [graph.nodes.name_of(role) for role in Role] == ["x", "y", *[None] * 5]
    assert graph.edges.column(Role.WEIGHT) is graph.edges.attributes["edge_weight"]
    graph.save(tmp_path / "g")
    assert "schema" not in (tmp_path / "g/manifest.json").read_text()


def test_a_schema_outranks_names_and_survives_a_store_and_pyg(graph, tmp_path, cli):
    graph.nodes.schema = {"feat": Column("features", "number"), "gone": Column("label", "class")}
    graph.edges.schema = {"edge_weight": Column("time", "date")}
    graph.save(tmp_path / "g")
    opened = stoker.open(tmp_path / "g")
    for each in (opened, stoker.Graph.from_pyg(opened.to_pyg().subgraph(torch.tensor([0, 1])))):
        assert each.nodes.name_of(Role.FEATURES) == "feat"
        assert each.nodes.name_of(Role.LABEL) == "y"
        assert each.edges.columns() == {"edge_weight": Column("time", "date")}
    summary = json.loads(cli("info", tmp_path / "g", "--json")[1])
    assert (summary["num_features"], summary["num_classes"]) == (4, 5)
    roles = {name: a["role"] for name, a in summary["node_sets"][0]["attributes"].items()}
    assert roles == {"x": None, "feat": "features", "more": None, "y": "label"}


@pytest.mark.parametrize(
    ("schema", "role", "message"),
    [
        ({"y": Column("label", "rank")}, Role.LABEL, "y is of the kind 'rank'"),
        (dict.fromkeys(("x", "more"), Column("features", "number")), Role.FEATURES, "x and more"),
    ],
)
def test_what_a_later_release_means_opens_but_is_not_misread(
    graph, tmp_path, schema, role, message
):
    graph.nodes.schema = schema
    graph.save(tmp_path / "g")
    nodes = stoker.open(tmp_path / "g").nodes
    with pytest.raises(InputError, match=f"{message}.*upgrade Stoker"):
        nodes.column(role)


FIELDS = [Field("age", Kind.NUMBER, gaps=True), Field("city", Kind.CATEGORY, 1, ["Bern", "Rome"])]


def test_fields_and_origins_survive_until_their_values_are_replaced(graph, tmp_path):
    graph.nodes.schema = {"x": Column.of_features(FIELDS)}
    graph.nodes.origin = Origin("users", ["id"], "joined")
    graph.save(tmp_path / "g")
    opened = stoker.open(tmp_path / "g")
    for each in (opened, stoker.Graph.from_pyg(opened.to_pyg().subgraph(torch.tensor([0, 1])))):
        assert (each.nodes.kind_of(Role.FEATURES), each.nodes.fields(Role.FEATURES)) == (
            "mixed",
            FIELDS,
        )
        assert each.nodes.origin == graph.nodes.origin
    wider = opened.with_features(torch.ones(3, 5)).nodes
    assert (wider.kind_of(Role.FEATURES), wider.fields(Role.FEATURES)) == ("number", [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"width": 1', '"width": 2', "wider than its rows"), ('"Bern"', "7", "categories")],
)
def test_fields_that_do_not_fit_are_damage(graph, tmp_path, old, new, message):
    graph.nodes.schema = {"x": Column.of_features(FIELDS)}
    graph.save(tmp_path / "g")
    manifest = tmp_path / "g/manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        stoker.open(tmp_path / "g")


@pytest.mark.parametrize("ids", [None, [70, -2, 2**63 - 1], ["007", "7", "é"]])
def test_a_graph_gives_its_ids_and_finds_them(graph, ids):
    if ids and isinstance(ids[0], str):
        graph.nodes.ids = OriginalIds(np.frombuffer("0077é".encode(), "u1"), np.array([0, 3, 4, 6]))
    elif ids:
        graph.nodes.ids = OriginalIds(np.array(ids))
    ids = ids or [0, 1, 2]
    assert graph.ids().tolist() == ids
    decomposed = [unicodedata.normalize("NFD", str(id)) for id in ids[::-1]]
    for wanted in (ids[::-1], graph.ids()[::-1], decomposed):
        assert graph.positions(wanted).tolist() == [2, 1, 0]
    assert graph.nodes.find([-1, 3, "070", 0.5, 2**70, None]).tolist() == [-1] * 6
    with pytest.raises(InputError, match=r"The first is 'x', at ids\[1\]"):
        graph.positions([ids[0], "x"])
    assert graph.class_names() is None
