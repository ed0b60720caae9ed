"""A dense layer's products on the CPU.

Stoker's kernels take the layers whose weight stays in the cache: in float32 with AVX2, and in
bfloat16 with AVX-512 BF16. Torch takes the others, and so bfloat16 where its oneDNN has AMX. It
gets the rows in tiles, so that the activation finds its input in the cache, and the gradient before
it never exists whole.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.native import empty, read, write

# The kernels first rearrange the weight, which takes enough rows to repay.
_MOST_BYTES, _BYTES_PER_ROW = 8 << 20, 4 << 10
_TILE_VALUES = 1 << 20


def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    relu: bool,
    dropout: float,
    seed: Tensor | None,
    out: Tensor,
) -> None:
    if suits_kernels(weight, x.size(0)):
        layers.linear(read(x), read(weight), read(bias), relu, dropout, read(seed), write(out))
        return
    for part in _tiles(x, out):
        tile = out[part]
        for rows, of_head, product in zip(
            x[part].unbind(1), weight, _heads(tile, weight), strict=True
        ):
            torch.mm(rows, of_head.T, out=product)
        if relu or bias is not None:
            ending = read(bias), relu, dropout, read(seed), part.start
            layers.activate(write(tile), *ending, write(tile), None)


def backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    out: Tensor | None,
    dropout: float,
    grad_x: Tensor | None,
    for_bias: bool,
) -> tuple[Tensor, Tensor]:
    """The gradients of weight and bias. It also fills `grad_x`."""
    grad_weight = weight.new_zeros(weight.shape, dtype=torch.float32)
    grad_bias = grad.new_zeros(grad.size(1), dtype=torch.float32)
    grad, own = grad.contiguous(), suits_kernels(weight, x.size(0))
    # Skipping what ReLU stops pays at any size.
    sparse = out is not None and _is_own(weight) and weight.dtype == torch.float32
    if summed := sparse or own:
        sums = write(grad_weight), write(grad_bias)
        layers.weight_gradient(read(x), read(out), read(grad), dropout, *sums)
    if own and grad_x is not None:
        layers.input_gradient(read(weight), read(out), read(grad), dropout, write(grad_x))
        grad_x = None
    for part in _tiles(x, grad) if grad_x is not None or not summed else ():
        tile = grad[part]
        if out is not None:
            after, tile = tile, empty(tile.shape, tile.dtype, tile.device)
            layers.activate_backward(read(after), read(out[part]), dropout, write(tile), None)
        for head, before in enumerate(_heads(tile, weight)):
            if grad_x is not None:
                torch.mm(before, weight[head], out=grad_x[part, head])
            if not summed:
                grad_weight[head] += before.T @ x[part, head]
        if for_bias and not summed:
            grad_bias += tile.sum(0, dtype=torch.float32)
    return grad_weight.to(weight.dtype), grad_bias


def suits_kernels(weight: Tensor, rows: int) -> bool:
    most_bytes = min(_MOST_BYTES, _BYTES_PER_ROW * max(rows, 16))
    return _is_own(weight) and weight.nbytes <= most_bytes


def _is_own(weight: Tensor) -> bool:
    multiplies = {
        torch.float32: layers.multiplies_float32,
        torch.bfloat16: layers.multiplies_bfloat16,
    }
    return weight.numel() > 0 and weight.dtype in multiplies and multiplies[weight.dtype]()


def _heads(matrix: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    """Each head's columns. `bmm` would copy them first."""
    return torch.unflatten(matrix, 1, weight.shape[:2]).unbind(1)


def _tiles(x: Tensor, matrix: Tensor) -> Iterator[slice]:
    step = max(1, _TILE_VALUES // max(1, matrix.size(1)))
    return (slice(first, first + step) for first in range(0, x.size(0), step))
