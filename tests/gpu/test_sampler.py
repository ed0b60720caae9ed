"""A placed graph's sampler on a GPU: single batches, threads, and the streams that it waits for."""

import unittest
from concurrent.futures import ThreadPoolExecutor

import torch

from oracles.batches import assert_same_batches, random_data
from oracles.simulator import EVERY_STREAM, needs_gpu, needs_simulator, recording
from oracles.streams import PLACEMENTS
from stoker import NeighborLoader
from stoker.sampling.graph import sampler_of
from stoker.sampling.options import Options, Resources


@needs_gpu
class PlacedSampler(unittest.TestCase):
    def test_threads_get_the_cpus_batches(self):
        data, keys = random_data(0, 3000, 30_000, 256), range(6)
        for name, (budgets, backend) in PLACEMENTS.items():
            with self.subTest(name), ThreadPoolExecutor(3) as threads:
                options = Options([3, 2], subgraph_type="bidirectional")
                cpu, gpu = (
                    sampler_of(data, options, Resources(device, **budgets))
                    for device in (None, "cuda")
                )
                self.assertEqual(gpu.placement.plan.backend, backend)
                found = threads.map(gpu.around, [range(9)] * len(keys), [None] * len(keys), keys)
                assert_same_batches(found, [cpu.around(range(9), key=key) for key in keys])

    def test_a_call_without_gradients_does_not_stop_later_ones(self):
        data = random_data(0)
        data.scale = torch.ones((), requires_grad=True)
        loader = NeighborLoader(data, [2], device="cuda")
        with torch.no_grad():
            loader([0])
        loader([0]).scale.backward()
        self.assertEqual(data.scale.grad, 1)

    @needs_simulator
    def test_neither_a_call_nor_reversing_edges_waits_for_the_training_stream(self):
        loader = NeighborLoader(random_data(0), [3], subgraph_type="bidirectional", device="cuda")
        loader([0])
        with recording() as record:
            loader([1, 2])
        waited = {call.stream for call in record.of("wait")}
        self.assertTrue(waited)
        self.assertFalse(waited & {torch.cuda.current_stream().cuda_stream, EVERY_STREAM})
