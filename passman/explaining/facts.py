"""What an explanation and a diagnosis hold. The terminal, the reports and notebooks all show these same records."""

from __future__ import annotations

from collections.abc import Mapping

import attrs


@attrs.frozen(cache_hash=True)
class Location:
    """A node in a function, or in the top graph if `function` is None."""

    node: str
    function: str | None = None

    def __str__(self) -> str:
        return self.node if self.function is None else f"{self.node}@{self.function}"


@attrs.frozen
class Finding:
    """A decision in words. `reason` is a stable code, and `source` the pass that decided, if any did."""

    source: str | None
    reason: str
    message: str
    advice: str = ""


@attrs.frozen(kw_only=True)
class Explanation:
    """What became of one node of the input model, and why. If passes copied it, this tells of the costliest copy."""

    location: Location
    op: str
    types: tuple[str, ...]  # of its outputs
    attributes: Mapping[str, str]  # in the text form, with long values cut
    device: str | None
    placement: tuple[Finding, ...]  # the constraints behind the device, from the node outwards
    implementation: tuple[Finding, ...]
    versions: tuple[Finding, ...] = ()  # why it is in no version, what a variant checks at it, and its portable copy
    is_compiled: bool  # or marked to be
    xla_cluster: str | None
    xla: tuple[Finding, ...]  # the first is the verdict
    history: tuple[Finding, ...]  # what the other passes did to it, or declined to do
    became: tuple[Location, ...]  # where it is at the end, costliest first; empty if it was removed
    seconds: float | None  # in one step, over all its copies; None if the cluster gives no timeline
    seconds_before: float | None  # the same, in the input model
    share: float | None  # of the time of all ops; None for a call, whose time is that of other nodes

    @property
    def advice(self) -> tuple[str, ...]:
        """What the user could change."""
        findings = (*self.placement, *self.implementation, *self.versions, *self.xla, *self.history)
        return tuple(dict.fromkeys(finding.advice for finding in findings if finding.advice))

    def __str__(self) -> str:
        from passman.explaining import display  # it is built on this module

        return display.explanation_text(self)

    def _repr_html_(self) -> str:
        from passman.explaining import display

        return display.explanation_html(self)


@attrs.frozen
class XlaCluster:
    name: str
    function: str | None
    nodes: int
    ops: tuple[str, ...]  # the commonest first
    seconds: float | None
    seconds_uncompiled: float | None
    input_nodes: int = 0  # the nodes of the input model that it stands for
    ends: tuple[Tally, ...] = ()  # by reason, its neighbours that it could not take in


@attrs.frozen
class Tally:
    """Nodes that share one kind of finding. `finding` is that of `example`."""

    nodes: int
    ops: tuple[str, ...]  # the commonest first
    example: Location
    finding: Finding


@attrs.frozen
class Transfer:
    tensor: str
    function: str | None
    source: str
    target: str
    seconds: float
    nbytes: int | None = None


@attrs.frozen
class Memory:
    """The peak on one device, in the input model and in the result."""

    device: str
    peak_bytes_before: int | None
    peak_bytes: int
    limit_bytes: int | None


@attrs.frozen
class Total:
    """The time that one op of the input model, or one device, takes in a step."""

    name: str
    nodes: int  # of the input model
    seconds_before: float
    seconds: float


@attrs.frozen
class StepSummary:
    """One step of the workload, and what runs it."""

    step: str
    runs: str
    seconds_before: float | None
    seconds: float | None
    requests: int  # the real ones that were kept for it
    why: str  # it has no variant


@attrs.frozen(kw_only=True)
class Diagnosis:
    """The model as a whole. Each list has its weightiest entry first."""

    decisions: tuple[Finding, ...]  # what passes said of the whole model, such as which alternative was kept
    # If the model that was kept makes no use of XLA, the next four tell of the best alternative that did.
    undone: Finding | None  # why that one lost
    xla_clusters: tuple[XlaCluster, ...]
    cuts: tuple[Tally, ...]  # by op, the nodes of the step that stay out of XLA beside nodes that could go in
    uncompiled: tuple[Tally, ...]  # by reason, all the nodes of the step that stay out
    recompilations: tuple[Finding, ...] | None  # None if XLA clusters were only marked
    transfers: tuple[Transfer, ...] | None  # None if the cluster gives no timeline
    unmet_pins: tuple[Tally, ...] | None  # None if no pass placed the model
    memory: tuple[Memory, ...] | None = None  # by device; None if the cluster gives no peaks
    steps: tuple[StepSummary, ...] = ()  # in the order of the workload
    by_op: tuple[Total, ...] | None = None  # these two add up to the same times. None if the cluster gives no timeline
    by_device: tuple[Total, ...] | None = None

    def __str__(self) -> str:
        from passman.explaining import display

        return display.tables_text(display.diagnosis_tables(self))

    def _repr_html_(self) -> str:
        from passman.explaining import display

        return display.tables_html(display.diagnosis_tables(self))
