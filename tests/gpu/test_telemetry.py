"""Each live field against nvidia-smi, read just before and just after."""

import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
import unittest
from pathlib import Path

import torch

from oracles.simulator import needs_real_gpu
from stoker.monitor.fields import DETAILS, details_in
from stoker.monitor.live import read_once
from stoker.monitor.saved import read_readings

# How far a value may lie outside nvidia-smi's two. Any other must match.
SLACK = {
    "utilization": 15,
    "memory": 2,
    "temperature.gpu": 3,
    "temperature.memory": 3,
    "temperature.s": 6,  # slowdown and shutdown, where they are worked out from margins
    "fan": 5,
    "power.draw": 40,
    "clocks.current": 120,
    "pcie.tx": 500,
    "pcie.rx": 500,
}
POWER_CAP_AND_IDLE = 0x5  # these come and go from one moment to the next


def smi(*arguments):
    return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True).stdout


def saved(*arguments):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(smi(*arguments))
        file.flush()
        return read_readings(Path(file.name)).snapshot


@needs_real_gpu("NVML")
@unittest.skipUnless(shutil.which("nvidia-smi"), "there is no nvidia-smi")
class TelemetryTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        stop = threading.Event()

        def load():
            x = torch.randn(4096, 4096, device="cuda")
            while not stop.is_set():
                (x @ x).sum().item()

        worker = threading.Thread(target=load)
        worker.start()
        try:
            time.sleep(6)
            cls.before = saved("-q", "-x")
            cls.live = read_once(rates=True, details=True)
            cls.after = saved("-q")
        finally:
            stop.set()
            worker.join()

    def triples(self):
        return zip(self.before.gpus, self.live.gpus, self.after.gpus, strict=True)

    def compare(self, before, live, after):
        for name in before.values.keys() & after.values.keys():
            with self.subTest(index=live.index, field=name):
                self.assertIn(name, live.values)
                values = [device.values[name] for device in (before, after, live)]
                if name == "clocks_event_reasons.active":
                    values = [int(mask) & 0xFF & ~POWER_CAP_AND_IDLE for mask in values]
                slack = next((SLACK[key] for key in SLACK if name.startswith(key)), 0.01)
                self.assertGreaterEqual(values[2], min(values[:2]) - slack)
                self.assertLessEqual(values[2], max(values[:2]) + slack)

    def test_identity(self):
        self.assertEqual(self.live.driver_version, self.before.driver_version)
        for theirs, ours, _ in self.triples():
            for name in ("name", "uuid", "bus_id", "minor", "mig_enabled", "licensed"):
                self.assertEqual(getattr(ours, name), getattr(theirs, name), name)

    def test_a_working_gpu_has_no_error(self):
        self.assertEqual([gpu.error for gpu in self.live.gpus if gpu.error], [])

    def test_details(self):
        for name in set(DETAILS) - {"pcie.replays", "energy.consumed"}:
            cells = smi(f"--query-gpu={name}", "--format=csv,noheader").splitlines()
            if "not a valid field" in cells[0]:  # in this driver
                continue
            for gpu, cell in zip(self.live.gpus, cells, strict=True):
                with self.subTest(index=gpu.index, field=name):
                    self.assertEqual(gpu.details.get(name), details_in({name: cell}).get(name))

    def test_values(self):
        for gpus in self.triples():
            self.compare(*gpus)
            for devices in zip(*(gpu.mig_devices for gpu in gpus), strict=True):
                self.compare(*devices)

    def test_processes(self):
        for theirs, ours, _ in self.triples():
            listed = {process.pid for process in ours.processes or []}
            self.assertLessEqual({process.pid for process in theirs.processes or []}, listed)
            for process in ours.processes or []:
                if process.pid == os.getpid():
                    self.assertTrue(process.command)

    def test_activity(self):
        devices = [device for gpu in self.live.gpus for device in (gpu, *gpu.mig_devices)]
        known = [d.values["activity.sm"] for d in devices if "activity.sm" in d.values]
        if not known:
            self.skipTest("no GPM")
        self.assertGreater(max(known), 50)

    def test_links(self):
        topology = re.findall(r"^GPU\d+\s(.*)", smi("topo", "-m"), re.MULTILINE)
        for gpu in self.live.gpus:
            speeds = re.findall(r"Link \d+: ([\d.]+) GB/s", smi("nvlink", "-s", "-i", gpu.uuid))
            ours = [link.speed / 1000 for link in gpu.nvlinks if link.active]
            torch.testing.assert_close(ours, list(map(float, speeds)), rtol=0.1, atol=0)
            for peer in gpu.peers if topology else []:
                path = topology[gpu.index].split()[peer.index]
                self.assertEqual(peer.path, "NVLink" if path.startswith("NV") else path)
