"""A model's first layer on the CPU, where features need no gradient and may stay in their table."""

from typing import Any

from torch import Tensor

from stoker._native import layers
from stoker.nn.ops import products
from stoker.nn.ops.linear import linear_backward
from stoker.nn.ops.native import empty, read, read_edges, stream, write
from stoker.nn.ops.operation import Operation
from stoker.runtime.errors import InputError

# The fused kernel shares the L2 cache between the weight and the rows on their way.
_MOST_BYTES = 384 << 10


@Operation
def first_layer(
    x: Tensor,
    ids: Tensor | None,
    offsets: Tensor,
    sources: Tensor,
    weights: Tensor | None,
    mean: bool,
    with_roots: bool,
    weight: Tensor,
    bias: Tensor | None,
    relu: bool,
    dropout: float,
    seed: Tensor | None,
    known: Tensor | None,
    known_ids: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """`linear` of `aggregate`, with one head and in the weight's type. Also gives the aggregate.

    A target whose `known_ids` is not negative has that row of the float32 `known` as its aggregate.
    """
    if stream(weight, x, ids, offsets, sources, weights, bias, seed, known, known_ids) is not None:
        raise InputError(f"first_layer runs only on the CPU, but its tensors are on {x.device}")
    out, rows = (
        empty(shape, weight.dtype, x.device) for shape in _shapes(x, offsets, with_roots, weight)
    )
    edges = *read_edges(offsets, sources, weights), mean, with_roots
    sums = read(x), read(ids), edges, None if known is None else (read(known), read(known_ids))
    if weight.nbytes <= _MOST_BYTES and products.suits_kernels(weight, out.size(0)):
        ending = read(bias), relu, dropout, read(seed)
        layers.first_layer(*sums, write(rows), read(weight), *ending, write(out))
    else:
        layers.aggregate(*sums, write(rows), None)
        products.forward(rows.flatten(1).unsqueeze(1), weight[None], bias, relu, dropout, seed, out)
    return out, rows


def _shapes(x: Tensor, offsets: Tensor, with_roots: bool, weight: Tensor) -> list[list[int]]:
    targets = offsets.size(0) - 1
    return [[targets, weight.size(0)], [targets, 1 + with_roots, x.size(2)]]


@first_layer.register_fake
def _(x: Tensor, ids: Tensor | None, offsets: Tensor, *others: Any) -> tuple[Tensor, ...]:
    _, _, _, with_roots, weight, *_ = others
    return tuple(map(weight.new_empty, _shapes(x, offsets, with_roots, weight)))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *_, weight, _, relu, ctx.dropout, _, _, _ = inputs
    out, rows = output
    ctx.mark_non_differentiable(rows)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(rows, weight, out if relu else None)


def _backward(ctx: Any, grad: Tensor, grad_rows: None) -> tuple[Tensor | None, ...]:
    rows, weight, out = ctx.saved_tensors
    x = rows.flatten(1).unsqueeze(1)
    for_bias = ctx.needs_input_grad[8]
    _, of_weight, of_bias = linear_backward(
        grad, x, weight[None], out, ctx.dropout, False, for_bias
    )
    return *[None] * 7, of_weight[0], of_bias if for_bias else None, *[None] * 5


first_layer.register_autograd(_backward, setup_context=_remember)
