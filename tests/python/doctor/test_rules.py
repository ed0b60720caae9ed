"""For each rule, evidence that fires it and a near miss. Those for traces are in test_traces.py."""

from dataclasses import replace

import pytest

from stoker.doctor.evidence import Evidence, Job, Machine, Trial
from stoker.doctor.rules import diagnose
from stoker.monitor.history import Readings
from stoker.monitor.readings import Gpu, Host, MigDevice, NvLink, Process, Snapshot
from stoker.profiler.summary import Evaluation, Loader, Memory, Profile, Timing

GIB = 2**30
HEALTHY = {
    "utilization.gpu": 95,
    "memory.used": 30_000,
    "memory.total": 81_920,
    "power.draw": 350,
    "enforced.power.limit": 400,
    "clocks.current.sm": 1400,
    "clocks.max.sm": 1410,
    "clocks_event_reasons.active": 0x4,
    "pcie.link.gen.current": 4,
    "pcie.link.gen.max": 4,
    "pcie.link.width.current": 16,
    "pcie.link.width.max": 16,
}
IDLE = {"utilization.gpu": 0, "memory.used": 0}
STARVED = {"utilization.gpu": 2, "memory.used": 80_000, "power.draw": 60}
MACHINE = Machine(
    "2.8.0", "12.8", True, None, 8, 8 * GIB, trials=[Trial("cuda:0", "A", None, 19, 1)]
)
INSTANCES = [MigDevice(0, 1), MigDevice(1, 2, uuid="MIG-2")]


def gpu(values=None, index=0, **facts):
    return Gpu(
        index, facts.pop("name", "A100"), f"GPU-{index}", values=HEALTHY | (values or {}), **facts
    )


def linked(*active, speed=25_000):
    return [
        gpu(
            index=i,
            nvlinks=[NvLink(n, n < up, speed if i == n == 0 else 25_000) for n in range(12)],
        )
        for i, up in enumerate(active)
    ]


def seen(*gpus, host=None, count=20, state="ready", cuda="12.4", **more):
    host = Host({"cpu.cores": 64} | (host or {}))
    snapshot = Snapshot(list(gpus), None, None, state, "550.54", cuda, host)
    return Evidence(
        Readings.from_snapshots([replace(snapshot, time=t) for t in range(count)]), **more
    )


def profile(rank=0, stages=None, **facts):
    timing = Timing(rank, 10, {"forward": 1.0} | (stages or {}), on_gpu=True)
    usual = {"torch_version": "2.8.0", "torch_cuda": "12.8", "model_device": "cuda:0"}
    return Profile(timing, 10, **usual | {"gpu_uuid": f"GPU-{rank}"} | facts)


def ran(*gpus, host=None, cuda="12.4", **facts):
    return seen(*gpus or [gpu()], host=host, cuda=cuda, profiles=[profile(**facts)], job=Job([10]))


def checked(host=None, **facts):
    return seen(gpu(), host=host, machine=replace(MACHINE, **facts))


def ranks(*stages, **facts):
    return Evidence(profiles=[profile(rank, one, **facts) for rank, one in enumerate(stages)])


def waiting(share, host=None, **loader):
    stages = {"loader": share / (1 - share)}
    return ran(stages=stages, host=host, loader=Loader(**{"waited": 1} | loader))


def validating(**stages):
    return Evaluation(10, Timing(0, 10, stages), Loader(waited=1))


def memory(allocated, reserved, retries=0, **facts):
    usage = Memory(80 * GIB, allocated * GIB, reserved * GIB, retries, {"forward": allocated * GIB})
    return ran(memory=usage, **facts)


def changing(name, *values):
    snapshots = [Snapshot([gpu({name: value})], time) for time, value in enumerate(values)]
    return Evidence(Readings.from_snapshots(snapshots))


def shared_with(other, **job):
    return seen(
        gpu(processes=[Process(10, arguments=["ours"]), other]), job=Job([10], gpus=[0], **job)
    )


