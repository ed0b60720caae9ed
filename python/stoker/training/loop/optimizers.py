"""What updates a model, and its part of a checkpoint."""

from typing import Any

import torch
from torch.nn import Module

from stoker import optim
from stoker.nn.embedding import Embedding
from stoker.runtime.errors import InputError
from stoker.training.job.device import half_precision
from stoker.training.settings import Settings
from stoker.training.weights import DIFFERENT_MODELS, Weights, require_alike

OptimizerState = dict[int, Weights]
"""By parameter. Embeddings are numbered after the dense ones."""


class Optimizers:
    """Adam for a model's parameters and for its embeddings, and the scale that float16 needs."""

    def __init__(self, model: Module, settings: Settings, device: torch.device) -> None:
        self.weights = list(model.parameters())
        self.embeddings = [part for part in model.modules() if isinstance(part, Embedding)]
        options: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
        self._dense = torch.optim.Adam(self.weights, **options, fused=True)
        self._sparse = optim.Adam(self.embeddings, **options) if self.embeddings else None
        narrow = settings.amp and half_precision(device) == torch.float16
        self.scaler = torch.GradScaler(device.type, enabled=narrow)

    def update(self) -> None:
        self.update_embeddings()
        self.update_weights()

    def update_embeddings(self, skip: bool = False) -> None:
        """The first half of an update. Collective."""
        if self._sparse:
            if not skip:
                self.scaler.step(self._sparse)
            self._sparse.zero_grad()

    def update_weights(self) -> None:
        """The second half."""
        self.scaler.step(self._dense)
        self._dense.zero_grad()
        self.scaler.update()

    def state(self) -> OptimizerState:
        sparse = self._sparse.state_in_shares() if self._sparse else {}
        numbered = {len(self.weights) + index: state for index, state in sparse.items()}
        return {**self._dense.state_dict()["state"], **numbered}

    def restore(self, states: OptimizerState, scaler: dict[str, Any]) -> None:
        count = len(self.weights)
        if states.keys() - range(count + len(self.embeddings)):
            raise InputError(DIFFERENT_MODELS)
        dense = {index: state for index, state in states.items() if index < count}
        for index, state in dense.items():  # Adam's fused kernel trusts their sizes.
            moments = dict.fromkeys(("exp_avg", "exp_avg_sq"), self.weights[index].data)
            require_alike(moments | {"step": torch.zeros(())}, state)
        self._dense.load_state_dict(self._dense.state_dict() | {"state": dense})
        if self._sparse:
            sparse = {index - count: state for index, state in states.items() if index >= count}
            groups = self._sparse.param_groups
            self._sparse.load_state_dict({"param_groups": groups, "state": sparse})
        if scaler:
            self.scaler.load_state_dict(scaler)
