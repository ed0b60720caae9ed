"""An eager step, watched to learn whether a graph could stand in for it, and what that needs."""

import pickle
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves

from stoker.nn.capture.call import PLAIN, Call, Refusal
from stoker.nn.capture.optimizers import rates_of, require_capturable
from stoker.nn.capture.surroundings import Surroundings
from stoker.nn.capture.witness import Witness
from stoker.table import Table


@dataclass
class Rehearsal:
    result: Any
    weights: list[Tensor]
    optimizers: list[Optimizer]
    fault: str  # What the call did that a graph cannot, if anything.


def rehearse(call: Call, device: torch.device, optimizers: list[Optimizer]) -> Rehearsal:
    """`optimizers` are those that earlier calls used."""
    around, witness = surroundings_of(call, optimizers), Witness(device)
    rates, generators = rates_of(optimizers), _host_generators()
    with witness.watching():
        result = call.run()
    try:
        _require_replayable(result, witness, around)
        if changed := around.change():
            raise Refusal(side_effect(changed))
        if rates != rates_of(optimizers):
            raise Refusal(side_effect("the learning rate"))
        if generators != _host_generators():
            raise Refusal(side_effect("the state of Python's or NumPy's random numbers"))
        fault = ""
    except Refusal as refusal:
        fault = str(refusal)
    reached = [t for t in around.all_of(Tensor) if t.requires_grad and t.is_leaf]
    stepped = list(dict.fromkeys(witness.optimizers))
    return Rehearsal(result, [*witness.weights.values(), *reached], stepped, fault)


def side_effect(changed: str) -> str:
    return f"it changes {changed}, which a replay would not; do that outside it"


def surroundings_of(call: Call, optimizers: list[Optimizer]) -> Surroundings:
    others: dict[str, object] = {f"optimizer {n}": each for n, each in enumerate(optimizers)}
    others |= {f"argument {at}": value for at, value in call.others.items()}
    for store in call.batches[0].stores:
        name = "batch" if store._key is None else f"batch[{store._key!r}]"
        others |= {f"{name}.{key}": each for key, each in store.items() if isinstance(each, Table)}
    return Surroundings(call.function, others)


def _require_replayable(result: Any, witness: Witness, around: Surroundings) -> None:
    if around.all_of(DistributedDataParallel):
        raise Refusal(
            "DistributedDataParallel communicates inside it; capture the forward and backward "
            "pass of the bare model, and reduce the gradients outside"
        )
    for optimizer in witness.optimizers:
        require_capturable(optimizer)
    if witness.fault:
        raise Refusal(witness.fault)
    for value in tree_leaves(result):
        if not (value.is_cuda if isinstance(value, Tensor) else type(value) in PLAIN):
            raise Refusal(f"it returns a {type(value).__name__} that is not on the GPU")
        if isinstance(value, Tensor) and value.requires_grad and not witness.went_backward:
            raise Refusal("its result needs a gradient; call backward() inside the step")


def _host_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
