"""How a model takes the aggregates that stand in for a batch's last hop."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from stoker.nn.block import Known
from stoker.nn.rows import Rows, StoredRows
from stoker.runtime.errors import InputError
from stoker.sampling.last_hop import KEYS
from stoker.sampling.layout import layout_of

_AGGR_BY_KEY = {key + end: aggr for aggr, key in KEYS.items() for end in ("", "_table")}


def aggr_of(batch: Data) -> str | None:
    """That of the `last_hop` of the batch's loader, if it has one."""
    for key in _AGGR_BY_KEY.keys() & batch._store._mapping.keys():
        return _AGGR_BY_KEY[key]
    return None


def refusal(reason: str) -> InputError:
    return InputError(
        f"the batch's last hop was aggregated by last_hop=, which is not exact here: {reason}; "
        "leave last_hop out of the loader"
    )


def known_rows(batch: Data, x: Rows, first: Any, num_layers: int) -> Known:
    """For the `first` of a model's layers, all of which the kernels cover."""
    aggr, layout, edges = aggr_of(batch), layout_of(batch), batch["edge_index"]
    if aggr is None or (wanted := first.fixed_aggr(batch)) is None:
        raise refusal("the first layer does not take a fixed mean or sum of x")
    if wanted != aggr:
        raise InputError(f'the first layer needs LastHop(data, "{wanted}"), but this is "{aggr}"')
    if not layout.x_is_graphs:
        raise refusal("its x or its edges have changed since, or it was pickled")
    if num_layers != len(layout.nodes):
        raise refusal(f"the model has {num_layers} layers for {len(layout.nodes)} hops")
    if isinstance(x, Tensor) and x.requires_grad:
        raise refusal("x needs a gradient")
    rows = batch._store.get(KEYS[aggr])
    if rows is not None:
        rows = rows.to(edges.device)
    else:
        ids = layout.ids_on(edges.device)
        assert ids is not None
        rows = StoredRows(batch[f"{KEYS[aggr]}_table"], ids, torch.float32)
    # Any other node without edges has no neighbours, so its row is right too. Unlike the count of
    # the last hop's nodes, that also holds in a padded batch.
    unexpanded = torch.ones(x.shape[0], dtype=torch.bool, device=edges.device)
    return Known(rows, unexpanded.index_fill_(0, edges[1], False))
