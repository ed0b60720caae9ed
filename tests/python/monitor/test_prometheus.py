import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from oracles import nvml
from stoker.monitor.prometheus import GpuCollector
from stoker.monitor.readings import Gpu, Snapshot

pytestmark = pytest.mark.alone

HOSTILE = '<script>"a\\b"\x1b[31m'
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus")


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
        return response.read().decode()


@pytest.fixture(scope="module")
def server():
    with subprocess.Popen(
        [f"{HOSTILE} --token=a/secret", "600"], executable=shutil.which("sleep")
    ) as user:
        script = f"gpus=3 gpm=1 0.processes={user.pid}:512 1.mig=2:900,2:900,5:12 2.all=!15"
        script += " 0.links=2 0.virtualization=2"
        command = [*nvml.STOKER, "serve", "--port", "0", "--interval", "0.15"]
        with subprocess.Popen(command, env=nvml.environment(script), stderr=subprocess.PIPE) as run:
            try:
                run.address = re.search(r"http://(.*)/", run.stderr.readline().decode())[1]
                while "TENSOR" not in fetch(f"http://{run.address}/metrics"):
                    time.sleep(0.05)
                yield run
            finally:
                run.terminate()
                user.kill()
    assert run.returncode == 0


def test_it_listens_on_loopback_only(server):
    listening = [c for c in psutil.Process(server.pid).net_connections() if c.status == "LISTEN"]
    assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"]
    taken = nvml.stoker("serve", "--port", listening[0].laddr.port)
    assert taken.returncode == 2 and "change --host or --port" in taken.stderr


def test_names_labels_and_units_are_dcgm_exporters(server):
    text = fetch(f"http://{server.address}/metrics")
    samples = {family.name: family.samples for family in text_string_to_metric_families(text)}

    def values(name):
        return {(s.labels["gpu"], s.labels.get("GPU_I_ID")): s.value for s in samples[name]}

    assert values("DCGM_FI_DEV_GPU_UTIL") == {("0", None): 97}
    assert values("DCGM_FI_DEV_POWER_USAGE") == {("0", None): 310.25, ("1", None): 310.25}
    assert values("DCGM_FI_DEV_FB_USED") == {("0", None): 20000, ("1", "2"): 900, ("1", "5"): 12}
    assert values("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE")["0", None] == 0.5
    assert values("stoker_gpu_up")["2", None] == 0
    assert "DCGM_FI_DEV_FAN_SPEED" not in samples
    assert samples["DCGM_FI_DEV_GPU_TEMP"][0].labels == {
        "gpu": "0",
        "UUID": "GPU-0",
        "pci_bus_id": "00000000:0A:00.0",
        "device": "nvidia1",
        "modelName": "NVIDIA A100-SXM4-80GB",
        "DCGM_FI_DRIVER_VERSION": "580.65.06",
        "Hostname": socket.gethostname(),
        "hostname": socket.gethostname(),
    }


def test_dcgm_exporters_default_metrics_are_there(server):
    """All of its default-counters.csv but XID_ERRORS, which is an event and not a reading."""
    device = """SM_CLOCK MEM_CLOCK MEMORY_TEMP GPU_TEMP POWER_USAGE TOTAL_ENERGY_CONSUMPTION
        PCIE_REPLAY_COUNTER GPU_UTIL MEM_COPY_UTIL ENC_UTIL DEC_UTIL FB_FREE FB_USED FB_RESERVED
        NVLINK_BANDWIDTH_TOTAL VGPU_LICENSE_STATUS UNCORRECTABLE_REMAPPED_ROWS
        CORRECTABLE_REMAPPED_ROWS ROW_REMAP_FAILURE"""
    profiling = "GR_ENGINE_ACTIVE PIPE_TENSOR_ACTIVE DRAM_ACTIVE PCIE_TX_BYTES PCIE_RX_BYTES"
    families = text_string_to_metric_families(fetch(f"http://{server.address}/metrics"))
    first = {family.name.removeprefix("DCGM_FI_"): family.samples[0].value for family in families}
    assert {f"DEV_{name}" for name in device.split()} <= first.keys()
    assert {f"PROF_{name}" for name in profiling.split()} <= first.keys()
    assert first["PROF_GR_ENGINE_ACTIVE"] == 0.1
    assert first["DEV_TOTAL_ENERGY_CONSUMPTION"] == 123_456_789_012
    assert (first["DEV_UNCORRECTABLE_REMAPPED_ROWS"], first["DEV_ROW_REMAP_FAILURE"]) == (1, 0)
    both_ways = first["PROF_NVLINK_TX_BYTES"] + first["PROF_NVLINK_RX_BYTES"]
    assert first["DEV_NVLINK_BANDWIDTH_TOTAL"] == pytest.approx(both_ways / 1e6)


def test_engine_activity_before_hopper_is_utilisation():
    snapshot = Snapshot([Gpu(0, values={"utilization.gpu": 97})])
    metrics = GpuCollector(SimpleNamespace(latest=lambda: snapshot), None).collect()
    assert {m.name: m.samples[0].value for m in metrics}["DCGM_FI_PROF_GR_ENGINE_ACTIVE"] == 0.97


def test_labels_hold_no_arguments(server):
    text = fetch(f"http://{server.address}/metrics")
    assert "<script>" in text and "secret" not in text


@needs_prometheus
def test_promtool_objects_only_to_dcgms_own_names(server):
    text = fetch(f"http://{server.address}/metrics")
    done = subprocess.run(
        ["promtool", "check", "metrics"], input=text.encode(), capture_output=True
    )
    complaints = (done.stdout + done.stderr).decode().splitlines()
    theirs = re.compile(
        r"label names should be written in|^DCGM_\w+ metric name should not include"
    )
    assert complaints and [line for line in complaints if not theirs.search(line)] == []


@needs_prometheus
def test_prometheus_scrapes_it(server, tmp_path):
    job = {"job_name": "gpus", "static_configs": [{"targets": [server.address]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command = ["prometheus", *flags, "--web.listen-address=127.0.0.1:0"]
    found, deadline = [], time.monotonic() + 60
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        try:
            while not found and time.monotonic() < deadline:
                time.sleep(0.2)
                ports = [c.laddr.port for c in prometheus.net_connections() if c.status == "LISTEN"]
                with suppress(OSError, IndexError):  # until it is ready
                    url = f"http://127.0.0.1:{ports[0]}/api/v1/query"
                    answer = fetch(f"{url}?query=stoker_gpu_process_memory_bytes")
                    found = json.loads(answer)["data"]["result"]
        finally:
            prometheus.kill()
    [series] = found
    assert series["value"][1] == str(512 << 20)
    assert series["metric"]["command"] == r'<script>"a\b"\x1b[31m'
