"""Find Switch/Merge loops that hold no other control flow, and make a While of each."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import attrs

from passman.ir import Body, Editor, Node, index, sequencing
from passman.ir.dataflow.guards import Side, guards
from passman.ir.traits import families
from passman.passes.loops import effects, regions
from passman.passes.loops.regions import Declined
from passman.passes.rewriting.finding import nodes_of, predecessors


class _Variable(NamedTuple):
    enter: Node
    merge: Node
    back_edge: Node


@attrs.frozen(slots=False)
class Frame:
    """The nodes that run once in each iteration of one loop."""

    body: Body
    enters: list[Node]

    @functools.cached_property
    def members(self) -> dict[str, Node]:
        """From the Enters to the Exits, or to the Enters of a loop inside."""
        found, stack = {node.name: node for node in self.enters}, list(self.enters)
        while stack:
            for user in index.users(self.body.graph, stack.pop().name):
                if user.name not in found:
                    found[user.name] = user
                    stack += () if user.op in families.EXITS | families.ENTERS else (user,)
        return found

    @functools.cached_property
    def results(self) -> list[Node]:
        exits = (node for node in self.members.values() if node.op in families.EXITS)
        return sorted(exits, key=lambda node: self.body.graph.ids[node.name])

    def check(self) -> None:
        graph, own = self.body.graph, {node.name for node in self.enters}
        if inner := [name for name, node in self.members.items() if node.op in families.ENTERS and name not in own]:
            raise Declined(f"it holds the loop of {inner[0]}, which is not raised")
        regions.check_movable(self.body, self.members.values())
        self._check_form()
        if found := sorted((self.leftovers & graph.roots) - regions.presumed(self.body)):
            raise Declined(f"{found[0]} is inside it, and is referred to from outside the graph")
        known, running = guards(self.body), Side(self._test.output(), 1)
        for name in self.members:
            is_written = effects.writes(self.body)[graph.ids[name]]
            if is_written and (name not in self._needed or running not in known.of_node(name)):
                raise Declined(f"the effect of {name} is not part of an iteration")
        in_both = self._computing([self._test]).keys() & self._computing([v.back_edge for v in self._variables]).keys()
        if reads := sorted(name for name in in_both if sequencing.effects(self.body)[graph.ids[name]]):
            raise Declined(f"its condition and its body share {reads[0]}, which would come to run twice")
        regions.check_fusable(self.body, [node.name for node in self.results])

    def rewrite(self, edit: Editor) -> Node:
        body, variables = self.body, self._variables
        constants = [node for node in self.enters if node.attrs["is_constant"] and node.name in self._needed]
        carried = [*(variable.merge.output() for variable in variables), *(node.output() for node in constants)]
        params = [(regions.dtype_of(body, value), body.type(value).shape) for value in carried]
        bound = {value: position for position, value in enumerate(carried)}
        bound |= {switch.output(port): bound[switch.inputs[0]] for switch in self._switches for port in (0, 1)}
        scope = self._test.name.rpartition("/")[0] or self._test.name
        stepped = [*(variable.back_edge.inputs[0] for variable in variables), *(node.output() for node in constants)]
        cond, step = (
            regions.outline(edit, f"{scope}_{word}", self._computing(ends), params, bound, results)
            for word, ends, results in [
                ("cond", [self._test], self._test.inputs),
                ("body", [variable.back_edge for variable in variables], stepped),
            ]
        )
        enters = [*(variable.enter for variable in variables), *constants]
        node = edit.add(
            "While" if cond.definition.is_stateful or step.definition.is_stateful else "StatelessWhile",
            *(enter.inputs[0] for enter in enters),
            name=f"{scope}/While",
            controls=dict.fromkeys(name for enter in enters for name in enter.controls),
            device=self._test.device,
            cond=cond.name,
            body=step.name,
            T=[dtype for dtype, _ in params],
            output_shapes=[shape for _, shape in params],
            parallel_iterations=enters[0].attrs["parallel_iterations"],
            _lower_using_switch_merge=True,
        )
        for result in self.results:
            regions.become_identity(edit, result, node.output(bound[result.inputs[0]]))
        return node

    @property
    def leftovers(self) -> set[str]:
        """The nodes that go once the While is there. The sinks among them cannot be fetched, being inside a loop."""
        return self.members.keys() - {node.name for node in self.results}

    @functools.cached_property
    def _needed(self) -> dict[str, Node]:
        return regions.upstream(self.body.graph, (node.name for node in self.results), self.members.__contains__)

    @functools.cached_property
    def _test(self) -> Node:
        tests = [node for node in self._needed.values() if node.op == "LoopCond"]
        if len(tests) != 1:
            raise Declined("it does not have one condition and an Exit")
        return tests[0]

    @functools.cached_property
    def _switches(self) -> list[Node]:
        return [node for node in self._needed.values() if node.op == "Switch" and node.inputs[1] == self._test.output()]

    @functools.cached_property
    def _variables(self) -> list[_Variable]:
        graph, found = self.body.graph, []
        for merge in sorted(self._needed.values(), key=lambda node: graph.ids[node.name]):
            sources = sorted(map(graph.__getitem__, merge.inputs), key=lambda node: node.op)
            if merge.op == "Merge" and [node.op for node in sources] == ["Enter", "NextIteration"]:
                found.append(_Variable(sources[0], merge, sources[1]))
        return found

    def _check_form(self) -> None:
        """Each variable is an Enter, a Merge, a Switch and a NextIteration, wired as `tf.while_loop` wires them."""
        graph, known, variables = self.body.graph, guards(self.body), self._variables
        constants = [node for node in self.enters if node.attrs["is_constant"]]
        parts = [self._test, *self._switches, *self.results, *constants, *(n for each in variables for n in each)]
        skeleton = {node.name for node in parts}
        for node in self._needed.values():
            if node.op in families.CONTROL_FLOW and node.name not in skeleton:
                raise Declined(f"it holds {node.name}, which is not raised")
        merged, ended = {v.merge.output() for v in variables}, {switch.output(0) for switch in self._switches}
        alive = known.of_node(self._test.name)
        only_for = {value.node: v.merge.name for v in variables for value in v.merge.inputs}
        rules = (
            all(switch.inputs[0] in merged for switch in self._switches),
            all(node.inputs[0] in ended for node in self.results),
            all(user.op == "Exit" for value in ended for user in index.users(graph, value)),
            all(user.name == merge for name, merge in only_for.items() for user in index.users(graph, name)),
            all(user.op == "Switch" for user in index.users(graph, self._test.name)),
            not any(node.controls for node in (*self._switches, *self.results, *(v.merge for v in variables))),
            not any(v.enter.attrs["is_constant"] or index.users(graph, v.merge.output(1)) for v in variables),
            all(known.of_node(enter.name) <= alive for enter in self.enters),
            all(known.of_node(v.back_edge.name) == alive | {Side(self._test.output(), 1)} for v in variables),
            Side(self._test.output(), 1) not in alive,
            all(n in self.members for node in self._needed.values() if node.op != "Enter" for n in predecessors(node)),
        )
        if not all(rules):
            raise Declined("its control-flow nodes are not wired in the usual way")

    def _computing(self, ends: list[Node]) -> dict[str, Node]:
        graph, roots = self.body.graph, (name for node in ends for name in predecessors(node))
        return regions.upstream(graph, roots, lambda name: graph[name].op not in families.CONTROL_FLOW)


def frames(body: Body) -> Iterator[Frame]:
    enters = defaultdict[str, list[Node]](list)
    for node in nodes_of(body.graph, families.ENTERS):
        enters[node.attrs["frame_name"]].append(node)
    return (Frame(body, nodes) for nodes in enters.values())
