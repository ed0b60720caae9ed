"""Ceilings on what `make gpu-budget` counts. They leave room for torch's own kernels to change."""

import functools
import unittest

import torch

import budget
from oracles.simulator import EVERY_STREAM, needs_simulator


@functools.cache
def record_of(part):
    return budget.PARTS[part]()


@needs_simulator
class Budget(unittest.TestCase):
    def assert_within(self, part, **ceilings):
        record = record_of(part)
        self.assertTrue(record.of("launch"), part)
        for name, most in ceilings.items():
            self.assertLessEqual(record.counts()[name], most, f"{part}'s {name}:\n{record}")

    def test_the_loader_waits_once_and_not_for_the_training_stream(self):
        self.assert_within("loader", launches=34, copies=6, waits=1)
        training = torch.cuda.current_stream().cuda_stream
        streams = {call.stream for call in record_of("loader").calls}
        self.assertFalse(streams & {training, EVERY_STREAM})

    def test_sage(self):
        self.assert_within("sage", launches=60, waits=0)

    def test_sage_makes_fewer_python_calls_than_pygs(self):
        self.assert_within("sage", python_calls=record_of("pyg_sage").python_calls - 1)

    def test_gat(self):
        self.assert_within("gat", launches=100, waits=0)

    def test_a_captured_step_is_one_graph_and_little_else(self):
        beside_the_loader = 40 - record_of("loader").counts()["launches"]
        for part in ("sage_captured", "gat_captured"):
            with self.subTest(part):
                self.assert_within(part, launches=beside_the_loader, waits=0)
                self.assertEqual([call.name for call in record_of(part).calls].count("graph"), 1)
