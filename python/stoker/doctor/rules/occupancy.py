"""Are GPUs left unused, or used twice?"""

from collections import defaultdict

from stoker.doctor.evidence import Evidence
from stoker.doctor.finding import Finding
from stoker.doctor.rules.symptoms import IDLE_PERCENT, in_use, severity_of
from stoker.monitor.readings import Gpu, Process
from stoker.monitor.text import figure, gpu_list

_FED_PERCENT = 70
_CROWDING_SHARE = 0.1  # of the GPU's memory

_USE_DDP = "use DistributedDataParallel under `torchrun --nproc-per-node {} train.py`"


def idle_gpus(evidence: Evidence) -> Finding | None:
    if any(profile.data_parallel for profile in evidence.profiles):
        return Finding(
            "idle-gpus",
            "warning",
            "The model is in `DataParallel`, where 1 process and its GIL drive every GPU, and "
            "GPU 0 copies the model out in each step.",
            f"Instead, {_USE_DDP.format('gpu')}.",
        )
    chosen = [(profile.visible_devices or "") for profile in evidence.profiles]
    if evidence.machine or any(devices and "," not in devices for devices in chosen):
        return None
    used = {
        gpu.index: rows for gpu, series in evidence.used_gpus() if len(rows := in_use(gpu, series))
    }
    idle = [
        gpu.label
        for gpu in evidence.gpus
        if gpu.index not in used
        and not gpu.error
        and (mean := (series := evidence.history(gpu)).mean("utilization.gpu")) is not None
        and mean < IDLE_PERCENT
        and not len(in_use(gpu, series))
    ]
    granted = min((devices.count(",") + 1 for devices in chosen if devices), default=None)
    if not used or not idle or (granted and len(used) >= granted):
        return None
    rows = min(used.values(), key=lambda one: one.mean("utilization.gpu") or 0)
    load = rows.mean("utilization.gpu") or 0
    busy = [gpu.label for gpu in evidence.gpus if gpu.index in used]
    ddp = _USE_DDP.format(granted or len(used) + len(idle))
    starved = f"More GPUs do not cure a starved one, so feed that one first. Then {ddp}."
    return Finding(
        "idle-gpus",
        severity_of(rows),
        f"Nothing runs on {gpu_list(idle)}, of {len(evidence.gpus)}; the work is on "
        f"{gpu_list(busy)}, at {load:.0f}% utilisation{' or more' * (len(used) > 1)}.",
        starved if load < _FED_PERCENT else f"To train on all of them, {ddp}.",
    )


def mig_idle(evidence: Evidence) -> Finding | None:
    """By processes, since a GPU in MIG mode reports no utilisation."""
    for gpu in evidence.gpus:
        taken = {process.gpu_instance for process in gpu.processes or []} & gpu.instances.keys()
        free = {id_: device for id_, device in gpu.instances.items() if id_ not in taken}
        if taken and free:
            memory = sum(device.values.get("memory.total", 0) for device in free.values())
            uuid = next(iter(free.values())).uuid or "MIG-UUID"
            return Finding(
                "mig-idle",
                severity_of(evidence.history(gpu)) if evidence.job else "info",
                f"On GPU {gpu.label}, {len(free)} of {len(gpu.instances)} MIG instances have no "
                f"process, and {memory:.0f} MiB between them. A process can use only one instance.",
                f"Run another job with `CUDA_VISIBLE_DEVICES={uuid}` (`nvidia-smi -L` lists them), "
                f"or make the GPU whole with `sudo nvidia-smi -i {gpu.label} -mig 0`.",
            )
    return None


def gpu_shared(evidence: Evidence) -> Finding | None:
    for gpu, _ in evidence.used_gpus():
        if not (others := _strangers(evidence, gpu)):
            continue
        memory = sum(process.gpu_memory or 0 for process in others)
        crowded = memory >= _CROWDING_SHARE * gpu.values.get("memory.total", float("inf"))
        names = ", ".join(
            f"{process.command or 'PID'} {process.pid} ({figure(process.gpu_memory, ' MiB')})"
            for process in others[:4]
        )
        return Finding(
            "gpu-shared",
            "warning" if crowded and evidence.job else "info",
            f"GPU {gpu.label} is shared {'with' if evidence.job else 'by'} {names}. Processes take "
            "turns on a GPU, and its utilisation counts them all.",
            f"See whose they are with `ps -fp {','.join(str(process.pid) for process in others)}`, "
            "or choose a free GPU with `CUDA_VISIBLE_DEVICES`.",
        )
    return None


def _strangers(evidence: Evidence, gpu: Gpu) -> list[Process]:
    """Those on the job's GPU or MIG instance that are not its own; with no job, any that share."""
    by_instance = defaultdict(list)
    for process in gpu.processes or []:
        if process.compute:
            by_instance[process.gpu_instance].append(process)
    if (job := evidence.job) is None:
        return next((group for group in by_instance.values() if len(group) > 1), [])
    for instance, group in by_instance.items():
        others = [
            process
            for process in group
            if process.pid not in job.pids
            and (process.arguments or process.pid in job.earlier_pids)
        ]
        if others and (instance is None or len(others) < len(group)):
            return others
    return []
