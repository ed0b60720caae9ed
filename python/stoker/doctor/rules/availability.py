"""Is there a GPU that works, and is the job on it?"""

import re

from stoker.doctor.evidence import Evidence, Machine
from stoker.doctor.finding import Finding
from stoker.doctor.rules import health
from stoker.monitor.readings import DRIVER_PROBLEMS
from stoker.monitor.text import gpu_list, sentence
from stoker.profiler.summary import Profile

_READINGS_TO_JUDGE_A_COMMAND = 20


def driver_mismatch(evidence: Evidence) -> Finding | None:
    if evidence.readings is None:
        return None
    snapshot = evidence.readings.snapshot
    if snapshot.driver_state == "mismatch":
        cause, fix = DRIVER_PROBLEMS["mismatch"]
        return Finding("driver-mismatch", "critical", f"{sentence(cause)} (NVML error 18).", fix)
    build = _torch_of(evidence)
    if not (build and build.torch_cuda and snapshot.cuda_version) or _ran_on_gpu(evidence):
        return None
    if _major(build.torch_cuda) <= _major(snapshot.cuda_version):  # minor versions are compatible
        return None
    return Finding(
        "driver-mismatch",
        "critical",
        f"torch {build.torch_version} is built for CUDA {build.torch_cuda}, but driver "
        f"{snapshot.driver_version} runs only CUDA {snapshot.cuda_version} and older.",
        f"Upgrade the driver, or install torch built for CUDA {_major(snapshot.cuda_version)}.",
    )


def no_gpu(evidence: Evidence) -> Finding | None:
    if evidence.readings is None or evidence.readings.snapshot.driver_state == "mismatch":
        return None
    if reason := evidence.readings.snapshot.why_no_gpus():
        cause, _, fix = reason.partition(". ")
        if not _ran_on_gpu(evidence):
            return Finding("no-gpu", "critical", f"0 GPUs can be used: {cause}.", fix)
    sick = health.sick_among(evidence.gpus)
    faults = health.symptoms(sick)
    if machine := evidence.machine:
        faults += [f"on {trial.device}, {trial.error}" for trial in machine.trials if trial.error]
        understood = machine.torch_version and (_why_hidden(machine) or driver_mismatch(evidence))
        if machine.error and not understood:
            faults.append(f"CUDA does not start: {machine.error}")
    if not faults:
        return None
    fix = health.CHECK_KERNEL_LOG
    if sick:
        fix = health.cure(sick)
    elif any("no kernel image" in fault for fault in faults):
        fix = "Install a build of torch for this GPU: compare `torch.cuda.get_arch_list()`."
    elif any("out of memory" in fault for fault in faults):
        fix = "See with `stoker gpus` what holds its memory."
    return Finding("no-gpu", "critical", f"{sentence('; '.join(faults)).rstrip('.')}.", fix)


def vgpu_unlicensed(evidence: Evidence) -> Finding | None:
    unlicensed = [gpu.label for gpu in evidence.gpus if gpu.licensed is False]
    if not unlicensed:
        return None
    return Finding(
        "vgpu-unlicensed",
        "critical",
        f"No vGPU licence on {gpu_list(unlicensed)}, of {len(evidence.gpus)}. An unlicensed vGPU "
        "falls to idle speed 20 minutes after it starts, while every other reading looks normal.",
        "Put the provider's token in /etc/nvidia/ClientConfigToken/, run "
        "`sudo systemctl restart nvidia-gridd`, and check `nvidia-smi -q | grep License`.",
    )


