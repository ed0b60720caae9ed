"""Optimisers for `stoker.Embedding`, which touch only the rows that have a gradient.

They are torch optimisers, so its schedulers and `GradScaler` work. A row's repeated gradients are
summed. In a process group `step` and `state_dict` are collective, and gradients are averaged over
the ranks, as `DistributedDataParallel` averages the dense ones.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor

from stoker._native.engine import core
from stoker._native.layers import Rule, update_rows
from stoker.nn.embedding import Embedding
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import from_bytes
from stoker.table.share import collect, publish

__all__ = ["SGD", "Adagrad", "Adam", "RMSprop"]

Group = dict[str, Any]


class _SparseOptimizer(torch.optim.Optimizer):
    _rule: ClassVar[Rule]
    _arrays: ClassVar[dict[str, str]] = {}
    """The kernel's name for each array of state, and torch's."""

    def __init__(self, embeddings: Iterable[Embedding | Group], **defaults: Any) -> None:
        self._embeddings: dict[Tensor, Embedding] = {}
        given = [embeddings] if isinstance(embeddings, Embedding) else list(embeddings)
        grouped = given and all(isinstance(group, dict) for group in given)
        super().__init__(given if grouped else [{"params": given}], defaults)  # type: ignore[arg-type]

    def add_param_group(self, param_group: Group) -> None:
        """As in torch, with embeddings under "params"."""
        given = param_group["params"]
        embeddings: list[Any] = [given] if isinstance(given, Embedding | Tensor) else list(given)
        if not embeddings or not all(isinstance(each, Embedding) for each in embeddings):
            raise InputError(
                "stoker.optim takes a list of stoker.Embedding; give parameters to torch.optim"
            )
        _check(group := self.defaults | param_group)
        super().add_param_group(param_group | {"params": [each.anchor for each in embeddings]})
        for embedding in embeddings:
            embedding.optimizers.add(self)
            self._embeddings[embedding.anchor] = embedding
            value = group.get("initial_accumulator_value", 0.0)
            arrays = {name: _filled(embedding.share.rows, value) for name in self._arrays.values()}
            self.state[embedding.anchor] = {"step": 0, **arrays}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Applies the gradients and clears them, since `model.zero_grad()` does not reach them."""
        with torch.enable_grad():
            loss = closure() if closure else None
        alike: dict[object, list[tuple[Embedding, Group]]] = {}
        for group in self.param_groups:
            for each in map(self._embeddings.__getitem__, group["params"]):
                ranks, anchor = each.share.ranks, each.anchor
                # Others may have rows for a rank that has no gradient of its own.
                if anchor.grad is not None or (ranks.size > 1 and anchor.requires_grad):
                    kind = ranks, each.embedding_dim, each.table.location
                    alike.setdefault(kind, []).append((each, group))
        for members in alike.values():
            self._update_together(members)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """A copy of the whole state on the CPU, under torch's names. It loads at any world size."""
        saved = super().state_dict()
        for index, state in self.state_in_shares().items():
            arrays = {name: state[name].whole() for name in self._arrays.values()}
            saved["state"][index] = state | arrays
        return saved

    def state_in_shares(self) -> dict[int, dict[str, Any]]:
        """The "state" of `state_dict`, with each array where the ranks hold it, and not a copy."""
        found = {}
        for index, embedding in enumerate(self._embeddings.values()):
            state = self.state[embedding.anchor]
            arrays = {name: embedding.spread(state[name]) for name in self._arrays.values()}
            found[index] = {"step": torch.tensor(state["step"]), **arrays}
        return found

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        groups, states = state_dict["param_groups"], state_dict["state"]
        sizes = [[len(group["params"]) for group in each] for each in (groups, self.param_groups)]
        names = {"step", *self._arrays.values()}
        if sizes[0] != sizes[1] or any(set(state) != names for state in states.values()):
            raise InputError(f"this is not the state of {type(self).__name__} on these embeddings")
        for index, embedding in enumerate(self._embeddings.values()):
            if (saved := states.get(index)) is not None:
                state = self.state[embedding.anchor]
                for name in self._arrays.values():
                    embedding.spread(state[name]).take(saved[name])
                state["step"] = int(saved["step"])
        for group, saved in zip(self.param_groups, groups, strict=True):
            group.update(saved | {"params": group["params"]})

    def _constants(self, group: Group, step: int) -> dict[str, float]:
        """The kernel's numbers for a step, counted from 1."""
        raise NotImplementedError

    def _update_together(self, members: list[tuple[Embedding, Group]]) -> None:
        """Their gradients reach the ranks that hold the rows in one exchange."""
        embeddings = [each for each, _ in members]
        came = collect([each.share for each in embeddings], [*map(_take_gradient, embeddings)])
        for (embedding, group), (positions, values) in zip(members, came, strict=True):
            if (size := embedding.share.ranks.size) > 1:
                values /= size
            self._update(embedding, group, positions, values)
        # The rows of a distributed table are read by their owner, which has them up to date.
        publish([each.share for each in embeddings if not each.table.home.collective])

    def _update(
        self, embedding: Embedding, group: Group, positions: Tensor, values: Tensor
    ) -> None:
        anchor, share = embedding.anchor, embedding.share
        state = self.state[anchor]
        state["step"] += 1
        arguments: dict[str, Any] = {ours: state[theirs] for ours, theirs in self._arrays.items()}
        arguments |= self._constants(group, state["step"])
        rows, order = positions.sort(stable=True)
        gpu = share.reader.gpu if embedding.table.location == "device" else None
        if not gpu:
            share.reader.outwait()
        with gpu.current() if gpu else nullcontext():
            update_rows(
                share.rows,
                rows,
                order,
                values.detach().contiguous(),
                (gpu.index, gpu.stream) if gpu else None,
                self._rule,
                weight_decay=group["weight_decay"],
                **arguments,
            )


