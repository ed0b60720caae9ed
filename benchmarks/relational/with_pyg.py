"""The same model and epochs on PyG's loader and layers. Its first answers must equal Stoker's."""

import json
import sys
import time
from collections import OrderedDict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, LayerNorm, Linear, Module, ModuleDict, ModuleList, Sequential
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import HeteroConv, SAGEConv

ENTITIES = "t0"


class Model(Module):
    """If `trimmed`, a layer computes only the rows that later ones read, as Stoker's do."""

    def __init__(self, saved: dict[str, Any], data: HeteroData, trimmed: bool) -> None:
        super().__init__()
        weights, settings = saved["weights"], saved["settings"]
        width, self.dropout, self.trimmed = settings["hidden"], settings["dropout"], trimmed
        self.spans, self.starts = torch.tensor(saved["spans"]).float(), saved["categories"]
        self.inputs: Any = ModuleDict()
        for name in data.node_types:
            own = self.inputs[name] = Module()
            own.lin = Linear(weights[f"inputs.{name}.lin.weight"].size(1), width)
            if name in self.starts:
                vectors = Embedding(*weights[f"inputs.{name}.categories.vectors.weight"].shape)
                own.categories = Sequential(OrderedDict(vectors=vectors))
        self.layers: Any = ModuleList()
        sage: Any = SAGEConv
        reached = {ENTITIES}
        for _ in settings["fanout"]:
            relations = [name for name in data.edge_types if name[2] in reached]
            layer = Module()
            layer.conv = HeteroConv({name: sage(width, width, "sum") for name in relations})
            layer.norms = ModuleDict({name: LayerNorm(width) for name in reached})
            self.layers.insert(0, layer)
            reached |= {name[0] for name in relations}
        self.head = Linear(width, len(weights["head.bias"]))
        self.load_state_dict(weights)

    def forward(self, batch: HeteroData) -> Tensor:
        x = {name: self._inputs(name, batch) for name in batch.node_types}
        for done, layer in enumerate(self.layers, 1):
            hops = len(self.layers) - done
            out = layer.conv(*_trim(x, batch, hops) if self.trimmed else (x, batch.edge_index_dict))
            x = {name: self._activate(layer.norms[name](rows)) for name, rows in out.items()}
        output: Tensor = self.head(x[ENTITIES][: batch[ENTITIES].batch_size])
        return output

    def _inputs(self, name: str, batch: HeteroData) -> Tensor:
        rows, own = batch[name], self.inputs[name]
        parts = [rows.x] if "x" in rows else []
        if name in self.starts:
            parts.append(own.categories(rows.category_codes + self.starts[name]).flatten(1))
        if "time" in rows:
            ages = (batch[ENTITIES].seed_time[rows.batch] - rows.time).float()
            parts.append(self.spans / (self.spans + ages[:, None]))
        x = torch.cat(parts, dim=1) if parts else torch.ones(len(rows.batch), 1)
        return self._activate(own.lin(x))

    def _activate(self, x: Tensor) -> Tensor:
        return F.dropout(x.relu_(), self.dropout, self.training)


def _trim(x: dict[str, Tensor], batch: HeteroData, hops: int) -> tuple[Any, Any]:
    """Tighter than `trim_to_layer`, which still computes a row for every source."""
    targets = {
        name: rows[: sum(batch[name].num_sampled_nodes[: hops + 1])] for name, rows in x.items()
    }
    names = [name for name in batch.edge_types if {name[0], name[2]} <= x.keys()]
    ends = {name: sum(batch[name].num_sampled_edges[: hops + 1]) for name in names}
    return (
        {name: (x[name[0]], targets[name[2]]) for name in names},
        {name: batch[name].edge_index[:, : ends[name]] for name in names},
    )


def main(path: str, epochs: int, trimmed: bool, workers: int) -> None:
    saved = torch.load(path)
    settings, (rows, times), y = saved["settings"], saved["seeds"], saved["y"]
    data = HeteroData.from_dict(saved["data"])
    loader = NeighborLoader(
        data,
        list(settings["fanout"]),
        (ENTITIES, rows),
        times,
        time_attr="time",
        temporal_strategy="last",
        batch_size=settings["batch_size"],
        shuffle=True,
        num_workers=workers,
        persistent_workers=bool(workers),
    )
    model, last = Model(saved, data, trimmed), torch.arange(len(y))[-settings["batch_size"] :]
    with torch.no_grad():
        batch = loader.filter_fn(loader.node_sampler.sample_from_nodes(loader.input_data[last]))
        torch.testing.assert_close(model.eval()(batch), saved["output"], rtol=0, atol=1e-4)
    optimizer = torch.optim.Adam(model.train().parameters(), settings["lr"], fused=True)
    seconds = []
    for _ in range(epochs):
        began = time.perf_counter()
        for batch in loader:
            F.cross_entropy(model(batch), y[batch[ENTITIES].input_id]).backward()
            optimizer.step()
            optimizer.zero_grad()
        seconds.append(time.perf_counter() - began)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
