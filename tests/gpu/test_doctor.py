"""Faults planted on a real GPU are found, and a script without them is left alone."""

import functools
import subprocess
import sys
import unittest

import torch

import planted_on_gpu
import stoker
from oracles.simulator import needs_gpu, needs_real_gpu
from stoker.doctor.machine import examine
from stoker.doctor.rules import diagnose
from stoker.doctor.watch import watch

SCRIPT = planted_on_gpu.__file__
PYTHON = [sys.executable]
TORCHRUN = [*PYTHON, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
two_gpus = unittest.skipUnless(torch.cuda.device_count() > 1, "needs two GPUs")


def findings(fault, state, launcher=PYTHON):
    evidence, _ = watch([*launcher, SCRIPT, fault, state], None, subprocess.DEVNULL)
    return {found.id: found for found in diagnose(evidence) if found.severity != "info"}


@functools.cache
def found_in(fault):
    """Each script is watched once."""
    return findings(fault, "broken")


def shares():
    """For `make gpu-check` to show: the share that each fault is blamed for, and its true one.

    No test compares them, since no GPU has shown yet how close they come.
    """
    for fault in ("input-bound", "transfer-bound", "sync-bound"):
        if finding := found_in(fault).get(fault):
            fixed, broken = (planted_on_gpu.step_seconds(fault, state) for state in (False, True))
            yield fault, finding.share, 1 - fixed / broken


@needs_real_gpu("clock")
class DoctorTest(unittest.TestCase):
    def test_the_machine_passes(self):
        evidence = examine()
        self.assertEqual(len(evidence.machine.trials), torch.cuda.device_count())
        self.assertEqual([f for f in diagnose(evidence) if f.severity == "critical"], [])

    def test_a_healthy_script_is_quiet(self):
        self.assertLessEqual(findings("none", "fixed").keys(), {"idle-gpus"})

    def test_each_fault_is_found(self):
        slow = "input-bound", "transfer-bound", "sync-bound", "launch-bound"
        for fault in (*slow, "not-on-gpu", "memory-pressure"):
            with self.subTest(fault):
                self.assertIn(fault, found_in(fault))

    def test_a_sync_names_its_line(self):
        self.assertIn("planted_on_gpu.py(", found_in("sync-bound")["sync-bound"].evidence)

    def test_another_process(self):
        size = torch.cuda.get_device_properties(0).total_memory // 8
        held = torch.empty(size, dtype=torch.uint8, device="cuda")
        self.assertIn("gpu-shared", findings("none", "fixed"))
        del held
        torch.cuda.empty_cache()

    @two_gpus
    def test_data_parallel(self):
        self.assertIn("DataParallel`", found_in("idle-gpus")["idle-gpus"].evidence)

    @two_gpus
    def test_accumulation_without_no_sync(self):
        fault = "communication-bound"
        self.assertIn("all-reduced 8 times", findings(fault, "broken", TORCHRUN)[fault].evidence)
        self.assertNotIn("all-reduced", repr(findings(fault, "fixed", TORCHRUN)))

    def test_a_copy_on_another_stream_costs_nothing(self):
        model = torch.nn.Linear(4096, 4096).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        x, side = torch.ones(8192, 4096, device="cuda"), torch.cuda.Stream()
        pinned = torch.ones(16 << 20).pin_memory()
        with stoker.profile() as run:
            for _ in range(20):
                with torch.cuda.stream(side):
                    pinned.to("cuda", non_blocking=True)
                model(x).sum().backward()
                optimizer.step()
        stages = run.summary()["stages"]
        self.assertLess(stages["copy"] + stages["other"], 0.15 * sum(stages.values()))


@needs_gpu
class Profiling(unittest.TestCase):
    def test_a_graph_can_be_captured_while_the_run_is_read(self):
        model, x = torch.nn.Linear(8, 8).cuda(), torch.ones(8, device="cuda")
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        graph = torch.cuda.CUDAGraph()
        with stoker.profile() as run:
            model(x).sum().backward()
            optimizer.step()
            with torch.no_grad(), torch.cuda.graph(graph):
                y = model(x)
                run.summary()
        graph.replay()
        torch.testing.assert_close(y, model(x))

    def test_profiling_never_waits_for_the_gpu(self):
        model = torch.nn.Linear(8, 8).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        x = torch.ones(8, device="cuda")
        model(x).sum().backward()
        optimizer.step()
        with stoker.profile() as run:
            torch.cuda._sleep(4_000_000_000)  # cycles, so seconds
            for _ in range(10):
                model(x).sum().backward()
                optimizer.step()
            self.assertFalse(torch.cuda.current_stream().query())
        self.assertIn("on the GPU", str(run))
