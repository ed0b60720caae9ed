"""PyG's `Explainer` says of Stoker's layers and models what it says of PyG's."""

import pytest
import torch
import torch_geometric
from torch_geometric.explain import AttentionExplainer, CaptumExplainer, Explainer, GNNExplainer

import stoker
from oracles.layers import awkward_edges, twins
from oracles.typed import typed_graph, typed_twins

X = torch.randn(14, 4, generator=torch.Generator().manual_seed(0))
EDGES = awkward_edges(14, 14, 32)
NODE = int(EDGES[1].mode().values)
MODULES = {
    "GraphSAGE": lambda: twins("GraphSAGE", 4, 6, 2, 3),
    "GCN": lambda: twins("GCN", 4, 6, 2, 3),
    "GAT": lambda: twins("GAT", 4, 6, 2, 3, heads=2),
    "GATv2": lambda: twins("GAT", 4, 6, 2, 3, heads=2, v2=True),
    "GIN": lambda: twins("GIN", 4, 6, 2, 3),
    "SAGEConv": lambda: twins("SAGEConv", 4, 3),
    "GCNConv": lambda: twins("GCNConv", 4, 3),
    "GATConv": lambda: twins("GATConv", 4, 3),
    "GATv2Conv": lambda: twins("GATv2Conv", 4, 3),
    "GINConv": lambda: twins("GINConv", torch_geometric.nn.MLP([4, 5, 3])),
    "RGCNConv": lambda: twins("RGCNConv", 4, 3, 1),  # PyG masks the edges of one relation only.
}
ALGORITHMS = {
    "GNNExplainer": lambda: GNNExplainer(epochs=3),
    "IntegratedGradients": lambda: CaptumExplainer("IntegratedGradients", n_steps=3),
    "Saliency": lambda: CaptumExplainer("Saliency"),
    "InputXGradient": lambda: CaptumExplainer("InputXGradient"),
    "GuidedBackprop": lambda: CaptumExplainer("GuidedBackprop"),
    "Deconvolution": lambda: CaptumExplainer("Deconvolution"),
}
MASKS = [("attributes", None), (None, "object"), ("attributes", "object")]
CONFIG = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}

pytestmark = pytest.mark.filterwarnings("ignore:Setting backward hooks", "ignore:Input Tensor")


def assert_same_explanations(models, algorithm, masks, *inputs, **values):
    found = []
    for model in models:
        torch.manual_seed(0)
        explainer = Explainer(model, algorithm(), "model", CONFIG, *masks)
        stores = explainer(*inputs, index=NODE, **values).stores
        found.append([{k: v for k, v in each.items() if k.endswith("_mask")} for each in stores])
    assert any(mask.any() for store in found[1] for mask in store.values())
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("name", MODULES)
def test_node_and_edge_masks(name, algorithm):
    models = MODULES[name]()
    values = {"edge_type": torch.zeros_like(EDGES[0])} if name == "RGCNConv" else {}
    for masks in MASKS:
        assert_same_explanations(models, ALGORITHMS[algorithm], masks, X, EDGES, **values)


def test_shapley_values():
    def algorithm():
        return CaptumExplainer("ShapleyValueSampling", n_samples=1)

    assert_same_explanations(MODULES["GraphSAGE"](), algorithm, MASKS[2], X, EDGES)


def test_node_masks_over_several_relations():
    models, types = twins("RGCNConv", 4, 3, 5), torch.arange(EDGES.size(1)) % 5
    assert_same_explanations(
        models, ALGORITHMS["GNNExplainer"], MASKS[0], X, EDGES, edge_type=types
    )


@pytest.mark.parametrize("name", ["GAT", "GATv2"])
def test_attention_as_an_explanation(name):
    assert_same_explanations(MODULES[name](), AttentionExplainer, MASKS[1], X, EDGES)


class OfUsers(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, edge_index):
        return self.model(x, edge_index)["user"]


@pytest.mark.parametrize("algorithm", ["GNNExplainer", "IntegratedGradients"])
def test_masks_of_a_typed_graph(algorithm):
    if algorithm == "GNNExplainer" and torch_geometric.__version__.startswith("2.6."):
        pytest.skip("PyG 2.6 has no GNNExplainer for typed graphs")
    data, models = typed_graph(), [*map(OfUsers, typed_twins(layers=3))]
    data["item", "hides", "tag"].edge_index = torch.tensor([[0, 1], [2, 2]])
    inputs = data.x_dict, data.edge_index_dict
    for masks in MASKS:
        assert_same_explanations(models, ALGORITHMS[algorithm], masks, *inputs)


def test_every_public_layer_and_model_is_covered():
    assert set(stoker.nn.__all__) - set(MODULES) == {"HeteroConv"}
