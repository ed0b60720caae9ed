from collections.abc import Sequence
from enum import Enum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

_Array: TypeAlias = object  # A DLPack capsule, or None where the kernel allows it.
# Offsets, sources, weights, whether to take the mean, and whether there are roots.
_Edges: TypeAlias = tuple[_Array, _Array, _Array, bool, bool]
# Rows that were computed before, and the id of each target's.
_Known: TypeAlias = tuple[_Array, _Array] | None
_Stream: TypeAlias = tuple[int, int] | None

def pooled_bytes(size: int, /) -> NDArray[np.uint8]: ...
def sort_edges(
    sources: _Array,
    targets: _Array,
    keep: _Array,
    num_sources: int,
    offsets: _Array,
    sorted_sources: _Array,
    sorted_targets: _Array,
    order: _Array,
    /,
) -> None: ...
def find_offsets(
    sources: _Array, targets: _Array, num_sources: int, offsets: _Array, /
) -> bool: ...
def replace_self_loops(
    offsets: _Array,
    sources: _Array,
    targets: _Array,
    kept: _Array,
    out: Sequence[_Array],
    stream: _Stream,
    /,
) -> None: ...
def aggregate(
    x: _Array, ids: _Array, edges: _Edges, known: _Known, out: _Array, stream: _Stream, /
) -> None: ...
def scatter(grad: _Array, edges: _Edges, out: _Array, stream: _Stream, /) -> None: ...
def edge_products(
    x: _Array,
    ids: _Array,
    y: _Array,
    sources: _Array,
    targets: _Array,
    out: _Array,
    stream: _Stream,
    /,
) -> None: ...

# `inputs` is the rows of the sources and of the targets, and the attention vectors.
def pair_scores(
    inputs: Sequence[_Array],
    slope: float,
    sources: _Array,
    targets: _Array,
    out: _Array,
    stream: _Stream,
    /,
) -> None: ...
def pair_scores_backward(
    inputs: Sequence[_Array],
    slope: float,
    offsets: _Array,
    sources: _Array,
    grad: _Array,
    grad_y: _Array,
    grad_att: _Array,
    stream: _Stream,
    /,
) -> None: ...

# `inputs` is the weight, and the attention vectors of sources and targets.
def scorers(inputs: Sequence[_Array], out: _Array, stream: _Stream, /) -> None: ...
def scorers_backward(
    inputs: Sequence[_Array], grad: _Array, out: Sequence[_Array], stream: _Stream, /
) -> None: ...

# `inputs` is the nodes' and the edges' scores, the offsets and the sources.
def attention(inputs: Sequence[_Array], slope: float, out: _Array, stream: _Stream, /) -> None: ...
def attention_backward(
    inputs: Sequence[_Array],
    slope: float,
    coefficients: _Array,
    grad: _Array,
    to_sources: bool,
    out: Sequence[_Array],
    stream: _Stream,
    /,
) -> None: ...
def activate(
    x: _Array,
    bias: _Array,
    relu: bool,
    dropout: float,
    seed: _Array,
    first_row: int,
    out: _Array,
    stream: _Stream,
    /,
) -> None: ...
def activate_backward(
    grad: _Array, output: _Array, dropout: float, out: _Array, stream: _Stream, /
) -> None: ...
def first_layer(
    x: _Array,
    ids: _Array,
    edges: _Edges,
    known: _Known,
    rows: _Array,
    weight: _Array,
    bias: _Array,
    relu: bool,
    dropout: float,
    seed: _Array,
    out: _Array,
    /,
) -> None: ...
def multiplies_float32() -> bool: ...
def multiplies_bfloat16() -> bool: ...
def linear(
    x: _Array,
    weight: _Array,
    bias: _Array,
    relu: bool,
    dropout: float,
    seed: _Array,
    out: _Array,
    /,
) -> None: ...
def input_gradient(
    weight: _Array, output: _Array, grad: _Array, dropout: float, out: _Array, /
) -> None: ...
def weight_gradient(
    x: _Array,
    output: _Array,
    grad: _Array,
    dropout: float,
    grad_weight: _Array,
    grad_bias: _Array,
    /,
) -> None: ...

class Rule(Enum):
    sgd = ...
    adagrad = ...
    rmsprop = ...
    adam = ...

def update_rows(
    weights: Tensor,
    rows: Tensor,
    order: Tensor,
    gradients: Tensor,
    where: tuple[int, int] | None,
    rule: Rule,
    rate: float,
    weight_decay: float,
    epsilon: float = 0,
    mean_gain: float = 0,
    square_gain: float = 0,
    squares: Tensor | None = None,
    means: Tensor | None = None,
) -> None: ...
