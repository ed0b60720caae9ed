"""What the layers have in common."""

from abc import abstractmethod
from operator import attrgetter
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import UninitializedParameter
from torch_geometric.data import Data
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.nn.aggr import Aggregation, MeanAggregation, SumAggregation
from torch_geometric.typing import Adj, Size

from stoker.nn.block import Block
from stoker.nn.functional import Activation
from stoker.nn.ops.native import DTYPES
from stoker.nn.rows import Rows, StoredRows
from stoker.nn.stock import is_observed, is_stock
from stoker.runtime.errors import InputError
from stoker.sampling.layout import Extent

_STEPS = ("propagate", "message", "aggregate", "update", "message_and_aggregate", "edge_update")
_steps_of = attrgetter(*_STEPS)
_LINEARS = ("lin", "lin_l", "lin_r", "lin_src", "lin_dst", "lin_edge", "res")


class FusedConv(MessagePassing):
    """A layer of PyG's that knows when the kernels may stand in for its steps."""

    aggregations: ClassVar[tuple[type[Aggregation], ...]] = (SumAggregation,)

    _steps: ClassVar[tuple[Any, ...]]
    """The methods that the kernels stand in for."""
    _forward: ClassVar[Any]
    _has_own_edge_updater: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # For a class with no `propagate` of its own PyG generates one that knows no masks. While
        # explaining it goes back to the inherited one, which may have been generated too.
        cls.propagate = cls.propagate  # type: ignore[method-assign]
        cls._has_own_edge_updater |= "edge_updater" in vars(cls)
        if any(base.__module__ == __name__ for base in cls.__bases__):
            cls._steps, cls._forward = _steps_of(cls), cls.forward

    def propagate(self, edge_index: Adj, size: Size = None, **kwargs: Any) -> Tensor:
        return MessagePassing.propagate(self, edge_index, size, **kwargs)

    def covers(self, x: Rows, edge_index: object) -> bool:
        """Whether the kernels cover a call. PyG's own code computes the others."""
        return (
            isinstance(edge_index, Tensor)
            and edge_index.layout == torch.strided
            and (isinstance(x, StoredRows) or (x.layout == torch.strided and x.dim() == 2))
            and x.dtype in DTYPES
            and self.flow == "source_to_target"
            and self.node_dim in (0, -2)
            and not self.explain
            and self._has_stock_steps()
            and self._has_stock_parts()
        )

    def may_skip_call(self) -> bool:
        """Whether a model may compute the layer's result without calling it."""
        return type(self).forward is type(self)._forward and not is_observed(self)

    def averages(self) -> bool:
        """Whether an aggregation that the kernels cover is the mean, and not the sum."""
        return type(self._modules["aggr_module"]) is MeanAggregation

    def _has_stock_steps(self) -> bool:
        own = self.__dict__
        for name in _STEPS:
            # Explaining leaves the class's own `propagate` on the instance.
            if name in own and getattr(own[name], "__func__", None) is not FusedConv.propagate:
                return False
        return not (
            _overrides_a_step(type(self))
            or "edge_updater" in own
            or self._propagate_forward_pre_hooks
            or self._propagate_forward_hooks
            or self._message_forward_pre_hooks
            or self._message_forward_hooks
            or self._aggregate_forward_pre_hooks
            or self._aggregate_forward_hooks
            or self._message_and_aggregate_forward_pre_hooks
            or self._message_and_aggregate_forward_hooks
            or self._edge_update_forward_pre_hooks
            or self._edge_update_forward_hooks
        )

    def _has_stock_parts(self) -> bool:
        """The kernels read the weights of the linear layers, and never call them."""
        for name, part in self._modules.items():
            if name == "aggr_module":
                if part is None or type(part) not in self.aggregations or is_observed(part):
                    return False
            elif name in _LINEARS and part is not None and not is_stock(part, Linear):
                return False
        return True


class BlockConv(FusedConv):
    """A layer that a model can run on the part of a batch that it needs."""

    def fixed_aggr(self, batch: Data) -> str | None:
        """The `LastHop` that is its aggregate of all of a node's neighbours, if any is."""
        return None

    @abstractmethod
    def block_rule(self) -> tuple[object, ...]:
        """Equal among layers that may share a `block_of`."""

    @abstractmethod
    def block_of(self, batch: Data, extent: Extent) -> Block:
        """A batch's first edges, as `convolve` takes them."""

    @abstractmethod
    def convolve(self, x: Rows, block: Block, then: Activation | None) -> Tensor:
        """The output for the block's targets, which are the first rows of x."""


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _overrides_a_step(kind: type[FusedConv]) -> bool:
    return kind._has_own_edge_updater or _steps_of(kind) != kind._steps


def block_size(
    x: Tensor, x_target: Tensor | None, size: tuple[int | None, int | None] | None
) -> tuple[int, int]:
    """How many sources and targets a call has, by PyG's rules."""
    rows = x.size(0), None if x_target is None else x_target.size(0)
    stated = size or (None, None)
    for actual, expected in zip(rows, stated, strict=True):
        if actual is not None and expected is not None and actual != expected:
            raise InputError(f"size is {size}, but x has {actual} rows, not {expected}")
    return rows[0], next(n for n in (rows[1], stated[1], rows[0]) if n is not None)


def weight_of(layer: Any, x: Rows) -> Tensor:
    """The weight of a `Linear` for x. One of PyG's with `in_channels=-1` gets it now."""
    width = x.shape[-1]
    weight: Tensor = layer.weight
    if type(weight) is UninitializedParameter:
        layer(torch.empty(0, width, dtype=weight.dtype, device=x.device))
    if weight.size(1) != width:
        raise InputError(f"x has {width} features, but the layer takes {weight.size(1)}")
    return weight
