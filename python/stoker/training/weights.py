"""Loads weights that anyone may have saved."""

from torch import Tensor
from torch.nn import Module

from stoker.runtime.errors import InputError

DIFFERENT_MODELS = "the run's checkpoint and its settings.json describe different models"

Weights = dict[str, Tensor]


def load_weights(model: Module, weights: Weights) -> None:
    require_alike(model.state_dict(), weights)
    model.load_state_dict(weights)


def require_alike(expected: Weights, saved: Weights) -> None:
    kinds = [{k: (v.shape, v.dtype) for k, v in state.items()} for state in (expected, saved)]
    if kinds[0] != kinds[1]:
        raise InputError(DIFFERENT_MODELS)
