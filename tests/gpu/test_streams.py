"""Batches pass safely between the loader's stream and the user's, however late either runs.

On the simulated GPU, each check is also shown to fail without the call that it guards.
"""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

import torch
from torch.testing import assert_close

from oracles.batches import random_data
from oracles.simulator import needs_gpu, needs_simulator
from oracles.streams import PLACEMENTS, OnAUsersStream, keep_busy, without_waits_on
from stoker import NeighborLoader, Table
from stoker.runtime.gpu import gpu_of

OPTIONS = {"batch_size": 256, "shuffle": True, "seed": 1}


def read_late(batch):
    """The batch is dropped long before the GPU reads it."""
    keep_busy()
    return batch.x.amax(1).sum()


def read_at_once(batch):
    """Holds up the batches that follow, too."""
    with gpu_of("cuda").aside():
        keep_busy()
    return batch.x.amax(1).sum().cpu()


def without_record_stream():
    return mock.patch.object(torch.Tensor, "record_stream", lambda tensor, stream: None)


def start_pass(placement):
    """Its batches, and what a read of each should give."""
    torch.cuda.empty_cache()  # Or memory that is read too soon might hold an earlier right answer.
    data, (budgets, backend) = random_data(0, 3000, 30_000, 256), PLACEMENTS[placement]
    del data.edge_attr
    seeds = torch.arange(1536)
    expected = [batch.x.amax(1).sum() for batch in NeighborLoader(data, [5, 3], seeds, **OPTIONS)]
    loader = NeighborLoader(data, [5, 3], seeds, device="cuda", **OPTIONS, **budgets)
    if loader.backend != backend:
        raise RuntimeError(f"the plan is not '{placement}': {loader.plan}")
    return iter(loader), torch.stack(expected)


def check_batches(batches, expected, read):
    assert_close(torch.stack([read(batch) for batch in batches]).cpu(), expected)


def check_that_a_pass_sees_queued_writes():
    data = random_data(0).cuda()
    loader = NeighborLoader(data, [2], device="cuda", **OPTIONS | {"batch_size": 64})
    next(iter(loader))
    torch.cuda.synchronize()
    keep_busy()
    data.x.fill_(3)
    x = next(iter(loader)).x.cpu()
    assert_close(x, torch.full_like(x, 3))


def check_that_lent_memory_is_kept():
    torch.cuda.empty_cache()
    gpu, lent = gpu_of("cuda"), torch.ones(1 << 20, device="cuda")
    gpu.lend([lent])
    with gpu.aside():
        keep_busy()
        total = lent.sum()
    del lent
    torch.zeros(1 << 20, device="cuda")
    torch.cuda.synchronize()
    assert_close(total.item(), float(1 << 20))


@needs_gpu
class Streams(OnAUsersStream):
    def test_batches_survive_a_slow_consumer(self):
        for placement in PLACEMENTS:
            with self.subTest(placement):
                check_batches(*start_pass(placement), read_late)

    def test_a_consumer_waits_for_a_slow_loader(self):
        for placement in PLACEMENTS:
            with self.subTest(placement):
                check_batches(*start_pass(placement), read_at_once)

    def test_a_pass_sees_writes_that_are_still_queued(self):
        check_that_a_pass_sees_queued_writes()

    def test_lent_memory_is_not_reused_before_it_is_read(self):
        check_that_lent_memory_is_kept()

    def test_a_scatter_on_another_stream_is_seen(self):
        for location in ("device", "host"):
            table = Table(torch.zeros(100, 1, dtype=torch.int64), location, cache=80)
            table.fill_cache(torch.arange(100))
            with torch.cuda.stream(torch.cuda.Stream()):
                ids, rows = torch.tensor([0, 99]).cuda(), torch.ones(2, 1, dtype=torch.int64).cuda()
                keep_busy()
                table.scatter(ids, rows)
            for ids in (torch.tensor([0, 1, 99]), torch.tensor([0, 1, 99]).cuda()):
                self.assertEqual(table.gather(ids).tolist(), [[1], [0], [1]])


@needs_simulator
class BrokenStreams(OnAUsersStream):
    def wrong_values(self):
        return self.assertRaisesRegex(AssertionError, "are not close")

    def test_without_the_hand_overs_wait_a_batch_is_read_too_soon(self):
        for placement in PLACEMENTS:
            started = start_pass(placement)
            with self.subTest(placement), without_waits_on(self.stream), self.wrong_values():
                check_batches(*started, read_at_once)

    def test_without_record_stream_a_batch_is_overwritten(self):
        for placement in PLACEMENTS:
            started = start_pass(placement)
            with self.subTest(placement), without_record_stream(), self.wrong_values():
                check_batches(*started, read_late)

    def test_without_the_loaders_wait_a_pass_misses_writes(self):
        with gpu_of("cuda").aside():
            side = torch.cuda.current_stream()
        with without_waits_on(side), self.wrong_values():
            check_that_a_pass_sees_queued_writes()

    def test_without_record_stream_lent_memory_is_overwritten(self):
        with without_record_stream(), self.wrong_values():
            check_that_lent_memory_is_kept()


@needs_gpu
class TorchsSanitizer(unittest.TestCase):
    def test_training_has_no_race_until_the_hand_overs_wait_is_removed(self):
        command = [sys.executable, Path(__file__).with_name("sanitized_training.py")]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        races = json.loads(subprocess.check_output(command, env=variables))
        self.assertEqual(races["as it is"], dict.fromkeys(PLACEMENTS, ""))
        for placement in PLACEMENTS:
            self.assertIn("possible data race", races["without the wait"][placement], placement)