class SGD(_SparseOptimizer):
    """`torch.optim.SGD` without momentum."""

    _rule = Rule.sgd

    def __init__(
        self, embeddings: Iterable[Embedding | Group], lr: float = 1e-3, *, weight_decay: float = 0
    ) -> None:
        super().__init__(embeddings, lr=lr, weight_decay=weight_decay)

    def _constants(self, group: Group, step: int) -> dict[str, float]:
        return {"rate": float(group["lr"])}


class Adagrad(_SparseOptimizer):
    """`torch.optim.Adagrad`."""

    _rule = Rule.adagrad
    _arrays: ClassVar = {"squares": "sum"}

    def __init__(
        self,
        embeddings: Iterable[Embedding | Group],
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
    ) -> None:
        super().__init__(
            embeddings,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
        )

    def _constants(self, group: Group, step: int) -> dict[str, float]:
        rate = float(group["lr"]) / (1 + (step - 1) * group["lr_decay"])
        return {"rate": rate, "epsilon": group["eps"]}


class RMSprop(_SparseOptimizer):
    """`torch.optim.RMSprop`, except that a row's mean square decays only when the row is used."""

    _rule = Rule.rmsprop
    _arrays: ClassVar = {"squares": "square_avg"}

    def __init__(
        self,
        embeddings: Iterable[Embedding | Group],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(embeddings, lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay)

    def _constants(self, group: Group, step: int) -> dict[str, float]:
        rate = float(group["lr"])
        return {"rate": rate, "epsilon": group["eps"], "square_gain": 1 - group["alpha"]}


class Adam(_SparseOptimizer):
    """`torch.optim.SparseAdam`."""

    _rule = Rule.adam
    _arrays: ClassVar = {"means": "exp_avg", "squares": "exp_avg_sq"}

    def __init__(
        self,
        embeddings: Iterable[Embedding | Group],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(embeddings, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _constants(self, group: Group, step: int) -> dict[str, float]:
        first, second = group["betas"]
        return {
            "rate": float(group["lr"]) * math.sqrt(1 - second**step) / (1 - first**step),
            "epsilon": group["eps"],
            "mean_gain": 1 - first,
            "square_gain": 1 - second,
        }


def _take_gradient(embedding: Embedding) -> tuple[Tensor, Tensor]:
    """Its ids and values, which the embedding then no longer has."""
    gradient, embedding.anchor.grad = embedding.anchor.grad, None
    if gradient is None:
        return embedding.anchor.new_empty(0, dtype=torch.int64), embedding.share.rows[:0]
    return gradient._indices()[0], gradient._values()


def _check(group: Group) -> None:
    for name in {"lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps"} & set(group):
        if not 0 <= group[name] < math.inf:
            raise InputError(f"{name} is {group[name]}, but must be finite and not negative")
    for name, rates in (("betas", group.get("betas", ())), ("alpha", [group.get("alpha", 0)])):
        if not all(0 <= rate < 1 for rate in rates):
            raise InputError(f"{name} is {group[name]}, but must be at least 0 and less than 1")


def _filled(like: Tensor, value: float) -> Tensor:
    """On the CPU it is in huge pages, since rows are visited at random."""
    if like.is_cpu and like.numel():
        return from_bytes(core.allocate(like.nbytes), like.dtype, like.shape).fill_(value)
    return torch.full_like(like, value)
