"""Compares a new graph with the eager step, from the same weights and the same random numbers.

The step that counts is the eager one. The replays start from a copy of all that the graph writes,
and are undone afterwards.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten

from stoker.nn.capture.call import Call, device_of, uses_tf32
from stoker.nn.capture.recording import Recording, gradients_of, set_gradients
from stoker.nn.capture.witness import Witness, address

# Relative errors. Padding changes the shapes of matrix products, and so how they round.
_TOLERANCE, _TF32_TOLERANCE, _HALF_TOLERANCE = 1e-3, 1e-2, 5e-2
_SAME_SHAPES = 0.2  # The share of that between two replays, where only atomics' order differs.
_NEGLIGIBLE = 1e-2  # A gradient this much smaller than the largest may be all rounding.
_TIES = 2  # Rounding may break a tie the other way, and so change a count of right answers.


class _State(NamedTuple):
    written: list[Tensor]
    gradients: list[Tensor | None]
    random: Tensor


class _Outcome(NamedTuple):
    results: list[Any]
    gradients: list[Any]
    statistics: list[Tensor]  # How far each moved: running means, totals, averaged weights.
    update: list[Tensor]  # The same for the optimisers' weights and state.


def step_and_check(recording: Recording, call: Call) -> tuple[Any, str]:
    """Takes the eager step. Returns its result, and why the graph may not replace it, if so."""
    batch, captured = call.batches[0], recording.witness
    device, layout = device_of(batch), recording.inputs.sizes_of(batch)
    before = _save(recording, device)
    eager = Witness(device, draws=captured.draws)
    with eager.watching():
        result = call.run()
    results, structure = tree_flatten(result)
    if fault := eager.fault or _other_numbers(eager, captured):
        return result, fault
    if structure != recording.structure or eager.written.keys() - captured.written.keys():
        return result, "it does other work from one call to the next"
    expected, after = _outcome(recording, eager, results, before), _save(recording, device)
    replays = []
    try:
        for loud in (True, False):
            _restore(recording, before, device)
            recording.inputs.fill(batch, layout, loud=loud)
            recording.replay()
            replays.append(_outcome(recording, captured, recording.results, before))
    finally:
        _restore(recording, after, device)
    tolerance = _TF32_TOLERANCE if uses_tf32() else _TOLERANCE
    tolerance = _HALF_TOLERANCE if eager.used_half else tolerance
    noisy, plain = replays
    if part := next(_differences(plain, noisy, _SAME_SHAPES * tolerance, ties=0), None):
        return result, f"padding would reach {part}; use only the first batch.batch_size rows"
    if part := next(_differences(expected, plain, tolerance, _TIES), None):
        return result, f"a padded replay and the eager step differ in {part}"
    return result, ""


def _other_numbers(eager: Witness, captured: Witness) -> str:
    """Exact, so it finds a mean over all nodes however little that weighs in the loss."""
    real = [use for number, use in eager.numbers.items() if number not in captured.numbers]
    padded = [use for number, use in captured.numbers.items() if number not in eager.numbers]
    if not real or not padded or real == padded:
        return ""
    return (
        "it depends on the number of nodes or edges, or on a value that changes by itself "
        f"({real[0]}, but {padded[0]} when padded)"
    )


def _save(recording: Recording, device: torch.device) -> _State:
    written = [tensor.detach().clone() for tensor in recording.witness.written.values()]
    return _State(written, gradients_of(recording.weights), torch.cuda.get_rng_state(device))


def _restore(recording: Recording, state: _State, device: torch.device) -> None:
    for tensor, saved in zip(recording.witness.written.values(), state.written, strict=True):
        tensor.detach().copy_(saved)
    set_gradients(recording.weights, state.gradients)
    torch.cuda.set_rng_state(state.random, device)


@torch.no_grad()
def _outcome(recording: Recording, run: Witness, results: list[Any], before: _State) -> _Outcome:
    owned = [g["params"] for each in recording.optimizers for g in each.param_groups]
    owned += [state.values() for each in recording.optimizers for state in each.state.values()]
    updated = {address(t) for tensors in owned for t in tensors if isinstance(t, Tensor)}
    accumulated = {address(gradient) for gradient in before.gradients if gradient is not None}
    gradients = [*run.gradients, *gradients_of(recording.weights)]
    outcome = _Outcome(_copies(results), _copies(gradients), [], [])
    for now, then in zip(recording.witness.written.values(), before.written, strict=True):
        moved = (now - then.nan_to_num(0, 0, 0)) if now.is_floating_point() else now.clone()
        if address(now) in updated:
            outcome.update.append(moved.flatten().float() if now.dim() else moved.new_empty(0))
        elif address(now) not in accumulated:
            outcome.statistics.append(moved)
    return outcome


def _copies(values: Iterable[Any]) -> list[Any]:
    return [value.clone() if isinstance(value, Tensor) else value for value in values]


def _differences(first: _Outcome, second: _Outcome, tolerance: float, ties: int) -> Iterator[str]:
    if not _agree(first.results, second.results, tolerance, ties):
        yield "its result"
    largest = max((_norm(each) for each in first.gradients if each is not None), default=0)
    if not _agree(first.gradients, second.gradients, tolerance, floor=_NEGLIGIBLE * largest):
        yield "its gradients"
    if not _agree(first.statistics, second.statistics, tolerance, ties):
        yield "a tensor that it updates"
    # Adam moves a weight as far for a gradient that is all rounding as for any other.
    updates = [[torch.cat(each.update)] if each.update else [] for each in (first, second)]
    if not _agree(updates[0], updates[1], math.sqrt(tolerance)):
        yield "its optimiser's update"


def _agree(
    first: list[Any], second: list[Any], tolerance: float, ties: int = 0, floor: float = 0
) -> bool:
    def close(a: Any, b: Any) -> bool:
        if not isinstance(a, Tensor) or not isinstance(b, Tensor):
            return type(a) is type(b) and a == b
        if a.shape != b.shape:
            return False
        # A loss scale that is still too high makes gradients infinite, and the step is skipped.
        error = torch.where(a.isfinite(), b.double() - a.double(), 0).norm().item()
        return bool(error <= tolerance * max(_norm(a), floor) + ties * (not a.is_floating_point()))

    return len(first) == len(second) and all(map(close, first, second))


def _norm(tensor: Tensor) -> float:
    return float(tensor.double().nan_to_num(0, 0, 0).norm())
