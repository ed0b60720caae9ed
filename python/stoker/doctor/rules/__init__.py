"""The rules: each is a function from evidence to a finding or None."""

from stoker.doctor.evidence import Evidence
from stoker.doctor.finding import Finding
from stoker.doctor.rules import (
    availability,
    clocks,
    host,
    links,
    loader,
    memory,
    occupancy,
    ranks,
    stream,
    symptoms,
)

# Among findings of one severity whose share is unknown, the earlier here is the more costly.
_BLOCKERS = [
    availability.driver_mismatch,
    availability.no_gpu,
    availability.vgpu_unlicensed,
    availability.not_on_gpu,
]
_CAUSES = [
    clocks.clock_throttled,
    loader.input_bound,
    host.cpu_quota,
    host.host_swapping,
    ranks.straggler,
    ranks.communication_bound,
    stream.transfer_bound,
    stream.sync_bound,
    stream.launch_bound,
    links.pcie_degraded,
    links.nvlink_degraded,
]
_SYMPTOMS = [symptoms.memory_held_idle, symptoms.low_utilization]
_CIRCUMSTANCES = [
    memory.memory_pressure,
    occupancy.gpu_shared,
    occupancy.idle_gpus,
    occupancy.mig_idle,
    host.shm_small,
]
_SEVERITIES = ("critical", "warning", "info")


def diagnose(evidence: Evidence) -> list[Finding]:
    """The most costly first. A symptom is reported only where no cause was found."""
    blockers, causes, symptoms_, circumstances = (
        [finding for rule in rules if (finding := rule(evidence))]
        for rules in (_BLOCKERS, _CAUSES, _SYMPTOMS, _CIRCUMSTANCES)
    )
    explained = any(finding.severity != "info" for finding in blockers + causes)
    return by_cost(blockers + causes + ([] if explained else symptoms_[:1]) + circumstances)


def by_cost(findings: list[Finding]) -> list[Finding]:
    blockers = {rule.__name__.replace("_", "-") for rule in _BLOCKERS}
    return sorted(
        findings,
        key=lambda one: (
            _SEVERITIES.index(one.severity),
            one.id not in blockers,
            -(one.share or 0),
        ),
    )
