"""A typed GraphSAGE over rows, each with its columns and its age at the time of the label."""

import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleDict, ModuleList
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import NodeStorage

from stoker.graph import EdgeType
from stoker.importing.columns.times import SECOND
from stoker.nn import HeteroConv, SAGEConv
from stoker.nn.functional import Activation, finish, linear
from stoker.store.manifest import TIME
from stoker.training.categories import CategoryVectors
from stoker.training.data.encoding import Encoding, Encodings
from stoker.training.data.features import CODES, FEATURES
from stoker.training.relational.columns import input_width
from stoker.training.relational.database import reach
from stoker.training.relational.shape import ENTITIES, RelationalShape
from stoker.training.settings import Settings

# From a second to 34 years.
SPANS = [SECOND * 4**power for power in range(16)]


class RowInputs(Module):
    """A row's first vector.

    Its age comes as `span / (span + age)` for each of many spans. Sums of those count recent rows,
    and an age beyond any in training is only older, where a sine would make it look like another.
    """

    spans: Tensor

    def __init__(self, encoding: Encoding | None, timed: bool, width: int) -> None:
        super().__init__()
        self._has_columns, self._timed = encoding is not None, timed
        self.register_buffer("spans", torch.tensor(SPANS, dtype=torch.float32), persistent=False)
        self.categories = CategoryVectors(encoding := encoding or Encoding())
        inputs = input_width(encoding) + self.categories.width + len(SPANS) * timed
        self.lin = Linear(max(inputs, 1), width)

    def forward(self, rows: NodeStorage, seed_time: Tensor, then: Activation) -> Tensor:
        parts = []
        if self._has_columns:
            parts.append(self.categories(rows[FEATURES].float(), rows.get(CODES)))
        if self._timed:
            # Only padding is later than its seed.
            ages = (seed_time.index_select(0, rows.batch) - rows[TIME]).clamp_(min=0).float()
            parts.append(self.spans / (self.spans + ages[:, None]))
        x = torch.cat(parts, dim=1) if parts else self.spans.new_ones(len(rows.batch), 1)
        return linear(x, self.lin.weight, self.lin.bias, then)


class Layer(Module):
    """Sums, which keep count of rows, and then a norm, which keeps them in scale."""

    def __init__(self, relations: list[EdgeType], width: int) -> None:
        super().__init__()
        convs: Any = {name: SAGEConv(width, width, "sum") for name in relations}  # type: ignore[abstract]
        with warnings.catch_warnings():  # The farthest tables are only read.
            warnings.filterwarnings("ignore", "There exist node types")
            self.conv = HeteroConv(convs)
        self.norms = ModuleDict({name[2]: LayerNorm(width) for name in relations})

    def forward(
        self, x: dict[str, Tensor], batch: HeteroData, hops: int, then: Activation
    ) -> dict[str, Tensor]:
        out = self.conv(x, batch, hops=hops).items()
        return {name: finish(self.norms[name](rows), None, then) for name, rows in out}


class RelationalModel(Module):
    """Each layer has weights only for the relations that can still reach a seed from it."""

    def __init__(self, shape: RelationalShape, encodings: Encodings, settings: Settings) -> None:
        super().__init__()
        width, self._dropout = settings.hidden, settings.dropout
        self.inputs = ModuleDict(
            {
                node_type: RowInputs(encodings.get(table.name), table.timed, width)
                for node_type, table in shape.node_types.items()
            }
        )
        by_hop = reach(shape.edge_types, ENTITIES, len(settings.fanout))
        self.layers = ModuleList(Layer(relations, width) for relations in reversed(by_hop))
        self.head = Linear(width, shape.num_outputs)
        if (bias := shape.labels().first_bias()) is not None:
            self.head.bias.data.copy_(bias)

    def forward(self, batch: HeteroData) -> Tensor:
        return F.linear(self.embed(batch), self.head.weight, self.head.bias)

    def embed(self, batch: HeteroData) -> Tensor:
        then, seed_time = Activation(self._dropout * self.training), batch[ENTITIES].seed_time
        x: dict[str, Tensor] = {
            name: inputs(batch[name], seed_time, then) for name, inputs in self.inputs.items()
        }
        for done, layer in enumerate(self.layers, 1):
            x = layer(x, batch, len(self.layers) - done, then)
        return x[ENTITIES]
