import json

import pytest
import torch
from torch_geometric.data import Data

import stoker
from stoker import InputError
from stoker.store.columns import Column, Role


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