def in_instances(*used):
    processes = [Process(10 + id_, gpu_instance=id_) for id_ in used]
    parent = Gpu(0, mig_enabled=True, mig_devices=INSTANCES, processes=processes)
    return seen(parent, job=Job([11, 12], gpus=[0]))


ON_CPU = {"model_device": "cpu", "gpu_uuid": None}
DENIED = Gpu(1, error="access denied")
NO_TRIAL = {"trials": [], "error": "No CUDA GPUs are available"}
WIDTH, REASONS = "pcie.link.width.current", "clocks_event_reasons.active"
WAIT = "communication"

# The finding, words that it must hold, evidence that gives it alone, and a near miss.
CASES = [
    ("no-gpu", "no NVIDIA driver", seen(state="absent"), seen(gpu(IDLE))),
    ("no-gpu", "GPU 1: lost", seen(gpu(), Gpu(1, error="lost")), seen(gpu(), Gpu(1))),
    ("no-gpu", "GPU 1: access denied", seen(DENIED), seen(gpu(), DENIED)),
    (
        "no-gpu",
        "get_arch_list",
        checked(trials=[Trial("cuda:0", error="no kernel image")]),
        checked(),
    ),
    ("driver-mismatch", "sudo reboot", seen(state="mismatch"), checked()),
    ("driver-mismatch", "CUDA 13.0, but", checked(torch_cuda="13.0", **NO_TRIAL), ran(cuda="12.0")),
    ("vgpu-unlicensed", "nvidia-gridd", seen(gpu(licensed=False)), seen(gpu(licensed=True))),
    ("not-on-gpu", 'model.to("cuda")', ran(gpu(IDLE), **ON_CPU), ran()),
    ("not-on-gpu", "without CUDA", ran(gpu(IDLE), torch_cuda=None, **ON_CPU), ran()),
    ("not-on-gpu", "is '-1'", ran(visible_devices="-1", **ON_CPU), ran(visible_devices="0")),
    (
        "not-on-gpu",
        "is '7'",
        checked(visible_devices="7", **NO_TRIAL),
        checked(visible_devices="0"),
    ),
    ("not-on-gpu", "nvcc", checked(trials=[Trial("cuda:0", why_no_kernels="none")]), checked()),
    ("not-on-gpu", "no process", seen(gpu(IDLE), job=Job()), seen(gpu(IDLE), job=Job(), count=5)),
    ("input-bound", "num_workers=4, persistent_workers=True, pin_m", waiting(0.16), waiting(0.14)),
    (
        "input-bound",
        'Loader(..., device="cuda")',
        waiting(0.9, kind="pyg"),
        waiting(0.1, kind="pyg"),
    ),
    (
        "input-bound",
        "num_workers=11, persistent_workers=True, prefetch_factor=4",
        waiting(0.5, workers=4),
        waiting(0.1, workers=4),
    ),
    ("input-bound", "only once", waiting(0.5, workers=4, part_seconds={"start": 1}), ran()),
    (
        "input-bound",
        "all the CPU",
        waiting(0.5, {"cpu.utilization": 99, "cpu.cores": 4}, workers=4),
        ran(),
    ),
    (
        "input-bound",
        "gpu_memory=",
        waiting(0.5, name="NeighborLoader", kind="stoker", part_seconds={"gather": 1}),
        ran(),
    ),
    (
        "input-bound",
        "`stoker.DataLoader`",
        waiting(0.5, kind="graphs", part_seconds={"collate": 2, "dataset": 1}),
        waiting(0.1, kind="graphs"),
    ),
    (
        "input-bound",
        "pre_transform",
        waiting(0.5, kind="stoker", unpacked="it is", part_seconds={"dataset": 1}),
        ran(),
    ),
    (
        "input-bound",
        "take 50% of the time, and wait for their loader for 32.0 ms of each 100.0 ms batch",
        ran(evaluation=validating(loader=0.32, forward=0.68)),
        ran(evaluation=validating(loader=0.17)),
    ),
    ("memory-pressure", "expandable_segments", memory(30, 79, retries=3), memory(30, 60)),
    ("memory-pressure", "forward 75.0 GiB", memory(75, 79, retries=1), memory(75, 79)),
    (
        "memory-pressure",
        "whole graph, with 9,000 edges",
        memory(75, 79, whole_graph_edges=9000, error="OutOfMemoryError: CUDA out of memory."),
        memory(5, 6, whole_graph_edges=9000),
    ),
    (
        "cpu-quota",
        "64 torch threads on a CPU quota of 4 cores",
        ran(host={"cpu.quota": 4}, threads=64, starved=0.3),
        ran(host={"cpu.quota": 4}, threads=64, starved=0.1),
    ),
    ("cpu-quota", "NUM_THREADS=2", ran(threads=3, cores=[0, 1], starved=0.3), ran(starved=0.3)),
    (
        "cpu-quota",
        "30% of its periods",
        seen(gpu(), host={"cpu.quota": 4, "cpu.throttled": 30}),
        seen(gpu(), host={"cpu.quota": 4, "cpu.throttled": 10}),
    ),
    ("cpu-quota", "8 torch threads", checked({"cpu.quota": 2}), checked({"cpu.quota": 8})),
    (
        "host-swapping",
        "40 MB/s",
        ran(host={"swap.in": 40}),
        ran(host={"swap.out": 40, "swap.used": 900}),
    ),
    (
        "shm-small",
        "64 MiB",
        checked(shared_memory_bytes=64 << 20),
        checked(shared_memory_bytes=GIB),
    ),
    ("transfer-bound", "non_blocking", ran(stages={"copy": 0.2}), ran(stages={"copy": 0.15})),
    (
        "idle-gpus",
        "--nproc-per-node 2",
        ran(gpu(), gpu(IDLE, 1)),
        ran(gpu(), gpu(IDLE, 1), visible_devices="0"),
    ),
    ("idle-gpus", "GPU 1, of 2", seen(gpu(), gpu(IDLE, 1)), seen(gpu(), gpu(IDLE, 1), count=1)),
    ("idle-gpus", "DataParallel", ran(data_parallel=True), ran(gpu(), gpu(index=1))),
    ("mig-idle", "CUDA_VISIBLE_DEVICES=MIG-2", in_instances(1), in_instances(1, 2)),
    (
        "gpu-shared",
        "with miner 77",
        shared_with(Process(77, gpu_memory=9000, arguments=["/bin/miner"])),
        shared_with(Process(77, compute=False, gpu_memory=9000, arguments=["Xorg"])),
    ),
    (
        "gpu-shared",
        "with PID 77",
        shared_with(Process(77, gpu_memory=9000), earlier_pids=[77]),
        shared_with(Process(77, gpu_memory=9000)),
    ),
    (
        "communication-bound",
        "all-reduced 4 times",
        ranks({WAIT: 0.3}, {WAIT: 0.3}, reductions_per_update=4),
        ranks({WAIT: 0.2}, {WAIT: 0.2}, reductions_per_update=4),
    ),
    (
        "straggler",
        'rank 1, which spends 50.0 ms in "waiting for the loader"',
        ranks({WAIT: 0.5}, {"loader": 0.5}),
        ranks({WAIT: 0.15}, {"loader": 0.15}),
    ),
    (
        "straggler",
        'rank 0, which spends 50.0 ms in "validation"',
        Evidence(profiles=[profile(evaluation=validating(forward=0.5)), profile(1, {WAIT: 0.5})]),
        ranks({}, {}, evaluation=validating(forward=0.5)),
    ),
    ("clock-throttled", "cooling", seen(gpu({REASONS: 0x20})), seen(gpu(IDLE | {REASONS: 0x25}))),
    (
        "clock-throttled",
        "power supplies",
        changing(REASONS, 0x80, 0),
        changing(REASONS, 0x80, *[0] * 20),
    ),
    (
        "clock-throttled",
        "0.40 TFLOP/s",
        checked(trials=[Trial("cuda:0", "A", None, 0.4, 1)]),
        checked(),
    ),
    ("pcie-degraded", "x4 of", seen(gpu({WIDTH: 4})), seen(gpu({WIDTH: 8}))),
    ("pcie-degraded", "x1 of", seen(gpu({WIDTH: 1})), seen(gpu({WIDTH: 1, "memory.used": 0}))),
    ("pcie-degraded", "x1 of", changing(WIDTH, 1, 1), seen(gpu({WIDTH: 1}, name="NVIDIA GB10"))),
    ("nvlink-degraded", "GPU 1 has 10 active", seen(*linked(12, 10)), seen(*linked(0, 0))),
    ("nvlink-degraded", "has 0 active", seen(*linked(12, 12, 12, 0)), seen(*linked(12, 12, 0, 0))),
    ("nvlink-degraded", "at 12.5 GB/s", seen(*linked(12, 12, speed=12_500)), seen(*linked(12, 12))),
    ("nvlink-degraded", "4 new", changing("nvlink.errors", 5, 9), changing("nvlink.errors", 5, 5)),
    ("memory-held-idle", "60 W of its 400 W", seen(gpu(STARVED)), seen(gpu(STARVED), count=1)),
    ("memory-held-idle", "80000 of", seen(gpu(STARVED)), seen(gpu({"memory.used": 80_000}))),
    (
        "low-utilization",
        "350 W of its 400 W",
        seen(gpu({"utilization.gpu": 35})),
        seen(gpu({"utilization.gpu": 45})),
    ),
    (
        "low-utilization",
        "stoker doctor -- python",
        seen(gpu({"utilization.gpu": 3}, processes=[Process(1)])),
        seen(gpu({"utilization.gpu": 3}, processes=[Process(1, compute=False)])),
    ),
]


