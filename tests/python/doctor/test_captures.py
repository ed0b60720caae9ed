"""Real machines' output gets the right diagnosis."""

import json

import pytest

QUIET = """xml/a100-mig.xml xml/a10g-idle.xml xml/t4.xml xml/gtx1660ti-driver418.xml
xml/rtx4000ada-driver595.xml xml/rtx2080ti-idle-power-cap.xml xml/gt730-unsupported.xml
xml/h100x8-idle.xml xml/vgpu-licensed.xml query/h100-busy.txt csv/h100-busy.csv
query/h200-mig-busy.txt csv/h200-mig-busy.csv query/titanv-idle.txt csv/rtx2080s-windows.csv
csv/l40s-idle-reads-100.csv csv/series-repeated-header.csv"""
COLUMNS = (
    "timestamp,utilization.gpu,utilization.memory,memory.used,memory.free,"
    "temperature.gpu,power.draw"
)


@pytest.fixture
def diagnose(cli, shared):
    def diagnose(name, *options):
        status, out, err = cli("doctor", "--json", shared / "captures" / name, *options)
        assert status == 0, err
        return json.loads(out)

    return diagnose


@pytest.mark.parametrize("name", QUIET.split())
def test_a_healthy_capture_is_quiet(diagnose, name):
    assert {finding["severity"] for finding in diagnose(name)["findings"]} <= {"info"}


def test_mig_is_never_called_idle(diagnose):
    assert diagnose("xml/a100-mig.xml")["findings"] == []


@pytest.mark.parametrize(
    ("name", "id_", "severity", "evidence"),
    [
        ("xml/gtx1070-pcie-x1.xml", "pcie-degraded", "warning", "x1 of gen 3 x16"),
        ("xml/vgpu-unlicensed-simulated.xml", "vgpu-unlicensed", "critical", "GPU 0, of 4"),
        ("query/rtx4090x8-memory-held.txt", "memory-held-idle", "info", "GPUs 0, 2, 3 and 4"),
        ("query/h100x8-power-brake.txt", "clock-throttled", "critical", "86 of 1980 MHz"),
        ("traces/cpu-only.json.gz", "not-on-gpu", "critical", "0 kernels"),
        ("traces/alexnet-no-steps.json.gz", "low-utilization", "info", "66,141 of 12,920,244 µs"),
    ],
)
def test_the_first_finding(diagnose, name, id_, severity, evidence):
    first = diagnose(name)["findings"][0]
    assert (first["id"], first["severity"]) == (id_, severity)
    assert evidence in first["evidence"] and first["fix"]


def test_a_log_without_a_header(cli, shared, diagnose):
    status, _, err = cli("doctor", shared / "captures/csv/series-no-header.csv")
    assert status == 2 and "--columns" in err
    [finding] = diagnose("csv/series-no-header.csv", "--columns", COLUMNS)["findings"]
    assert (finding["id"], finding["severity"]) == ("low-utilization", "warning")
    assert "1,923 readings it is at 1.4%" in finding["evidence"]


def test_a_truncated_capture_says_so(diagnose):
    assert "incomplete" in diagnose("query/h100-truncated.txt")["notes"][0]


@pytest.mark.parametrize(
    ("workers", "step", "kernels", "loader", "ids"),
    [(0, 177_592, 0.5551, 0.3337, ["input-bound"]), (4, 141_068, 0.7028, 0.0084, [])],
)
def test_resnet_gives_kinetos_figures(diagnose, workers, step, kernels, loader, ids):
    document = diagnose(f"traces/resnet50-workers{workers}.pt.trace.json.gz")
    [timing] = document["timings"]
    assert 1e6 * timing["seconds"] / timing["steps"] == pytest.approx(step, rel=0.001)
    assert timing["shares"]["compute"] == pytest.approx(kernels, abs=0.002)
    assert timing["shares"]["loader"] == pytest.approx(loader, abs=0.002)
    assert [finding["id"] for finding in document["findings"]] == ids


def test_files_of_different_machines_are_judged_apart(cli, shared):
    files = [shared / "captures/xml" / name for name in ("gtx1070-pcie-x1.xml", "a10g-idle.xml")]
    [finding] = json.loads(cli("doctor", "--json", *files)[1])["findings"]
    assert finding["evidence"].startswith(f"{files[0]}: ")
    assert "1. pcie-degraded (warning)" in cli("doctor", *files)[1]
