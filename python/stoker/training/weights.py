"""Loads weights that anyone may have saved."""

from typing import Any

from torch.nn import Module

from stoker.nn.spread import InShares
from stoker.runtime.errors import InputError

DIFFERENT_MODELS = "the run's checkpoint and its settings.json describe different models"

Weights = dict[str, Any]
"""Tensors. In a trainer's own, an embedding is a `Spread`."""


def weights_of(model: Module) -> Weights:
    """Its `state_dict`, with no copy of any embedding."""
    return model.state_dict(destination=InShares())


def load_weights(model: Module, weights: Weights) -> None:
    require_alike(weights_of(model), weights)
    model.load_state_dict(weights)


def require_alike(expected: Weights, saved: Weights) -> None:
    kinds = [{k: (v.shape, v.dtype) for k, v in state.items()} for state in (expected, saved)]
    if kinds[0] != kinds[1]:
        raise InputError(DIFFERENT_MODELS)
