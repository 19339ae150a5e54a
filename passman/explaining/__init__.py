"""Why each node of a model ended as it did, and a diagnosis of the whole. All of it is read from a `Result`."""

from passman.explaining.diagnosing import diagnose
from passman.explaining.facts import (
    Diagnosis,
    Explanation,
    Finding,
    Location,
    Memory,
    StepSummary,
    Tally,
    Total,
    Transfer,
    XlaCluster,
)
from passman.explaining.nodes import explain

__all__ = [
    "Diagnosis",
    "Explanation",
    "Finding",
    "Location",
    "Memory",
    "StepSummary",
    "Tally",
    "Total",
    "Transfer",
    "XlaCluster",
    "diagnose",
    "explain",
]
