"""What a rule concludes."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["critical", "warning", "info"]

_CRITICAL_SHARE = 0.5


@dataclass
class Finding:
    id: str
    severity: Severity
    evidence: str
    fix: str
    share: float | None = None
    """Of the time, from 0 to 1, where that is known."""


def costing(share: float, id_: str, evidence: str, fix: str) -> Finding:
    """A finding whose severity follows from what it costs."""
    severity: Severity = "critical" if share >= _CRITICAL_SHARE else "warning"
    return Finding(id_, severity, evidence, fix, round(share, 4))
