"""What tables and embeddings make the host wait for."""

import unittest
from itertools import islice
from unittest import mock

import torch
import torch.distributed as dist
from torch.testing import assert_close

from oracles.batches import assert_same_batches, random_data
from oracles.optimizers import first_rows, ours
from oracles.ranks import on_ranks
from oracles.simulator import EVERY_STREAM, needs_gpu, needs_simulator, recording
from stoker import NeighborLoader, Table


def check_exchange(rank, size):
    data = random_data(0, 600, 3000, 8)
    options = {"batch_size": 32, "shuffle": True, "seed": 0, "distributed": True}
    expected = list(NeighborLoader(data, [3], **options))
    data.x = Table(data.x, "device", "distributed", cache=1000)
    loader = NeighborLoader(data, [3], device="cuda", **options)
    assert_same_batches(loader, expected)

    ids = torch.arange(600, device="cuda")
    with recording() as requesting:
        data.x.request(ids)
    assert not requesting.of("wait"), str(requesting)

    batches = iter(loader)
    next(batches)
    with recording() as steps:
        list(islice(batches, 3))
    waited_for = {call.stream for call in steps.of("wait")}
    assert waited_for.isdisjoint({torch.cuda.current_stream().cuda_stream, EVERY_STREAM})

    # Gloo stands in for NCCL, to show which group carries the GPU's tensors.
    own, carriers, all_to_all = object(), set(), dist.all_to_all_single

    def by_gloo(into, rows, expected=None, counts=None, group=None, async_op=False):
        if not rows.is_cuda:
            return all_to_all(into, rows, expected, counts, group, async_op)
        carriers.add(group)
        landing = torch.empty_like(into, device="cpu")
        all_to_all(landing, rows.cpu(), expected, counts)
        return mock.Mock(wait=lambda: into.copy_(landing))

    nccl = {"get_backend_config": lambda: "cuda:nccl", "new_group": mock.Mock(return_value=own)}
    loader.set_epoch(0)
    with mock.patch.multiple(dist, all_to_all_single=by_gloo, **nccl):
        assert_same_batches(loader, expected)
    assert carriers == {own} and nccl["new_group"].call_count == 1


@needs_simulator
class Waits(unittest.TestCase):
    def test_the_exchange_keeps_off_the_training_stream_and_its_group(self):
        on_ranks(2, check_exchange)

    def test_a_step_on_a_host_embedding_waits_only_for_its_gradient(self):
        embedding, optimizer = ours("Adam", first_rows(40, 8), "host")
        ids = torch.arange(30, device="cuda")
        with recording() as step:
            embedding(ids).square().sum().backward()
            optimizer.step()
        training = torch.cuda.current_stream().cuda_stream
        self.assertEqual([call.stream for call in step.of("wait")], [training])


@needs_gpu
class HostEmbeddings(unittest.TestCase):
    def test_an_update_waits_for_a_lookup_on_another_stream(self):
        embedding, optimizer = ours("SGD", first_rows(40, 8), "host")
        ids = torch.arange(40, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
            torch.cuda._sleep(20_000_000)
            before = embedding(ids)
        embedding(ids).sum().backward()
        optimizer.step()
        torch.cuda.synchronize()
        assert_close(before.cpu(), first_rows(40, 8))
        assert_close(embedding(ids).cpu(), first_rows(40, 8) - 0.1)