def alarms(evidence):
    return [finding for finding in diagnose(evidence) if finding.severity != "info"]


@pytest.mark.parametrize(("id_", "words", "fault", "near_miss"), CASES, ids=[c[0] for c in CASES])
def test_a_rule_fires_and_its_near_miss_is_quiet(id_, words, fault, near_miss):
    [finding] = alarms(fault)
    assert finding.id == id_ and words in f"{finding.evidence} {finding.fix}"
    assert alarms(near_miss) == []
    assert diagnose(Evidence.from_dict(fault.to_dict())) == diagnose(fault)


@pytest.mark.parametrize("why", ["", "the data set has a transform"])
def test_stokers_loader_of_graphs_is_not_advised_to_those_who_use_it(why):
    [finding] = alarms(waiting(0.5, kind="stoker", unpacked=why, part_seconds={"collate": 1}))
    assert "stoker.DataLoader" not in finding.fix and "num_neighbors" not in finding.fix


def test_the_full_idle_gpu_on_a_rented_server():
    """Causes come by cost, and push out the symptoms that they explain."""
    evidence = ran(
        gpu(STARVED),
        *(gpu(IDLE, index) for index in (1, 2, 3)),
        host={"cpu.quota": 4, "cpu.throttled": 90},
        stages={"loader": 30},
        loader=Loader("NeighborLoader", "pyg", part_seconds={"sample": 3, "gather": 1}),
        memory=Memory(80 * GIB, 9 * GIB, 78 * GIB),
        threads=64,
        starved=0.7,
    )
    findings = diagnose(evidence)
    assert [f.id for f in findings] == ["input-bound", "cpu-quota", "idle-gpus", "memory-pressure"]
    assert "75% of its time sampling" in findings[0].evidence
    assert "feed that one first" in findings[2].fix