def not_on_gpu(evidence: Evidence) -> Finding | None:
    on_cpu = [profile for profile in evidence.profiles if profile.model_device == "cpu"]
    if evidence.readings and not evidence.gpus:
        if not on_cpu:
            return None
        return Finding(
            "not-on-gpu",
            "info",
            f"The model ran its {on_cpu[0].steps:,} steps on the CPU. On a GPU, which computes "
            "faster, any wait for data would take a larger share than here.",
            "Run `stoker doctor` on the machine with the GPU.",
        )
    if driver_mismatch(evidence):
        return None
    build = on_cpu[0] if on_cpu else evidence.machine
    if build and (hidden := _why_hidden(build)):
        return Finding("not-on-gpu", "critical", *hidden)
    if on_cpu:
        return Finding(
            "not-on-gpu",
            "critical",
            f"The model's weights stayed on the CPU for all {on_cpu[0].steps:,} steps.",
            'Call `model.to("cuda")` before making the optimiser, and move each batch there.',
        )
    return _stoker_without_kernels(evidence) or _no_device_events(evidence) or _unused(evidence)


def _stoker_without_kernels(evidence: Evidence) -> Finding | None:
    trials = evidence.machine.trials if evidence.machine else []
    if not (unable := [trial for trial in trials if trial.why_no_kernels]):
        return None
    return Finding(
        "not-on-gpu",
        "warning",
        f"Stoker's own kernels cannot run on {unable[0].device}, so it would sample on the CPU: "
        f"{unable[0].why_no_kernels}.",
        "Put the CUDA toolkit's nvcc on PATH, and run `pip install --force-reinstall --no-deps .` "
        "in Stoker's source folder.",
    )


def _no_device_events(evidence: Evidence) -> Finding | None:
    if evidence.profiles or not evidence.traces or _ran_on_gpu(evidence):
        return None
    return Finding(
        "not-on-gpu",
        "critical",
        f"The trace has 0 kernels and 0 copies in {evidence.traces[0].timing.seconds:.2f} s.",
        'Call `model.to("cuda")`. If the model is there already, profile again with '
        "`activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]`.",
    )


def _unused(evidence: Evidence) -> Finding | None:
    """For commands that are not PyTorch's, of which only the readings tell."""
    count = len(evidence.host)
    if evidence.job is None or any(evidence.used_gpus()) or _ran_on_gpu(evidence):
        return None
    if count < _READINGS_TO_JUDGE_A_COMMAND or any(p.model_device for p in evidence.profiles):
        return None
    return Finding(
        "not-on-gpu",
        "warning",
        f"In {count:,} readings, the command had no process and no memory on any GPU.",
        "Check `echo $CUDA_VISIBLE_DEVICES`, and that its framework is built with CUDA: in "
        'TensorFlow, `tf.config.list_physical_devices("GPU")`.',
    )


def _why_hidden(build: Profile | Machine) -> tuple[str, str] | None:
    """The evidence and the fix, if torch cannot see the GPUs that there are."""
    if build.torch_version and build.torch_cuda is None:
        return (
            f"torch {build.torch_version} is built without CUDA.",
            "Install a CUDA build: `pip install --force-reinstall torch`.",
        )
    visible = build.visible_devices
    refused = isinstance(build, Machine) and "No CUDA GPUs" in (build.error or "")
    if visible is not None and (
        refused or not visible.strip().startswith((*"0123456789", "GPU-", "MIG-"))
    ):
        return (
            f"CUDA_VISIBLE_DEVICES is {visible!r}, which leaves torch 0 GPUs.",
            "Run `unset CUDA_VISIBLE_DEVICES`, or set it to an index from `stoker gpus`.",
        )
    return None


def _torch_of(evidence: Evidence) -> Profile | Machine | None:
    return evidence.machine or next(iter(evidence.profiles), None)


def _ran_on_gpu(evidence: Evidence) -> bool:
    trials = evidence.machine.trials if evidence.machine else []
    return (
        any((profile.model_device or "").startswith("cuda") for profile in evidence.profiles)
        or any(trace.timing.on_gpu for trace in evidence.traces)
        or any(trial.error is None for trial in trials)
    )


def _major(version: str) -> int:
    return int(match[0]) if (match := re.match(r"\d{1,4}", version)) else 0
