"""The node task's models. With plain features, their weights are just those of PyG's."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module, ModuleList
from torch_geometric.data import Data

from stoker import nn
from stoker.nn.embedding import Embedding
from stoker.nn.functional import Activation, linear
from stoker.nn.models import SampledGNN
from stoker.nn.rows import Rows, gathered
from stoker.training.categories import CategoryVectors
from stoker.training.data.encoding import Encoding, Encodings
from stoker.training.data.features import CODES
from stoker.training.encoder import node_vectors
from stoker.training.nodes.shape import EDGES, NODES, NodeShape
from stoker.training.nodes.view import edge_width, input_width
from stoker.training.settings import Settings

# A node's vector is in few of an epoch's steps, and must move this much faster than the weights.
_GAIN = 10.0


class LearntInputs(Module):
    """Appends to x the vectors of its categories or, if there are no features, each node's own."""

    def __init__(self, categories: CategoryVectors, nodes: Embedding | None) -> None:
        super().__init__()
        self.categories, self.nodes = categories, nodes
        self.width = categories.width + (nodes.embedding_dim if nodes else 0)

    def forward(self, x: Tensor, batch: Data) -> Tensor:
        if self.nodes is None:
            with_categories: Tensor = self.categories(x, batch[CODES])
            return with_categories
        last, ids = self.nodes.num_embeddings - 1, batch.n_id.to(x.device)
        # A node that training never met has no vector.
        gains = _GAIN * (ids <= last)
        return torch.cat([x, self.nodes(ids.clamp(max=last)) * gains[:, None]], dim=1)


class Reading(SampledGNN):
    """Completes x with its `inputs`, if it has been given any."""

    inputs: LearntInputs

    def features(self, batch: Data, device: str | torch.device | None = None) -> Rows:
        x = super().features(batch, device)
        return self.inputs(gathered(x), batch) if "inputs" in self._modules else x


class GraphSAGE(Reading, nn.GraphSAGE):
    pass


class GAT(Reading, nn.GAT):
    pass


class GCN(Reading, nn.GCN):
    pass


class MLP(Module):
    """As deep and as wide as the others, but blind to the edges. PyG's `MLP` has its weights."""

    inputs: LearntInputs

    def __init__(self, inputs: int, hidden: int, layers: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.in_channels, self.hidden_channels, self.out_channels = inputs, hidden, outputs
        self.num_layers, self._dropout = layers, dropout
        widths = inputs, *[hidden] * (layers - 1), outputs
        self.lins = ModuleList(Linear(*sizes) for sizes in pairwise(widths))

    def forward(self, batch: Data) -> Tensor:
        x = gathered(self.features(batch))
        for index in range(self.num_layers):
            x = self.one_layer(index, x, batch)
        return x

    def features(self, batch: Data) -> Rows:
        x: Tensor = batch.x_table.gather_trusted(batch.n_id) if batch.x is None else batch.x
        return self.inputs(x.float(), batch) if "inputs" in self._modules else x.float()

    def one_layer(self, index: int, x: Rows, batch: Data) -> Tensor:
        layer: Any = self.lins[index]
        then = Activation(self._dropout * self.training) if index + 1 < self.num_layers else None
        return linear(gathered(x)[: batch.batch_size], layer.weight, layer.bias, then)


NodeModel = SampledGNN | MLP

_MODELS: dict[str, Any] = {"sage": GraphSAGE, "gat": GAT, "gcn": GCN, "mlp": MLP}


def new_model(
    settings: Settings, shape: NodeShape, encodings: Encodings, device: torch.device
) -> NodeModel:
    own = shape.vector_width(settings)
    vectors = node_vectors(shape.num_nodes, own, settings, device) if own else None
    if vectors:
        vectors.share.rows.div_(_GAIN)
        vectors.share.publish()
    inputs = LearntInputs(CategoryVectors(encodings.get(NODES, Encoding())), vectors)
    options: dict[str, Any] = {"dropout": settings.dropout}
    if settings.model == "gat":
        options["heads"] = settings.heads
        options |= {"edge_dim": edge_width(shape, encodings)} if EDGES in encodings else {}
    sizes = input_width(shape, encodings) + inputs.width, settings.hidden, len(settings.fanout)
    model: NodeModel = _MODELS[settings.model](*sizes, shape.num_classes, **options)
    if (start := shape.labels().first_bias()) is not None:
        *_, bias = (weight for name, weight in model.named_parameters() if name.endswith("bias"))
        bias.data.copy_(start)
    if inputs.width:
        model.add_module("inputs", inputs)
    model.to(device)
    if own and settings.model == "sage":
        _hide_own_vector(model.get_parameter("convs.0.lin_r.weight"), own)
    return model


def _hide_own_vector(root_weight: Tensor, width: int) -> None:
    """A node's vector speaks only to its neighbours, or it would learn the label by heart."""
    seen = torch.ones_like(root_weight[0])
    seen[-width:] = 0
    root_weight.data *= seen
    root_weight.register_hook(seen.mul)
