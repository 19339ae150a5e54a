"""Function multiversioning: faster variants of a step beside its original ops. The work is in `versions`."""

from __future__ import annotations

from typing import ClassVar

import attrs

from passman import Context, Pass, Reason, Remark, option
from passman.ir import Module, Step, calls, index, versions
from passman.ir.workload import focused, workload
from passman.passes.versions import NoVariant, regions
from passman.passes.versions.assembling import Assembly
from passman.passes.versions.flags import Flagger
from passman.passes.versions.regions import Region
from passman.pipelines import Sequence, pipeline
from passman.pipelines.combinators import Group

MADE = Reason("variant", "{step} has a variant of its own")
OPEN = Reason(
    "open-shape", "{step} gets no variant: the shape of {inputs} is not known", "give it with --feed or --requests"
)
NOT_CPU = Reason("not-on-cpu", "no variants are made: they are for a lone CPU, and the hardware has {devices}")
NO_REGION = Reason("no-region", "{step} gets no variant: none of its work may run speculatively")
NO_GAIN = Reason("no-variant", "{step} gets no variant: {why}")
DROPPED = Reason("versions-dropped", "the variants of an earlier run were taken out")

# The copy is for a CPU, and is seen by no loader: so every implementation can be chosen, and every call inlined.
_SPECIALISE = (
    "select-implementation, inline, forward-identities, fold-constants, simplify-loops, merge-duplicates, prune"
)
_TIDY_CHECKS = "fold-constants, merge-duplicates, prune"


@attrs.frozen
class Version(Group):
    """Run passes on a copy of the step for each shape of the workload, and keep the copies beside the original ops.

    A copy is used only at its own shape, where XLA is there if it needs it, and if its checks of the values hold.
    """

    margin: float | None = option(None, "the fraction of a shape's time that its variant must be predicted to save")
    only_loops: bool = option(False, "do nothing unless the model has a While loop")
    may_undo: ClassVar[bool] = True

    def run(self, module: Module, context: Context) -> Module:
        if [device.type for device in context.cluster.device_names] != ["CPU"]:
            context.remark(NOT_CPU, devices=", ".join(str(device) for device in context.cluster.device_names))
            return module
        if self.only_loops and not any(index.is_op(body.graph, calls.WHILES).any() for body in module.bodies()):
            return module
        result, pending = DropVersions().run(module, context), []
        for step in workload(module).steps:
            if step.is_static:
                pending.append(step)
            else:
                context.remark(OPEN, step=str(step), inputs=", ".join(map(repr, step.open_inputs)))
        while pending:
            search = regions.search(focused(result, pending[0]))
            context.remark_lazily(search.remarks)
            served = [step for step in pending if search.region and _runs(search.region, focused(result, step))]
            if search.region and served:
                result = self._version(result, search.region, served, context)
            else:
                context.remark(NO_REGION, step=str(pending[0]))
            pending = [step for step in pending[1:] if step not in served]
        return result

    def _version(self, module: Module, region: Region, served: list[Step], context: Context) -> Module:
        assembly, kept = Assembly(module, region, len(served)), []
        for step in served:
            try:
                with context.recording() as records:
                    variant = self._optimise(assembly.specialised(step), context.about(region.body.name))
                self._check_gain(assembly, step, variant, len(served), context)
            except NoVariant as why:
                verdict = Remark(NO_GAIN, details={"step": str(step), "why": str(why)})
                context.remark(NO_GAIN, None, **verdict.details)
                for record in records:
                    record.kept, record.verdict = False, record.verdict or verdict
            else:
                kept.append((step, variant))
                context.remark(MADE, step=str(step))
        return assembly.assembled(kept) if kept else module

    def _optimise(self, specialised: Module, context: Context) -> Module:
        flagger = Flagger(context.run(pipeline(_SPECIALISE), specialised))
        checked = context.run(pipeline(_TIDY_CHECKS), flagger.run())
        context.remark_lazily(lambda: flagger.remarks)
        if (optimised := context.run(Sequence(self.passes), checked)) is checked:
            raise NoVariant("the passes found nothing to do")
        return optimised

    def _check_gain(self, assembly: Assembly, step: Step, variant: Module, count: int, context: Context) -> None:
        """Raise `NoVariant` unless the variant is cheaper. A lone one is only estimated: the guard will measure it."""
        is_measured = count > 1 and context.cluster.estimator is not context.cluster
        if self.margin is None and not is_measured:
            return
        rivals = [focused(module, step) for module in (assembly.module, assembly.assembled([(step, variant)]))]
        before, after = context.compare(rivals, confirm=is_measured)
        if isinstance(before, Exception) or isinstance(after, Exception):
            raise NoVariant(after if isinstance(after, Exception) else before)
        if not after.beats(before, 0.0 if after.is_measured else self.margin or 0.0):
            how, new, old = "measured" if after.is_measured else "predicted", after.step_seconds, before.step_seconds
            verdict = "no clear gain" if new < old else "no gain"
            raise NoVariant(f"it is {how} at {1e3 * new:.3g} ms a step, against {1e3 * old:.3g}, which is {verdict}")


def _runs(region: Region, module: Module) -> bool:
    body = regions.main_body_facts(module).body
    return body.name == region.body.name and bool(regions.in_step(body)[region.is_member].all())


@attrs.frozen
class DropVersions(Pass):
    """Take out the variants that `version` made, and leave the original ops."""

    is_idempotent = True

    def run(self, module: Module, context: Context) -> Module:
        if versions.versions(module):
            context.remark(DROPPED)
        return versions.without_versions(module)
