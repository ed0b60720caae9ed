from enum import Enum

from torch import Tensor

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
