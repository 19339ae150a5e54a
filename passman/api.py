"""The names that the package `passman` offers. Import them from there."""

from passman import ir
from passman.base import BodyPass, Pass, option
from passman.clusters import Cluster, ClusterError, Cost
from passman.context import Context
from passman.instruments import Instrument
from passman.ir import ModelError, PassmanError, UsageError, read, write
from passman.manager import PassManager
from passman.pipelines import BestOf, IfMeasured, KeepIfCheaper, PassLike, Repeat, Sequence, pipeline
from passman.properties import Property
from passman.registry import load_cluster
from passman.remarks import Reason, Remark
from passman.results import PassError, Record, Result

__all__ = [
    "BestOf",
    "BodyPass",
    "Cluster",
    "ClusterError",
    "Context",
    "Cost",
    "IfMeasured",
    "Instrument",
    "KeepIfCheaper",
    "ModelError",
    "Pass",
    "PassError",
    "PassLike",
    "PassManager",
    "PassmanError",
    "Property",
    "Reason",
    "Record",
    "Remark",
    "Repeat",
    "Result",
    "Sequence",
    "UsageError",
    "ir",
    "load_cluster",
    "option",
    "pipeline",
    "read",
    "write",
]
