"""The simulated GPU keeps the rules of CUDA that the other tests lean on."""

import ctypes
import os
import unittest
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.testing import assert_close

from oracles.simulator import EVERY_STREAM, needs_simulator, recording


def zeros():
    made = torch.zeros(4, device="cuda")
    torch.cuda.synchronize()
    return made


@needs_simulator
class Order(unittest.TestCase):
    def test_work_is_late_until_something_waits_for_it(self):
        x, side = zeros(), torch.cuda.Stream()
        with torch.cuda.stream(side):
            x += 1
            done = side.record_event()
            x += 1
        self.assertFalse(done.query())
        self.assertEqual(x.tolist(), [0] * 4)
        done.wait()
        self.assertEqual(x.tolist(), [1] * 4)
        self.assertTrue(done.query())
        side.synchronize()
        self.assertEqual(x.tolist(), [2] * 4)

    def test_a_copy_reads_pinned_memory_late_and_pageable_memory_at_once(self):
        for pinned, expected in ((True, 1), (False, 0)):
            source = torch.zeros(1, pin_memory=pinned)
            copy = source.to("cuda", non_blocking=True)
            source += 1
            self.assertEqual(copy.item(), expected)

    def test_an_event_that_is_only_asked_about_completes(self):
        done = torch.cuda.current_stream().record_event()
        self.assertTrue(any(done.query() for _ in range(100)))

    def test_a_child_forked_after_initialisation_is_refused(self):
        zeros()
        initialise = ctypes.CDLL("libcuda.so.1").cuInit
        if (child := os.fork()) == 0:
            os._exit(initialise(0))
        not_initialised = 3
        self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), not_initialised)


@needs_simulator
class Counts(unittest.TestCase):
    def test_each_call_is_counted_on_its_stream(self):
        x, side = zeros(), torch.cuda.Stream()
        with recording() as record:
            x.view(2, 2).relu()
            with torch.cuda.stream(side):
                x.cpu()
            torch.cuda.synchronize()
        handle = side.cuda_stream
        expected = [("launch", 0), ("copy", handle), ("wait", handle), ("wait", EVERY_STREAM)]
        self.assertEqual([(call.kind, call.stream) for call in record.calls], expected)
        self.assertEqual(record.allocations, 1)

    def test_python_calls_are_those_of_the_block(self):
        def nothing():
            pass

        with recording() as record:
            nothing()
            nothing()
        self.assertEqual(record.python_calls, 2)


@needs_simulator
class Graphs(unittest.TestCase):
    def test_a_replay_keeps_addresses_and_scalars_and_draws_anew(self):
        x, graph, scale = zeros(), torch.cuda.CUDAGraph(), torch.tensor(2.0)
        with torch.cuda.graph(graph):
            y, noise = x * scale, torch.rand(4, device="cuda")
        scale += 1
        x += 1
        with recording() as record:
            graph.replay()
        self.assertEqual([call.name for call in record.calls].count("graph"), 1)
        assert_close(y.cpu(), torch.full((4,), 2.0))
        first = noise.tolist()
        graph.replay()
        self.assertNotEqual(noise.tolist(), first)

    def test_traces_differ_by_shapes_and_scalars_alone(self):
        def trace(x, scale):
            with recording() as record, torch.cuda.graph(torch.cuda.CUDAGraph()):
                x.mul_(scale)
            return record.captured

        x, y = zeros(), zeros()
        self.assertEqual(trace(x, 2), trace(y, 2))
        self.assertNotEqual(trace(x, 2), trace(x, 3))
        self.assertNotEqual(trace(x, 2), trace(x[1:], 2))

    # These go through the runtime, since a failed capture leaves torch's own state spoilt.

    def status_of_capture(self, mode, during):
        runtime, graph = ctypes.CDLL(None), ctypes.c_void_p()
        stream = ctypes.c_void_p(torch.cuda.Stream().cuda_stream)
        self.assertEqual(runtime.cudaStreamBeginCapture(stream, mode), 0)
        during(runtime, stream)
        status = runtime.cudaStreamEndCapture(stream, ctypes.byref(graph))
        runtime.cudaGraphDestroy(graph)
        runtime.cudaGetLastError()
        return status

    def test_a_wait_spoils_a_capture_unless_its_mode_allows_it(self):
        def on_its_stream(runtime, stream):
            runtime.cudaStreamSynchronize(stream)

        def on_another_thread(runtime, stream):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(runtime.cudaStreamSynchronize, None).result()

        everywhere, thread_local, invalidated = 0, 1, 901
        self.assertEqual(self.status_of_capture(thread_local, on_its_stream), invalidated)
        self.assertEqual(self.status_of_capture(everywhere, on_another_thread), invalidated)
        self.assertEqual(self.status_of_capture(thread_local, on_another_thread), 0)
