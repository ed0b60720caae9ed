"""A model for graphs of any node and edge types, which gives each node a vector."""

from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Module, ModuleList, Parameter
from torch_geometric.data import HeteroData

from stoker import nn
from stoker.graph import EdgeType, Graph
from stoker.nn.embedding import Embedding
from stoker.placement.budget import survey
from stoker.placement.plan import place_written
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import job_ranks
from stoker.training.categories import CategoryVectors
from stoker.training.data.encoding import Encoding, Encodings
from stoker.training.data.features import CODES, FEATURES, table_of, width_of
from stoker.training.scoring.layerwise import Outputs, Sweep
from stoker.training.settings import Settings

Vectors = dict[str, Tensor]

# Small, so that a node that is seldom seen is described by its neighbours and not by noise.
_EMBEDDING_STD = 0.1
# A float32 and Adam's two moments.
_BYTES_PER_EMBEDDED_VALUE = 12


class _Projection(Module):
    """Features, made independent of their scale, and the degree, which means cannot reveal."""

    log_degrees: Tensor
    codes: Tensor | None

    def __init__(self, graph: Graph, name: str, width: int, encoding: Encoding) -> None:
        super().__init__()
        nodes = graph.node_sets[name]
        degrees = torch.zeros(nodes.num_nodes)
        for (_, _, target), edges in graph.edge_sets.items():
            degrees += edges.offsets.diff() if target == name else 0
        self.register_buffer(
            "log_degrees", degrees.log1p() - degrees.log1p().mean(), persistent=False
        )
        self.register_buffer("codes", nodes.attributes.get(CODES), persistent=False)
        self.categories = CategoryVectors(encoding)
        self.features = Linear(width_of(nodes) + self.categories.width, width)
        self.degree = Parameter(_EMBEDDING_STD * torch.randn(width))

    def forward(self, ids: Tensor, x: Tensor) -> Tensor:
        x = self.categories(x.float(), None if self.codes is None else self.codes[ids])
        return F.normalize(self.features(x)) + self.log_degrees[ids, None] * self.degree


class Encoder(Module):
    """Projects features, and embeds the nodes that have none.

    Each layer has a convolution for each edge type, and adds their outputs to its input.
    """

    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        device: torch.device,
        encodings: Encodings | None = None,
    ) -> None:
        """The graph's features have been `encoded` by the `encodings`."""
        super().__init__()
        self._node_types, self._edge_types = list(graph.node_sets), list(graph.edge_sets)
        self._dropout, self._width = settings.dropout, settings.hidden
        self.inputs = ModuleList(
            _Projection(graph, name, self._width, (encodings or {}).get(name, Encoding()))
            if width_of(nodes)
            else node_vectors(nodes.num_nodes, self._width, settings, device)
            for name, nodes in graph.node_sets.items()
        )
        self.layers = ModuleList(
            ModuleList(_convolution(settings) for _ in self._edge_types) for _ in settings.fanout
        )
        self.to(device)

    def forward(self, batch: HeteroData) -> Vectors:
        """The vectors of a batch's seeds. Each layer computes only the rows that the next reads."""
        stores = {name: batch[name] for name in self._node_types}
        x = {
            name: self._input(name, store.n_id, store.get(FEATURES))
            for name, store in stores.items()
        }
        nodes = {name: list(accumulate(store.num_sampled_nodes)) for name, store in stores.items()}
        for index, hop in enumerate(reversed(range(len(self.layers)))):
            edges = {
                name: batch[name].edge_index[:, : sum(batch[name].num_sampled_edges[: hop + 1])]
                for name in self._edge_types
            }
            x = self._layer(index, x, edges, {name: ends[hop] for name, ends in nodes.items()})
        return x

    @torch.no_grad()
    def encode(self, sweep: Sweep, scratch: Path, progress: Progress = silent) -> Vectors:
        """The vectors of all nodes, from all their neighbours, a layer at a time.

        They are on the model's device if they fit, and otherwise on the host or in `scratch`.
        Each of the sweep's ranks computes its share, and all get every vector.
        """
        self.eval()
        device, inputs = sweep.device, self._room(sweep, scratch)
        for name, nodes in sweep.graph.node_sets.items():
            table = table_of(nodes) if width_of(nodes) else None
            for ids in torch.arange(nodes.num_nodes).split(sweep.rows_at_once(width_of(nodes))):
                features = None if table is None else table.gather(ids).to(device)
                inputs[name].put(int(ids[0]), self._input(name, ids.to(device), features))
        for index in range(len(self.layers)):
            outputs = self._room(sweep, scratch)
            phase = f"Layer {index + 1} of {len(self.layers)}"
            with progress(phase, sweep.num_seeds) as advance:
                for name in self._node_types:
                    for seeds, batch in sweep.batches(name):
                        x = {
                            k: v.gather_trusted(batch[k].n_id).to(device) for k, v in inputs.items()
                        }
                        rows = self._layer(index, x, batch.edge_index_dict, {name: len(seeds)})
                        outputs[name].put(seeds.start, rows[name])
                        advance(len(seeds))
            for name, each in outputs.items():
                sweep.pool(name, each)
            inputs = outputs
        return {name: each.rows for name, each in inputs.items()}

    def _room(self, sweep: Sweep, scratch: Path) -> dict[str, Outputs]:
        return {
            name: Outputs.empty(nodes.num_nodes, self._width, sweep.device, scratch)
            for name, nodes in sweep.graph.node_sets.items()
        }

    def _input(self, node_type: str, ids: Tensor, features: Tensor | None) -> Tensor:
        module = self.inputs[self._node_types.index(node_type)]
        rows: Tensor = module(ids) if features is None else module(ids, features)
        return rows

    def _layer(
        self, index: int, x: Vectors, edges: dict[EdgeType, Tensor], num_targets: dict[str, int]
    ) -> Vectors:
        """The output for the first rows of the types in `num_targets`."""
        out = {name: x[name][:count] for name, count in num_targets.items()}
        if index:
            x = {name: F.dropout(v.relu(), self._dropout, self.training) for name, v in x.items()}
        convolutions: Any = self.layers[index]
        for name, convolve in zip(self._edge_types, convolutions, strict=True):
            source, _, target = name
            if target in out:
                pair = x[source], x[target][: num_targets[target]]
                out[target] = out[target] + convolve(pair, edges[name])
        return out


def node_vectors(count: int, width: int, settings: Settings, device: torch.device) -> Embedding:
    """Dealt among the ranks, who read each other's rows in place if they all can. Collective."""
    ranks = job_ranks()
    budget = survey(device, ranks=ranks)
    holders = {"replicated": 1, "distributed": ranks.size, None: ranks.size}.get(
        settings.layout, min(map(len, ranks.machines))
    )
    nbytes = count * width * _BYTES_PER_EMBEDDED_VALUE // holders
    fits = place_written(nbytes, budget).tier == "device"
    on_device = fits and settings.location in (None, "device")
    in_reach = len(ranks.machines) == 1 and (budget.peer_access or not on_device)
    layout = settings.layout or ("chunked" if in_reach else "distributed")
    location = "device" if on_device else "host"
    return Embedding(count, width, location, layout, device=device, std=_EMBEDDING_STD)


def _convolution(settings: Settings) -> Module:
    width = settings.hidden
    if settings.model == "sage":
        return nn.SAGEConv(width, width)  # type: ignore[abstract]
    sizes = width, width // settings.heads, settings.heads
    return nn.GATConv(*sizes, add_self_loops=False)  # type: ignore[abstract]
