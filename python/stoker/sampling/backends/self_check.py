"""Compares one tiny batch from the GPU with the CPU's, before a process relies on that GPU."""

import functools

import torch

from stoker.graph.topology import build_csc
from stoker.runtime.gpu import Gpu
from stoker.sampling.attributes import Slot
from stoker.sampling.backends.cpu import CpuSamples, Workers
from stoker.sampling.backends.cuda import CudaSamples
from stoker.sampling.backends.delivery import handed_over
from stoker.sampling.options import Options
from stoker.sampling.rules import Rules
from stoker.sampling.sample import Request
from stoker.table import Table

_NODES = 997
_FANOUTS = [7, -1, 2]


@functools.cache
def why_not_sample_on(gpu: Gpu) -> str:
    """Empty if the GPU sampler runs there and agrees with the CPU's."""
    if gpu.why_no_kernels:
        return gpu.why_no_kernels
    random = torch.Generator().manual_seed(0)  # The user's generator must not move.
    sources, destinations = torch.randint(_NODES, (2, 9 * _NODES), generator=random, device="cpu")
    csc = build_csc(sources, destinations, (_NODES, _NODES), threads=1)
    x, slot = torch.rand(_NODES, 12, generator=random, device="cpu"), Slot(False, 0, "x")
    rules = Rules(Options(_FANOUTS), [_NODES], [csc.num_edges], [(0, 0)], [_FANOUTS])
    request = Request([sources[:48]], key=1)

    expected = next(CpuSamples(rules, [csc], {slot: Table.over(x)}, iter([request]), Workers()))
    try:
        tables = {slot: Table(x, "device", "replicated", device=gpu)}
        samples = CudaSamples(rules, [csc.map(gpu.upload)], tables, iter([request]), gpu, [])
        found = next(handed_over(samples, gpu))
    except (RuntimeError, ValueError) as error:
        return f"a trial batch failed ({error})"
    pairs = zip(expected.tensors(), found.tensors(), strict=True)
    if expected.sizes != found.sizes or not all(torch.equal(a, b.cpu()) for a, b in pairs):
        return "a trial batch differed from the CPU's; please report this"
    return ""
