import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from oracles import nvml

HOSTILE = '<script>"a\\b"\x1b[31m\n'
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus")


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
        return response.read().decode()


@pytest.fixture(scope="module")
def server():
    with subprocess.Popen([HOSTILE, "600"], executable=shutil.which("sleep")) as user:
        script = f"gpus=3 gpm=1 0.processes={user.pid}:512 1.mig=2:900,2:900,5:12 2.all=!15"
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
        "Hostname": socket.gethostname(),
        "hostname": socket.gethostname(),
    }


@needs_prometheus
def test_promtool_objects_only_to_dcgms_own_label(server):
    text = fetch(f"http://{server.address}/metrics")
    done = subprocess.run(
        ["promtool", "check", "metrics"], input=text.encode(), capture_output=True
    )
    complaints = (done.stdout + done.stderr).decode().splitlines()
    assert complaints and all("label names should be written in" in line for line in complaints)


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
    assert series["metric"]["command"] == r'<script>"a\b"\x1b[31m\n'
