"""A step as a CUDA graph, with the buffers that it reads and the gradients that it leaves."""

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_flatten, tree_unflatten
from torch_geometric.data.data import BaseData

from stoker.nn.capture.call import Call, Refusal, device_of
from stoker.nn.capture.optimizers import Rates
from stoker.nn.capture.padding import padding_for
from stoker.nn.capture.witness import Witness, address
from stoker.profiler.scopes import scope, trackers
from stoker.sampling.layout import Layout


class Recording:
    """Making one runs the step's Python and none of its kernels, on a stream that may capture."""

    def __init__(
        self, call: Call, largest: Layout, weights: list[Tensor], optimizers: list[Optimizer]
    ) -> None:
        batch = call.batches[0]
        device = device_of(batch)
        self.weights, self.optimizers = weights, optimizers
        # It also keeps alive every tensor whose address is in the graph.
        self.witness = Witness(device, capturing=True)
        self._graph, before = torch.cuda.CUDAGraph(), gradients_of(weights)
        try:
            torch.cuda.empty_cache()
            reserved = torch.cuda.memory_reserved(device)
            self.inputs = padding_for(batch)(batch, largest)
            self._rates = Rates(optimizers, device)
            with self._rates.lent(), _capturing(self._graph, device), self.witness.watching():
                results, self.structure = tree_flatten(call.run(self.inputs.view()))
            after = gradients_of(weights)
        except Refusal:
            raise
        except Exception as error:  # If it is the step's own fault, the eager step raises it again.
            cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
            raise Refusal(self.witness.fault or f"capturing it failed with {cause}") from None
        finally:
            set_gradients(weights, before)
        self.results = [r.detach() if isinstance(r, Tensor) else r for r in results]
        if self.witness.fault:
            raise Refusal(self.witness.fault)
        # The check, and any short batch, needs as much again beside the graph's own memory.
        size = torch.cuda.memory_reserved(device) - reserved
        if size > torch.cuda.mem_get_info(device)[0]:
            raise Refusal(f"its graph takes {size >> 20:,} MiB, over half of the GPU's free memory")
        written = {*map(address, self.witness.written.values())}
        if not written.isdisjoint(map(address, self.inputs.tensors())):
            raise Refusal("it changes a tensor of the batch in place")
        self._read: list[tuple[Tensor, Tensor]] = []
        self._left: list[tuple[Tensor, Tensor | None]] = []
        for weight, old, new in zip(weights, before, after, strict=True):
            if old is not None and address(old) in self.witness.found:
                self._read.append((weight, old))
                self._left.append((weight, new))
            elif new is not old:
                self._left.append((weight, new))

    def step(self, batch: BaseData, layout: Layout) -> Any:
        if trackers:
            self._step_for_the_profiler(batch, layout)
        else:
            self.inputs.load(batch, layout)
            self.replay()
        results = [r.clone() if isinstance(r, Tensor) else r for r in self.results]
        return tree_unflatten(results, self.structure)

    def replay(self) -> None:
        """An eager step or another graph may have bound other gradients since the last time."""
        for weight, gradient in self._read:
            if (bound := weight.grad) is not gradient:
                assert bound is not None  # Which gradients are None is part of a call's form.
                gradient.copy_(bound)
        self._rates.refresh()
        self._graph.replay()
        for weight, left in self._left:
            if weight.grad is not left:
                weight.grad = left

    def _step_for_the_profiler(self, batch: BaseData, layout: Layout) -> None:
        """No hook fires in a replay. Its time goes to the first stage, and the last ends a step."""
        with scope("forward"):
            self.inputs.load(batch, layout)
            self.replay()
        for stage, ran in ("backward", self.witness.went_backward), ("optimizer", self.optimizers):
            with scope(stage) if ran else nullcontext():
                pass


def gradients_of(weights: list[Tensor]) -> list[Tensor | None]:
    return [weight.grad for weight in weights]


def set_gradients(weights: list[Tensor], gradients: list[Tensor | None]) -> None:
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, device: torch.device) -> Iterator[None]:
    """`torch.cuda.graph`, but it keeps the first error, and the GPU stays usable after one."""
    pool, collecting = torch.cuda.graph_pool_handle(), gc.isenabled()
    torch.cuda.synchronize(device)
    _clear_caches()
    gc.disable()  # A finaliser, such as an abandoned loader's, may wait for the GPU.
    try:
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            yield
        except BaseException:
            with suppress(RuntimeError):
                _end(graph, device, pool)
            raise
        _end(graph, device, pool)
    finally:
        _clear_caches()
        if collecting:
            gc.enable()


def _clear_caches() -> None:
    """A graph must make its own cast weights and cuBLAS workspace, and keep them to itself.

    Dropping a graph frees its stream's workspace, which the others would otherwise still use.
    """
    torch.clear_autocast_cache()
    torch._C._cuda_clearCublasWorkspaces()


def _end(graph: torch.cuda.CUDAGraph, device: torch.device, pool: Any) -> None:
    with warnings.catch_warnings(action="ignore"):  # That the graph is empty.
        try:
            graph.capture_end()
        except RuntimeError:
            # Some versions of torch leave the allocator and the generator capturing. A capture
            # that succeeds releases the generator.
            with suppress(RuntimeError, AttributeError):
                torch._C._cuda_endAllocateToPool(device.index, pool)
            empty = torch.cuda.CUDAGraph()
            empty.capture_begin(capture_error_mode="thread_local")
            empty.capture_end()
            raise
