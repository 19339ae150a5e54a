"""Boolean formulas that say when a value is live.

They are interned, and simplified by the few rules that TensorFlow uses. A full solver would find more of them equal,
and would then allow XLA clusters that TensorFlow's own check rejects.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterable
from operator import attrgetter

import attrs

MAX_DEPTH = 8  # how deep simplification may recurse
MAX_WORDED_TERMS = 4


class Kind(enum.IntEnum):
    SYMBOL = enum.auto()
    NOT = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    RECURRENCE = enum.auto()  # (start, step): live at first if `start` is, and afterwards for as long as `step` is


@attrs.frozen(eq=False)
class Predicate:
    number: int
    kind: Kind
    operands: tuple[Predicate, ...]
    label: str  # a symbol's statement, or the name of a recurrence's loop

    def mentions(self, symbol: Predicate) -> bool:
        stack, seen = [self], {self}
        while stack:
            fresh = set(stack.pop().operands) - seen
            seen |= fresh
            stack += fresh
        return symbol in seen

    def __str__(self) -> str:
        if not self.operands and self.kind is not Kind.SYMBOL:
            return "always" if self.kind is Kind.AND else "never"
        return f"when {self._words(2)}"

    def _words(self, depth: int) -> str:
        if self.kind is Kind.SYMBOL:
            return self.label
        if self.kind is Kind.RECURRENCE:
            return f"loop {self.label!r} is running"
        if depth == 0:
            return "..."
        if self.kind is Kind.NOT:
            inner = self.operands[0]._words(depth - 1)
            return f"{inner.removesuffix('true')}false" if inner.endswith(" is true") else f"not ({inner})"
        terms = [each for each in self.operands if each.operands or each.kind is not self.kind]
        words = [
            f"({each._words(depth - 1)})" if each.kind in (Kind.AND, Kind.OR) else each._words(depth)
            for each in terms[:MAX_WORDED_TERMS]
        ]
        words += ["..."] * (len(terms) > MAX_WORDED_TERMS)
        return f" {self.kind.name.lower()} ".join(words) or ("true" if self.kind is Kind.AND else "false")


class Predicates:
    """Makes predicates, so that two with the same structure are one object."""

    def __init__(self) -> None:
        self._interned: dict[Hashable, Predicate] = {}
        self._negations: dict[Predicate, Predicate] = {}
        self._conjunctions: dict[tuple[Predicate, ...], Predicate] = {}
        self.true, self.false = self._intern(Kind.AND, ()), self._intern(Kind.OR, ())

    @property
    def all(self) -> list[Predicate]:
        """Every predicate so far, by number."""
        return list(self._interned.values())

    def symbol(self, statement: str) -> Predicate:
        return self._intern(Kind.SYMBOL, (), statement)

    def recurrence(self, start: Predicate, step: Predicate, loop: str) -> Predicate:
        return self._intern(Kind.RECURRENCE, (start, step), loop)

    def all_of(self, operands: Iterable[Predicate]) -> Predicate:
        key = tuple(operands)
        if key not in self._conjunctions:
            self._conjunctions[key] = self._combine(Kind.AND, key, 0)
        return self._conjunctions[key]

    def any_of(self, operands: Iterable[Predicate]) -> Predicate:
        return self._combine(Kind.OR, operands, 0)

    def negation(self, predicate: Predicate, depth: int = 0) -> Predicate:
        if predicate not in self._negations:
            self._negations[predicate] = self._negate(predicate, depth + 1)
        return self._negations[predicate]

    def _negate(self, predicate: Predicate, depth: int) -> Predicate:
        if depth < MAX_DEPTH and predicate.kind in (Kind.AND, Kind.OR):
            return self._combine(_dual(predicate.kind), [self.negation(p, depth) for p in predicate.operands], depth)
        if depth < MAX_DEPTH and predicate.kind is Kind.NOT:
            return predicate.operands[0]
        return self._intern(Kind.NOT, (predicate,))

    def _combine(self, kind: Kind, operands: Iterable[Predicate], depth: int) -> Predicate:
        depth += 1
        if depth >= MAX_DEPTH:
            return self._plain(kind, operands)
        terms, given = _flatten(kind, operands)
        if len(terms) == 1:
            return terms[0]
        negated = {self.negation(term, depth) for term in terms}
        if kind is Kind.AND:
            terms = self._leave_loops(terms, negated, depth)
        for term in terms:
            opposite = self.negation(term, depth)
            if term in negated or (opposite.kind is kind and given.issuperset(opposite.operands)):
                return self.false if kind is Kind.AND else self.true
        return self._factor(kind, terms, depth)

    def _leave_loops(self, terms: list[Predicate], negated: set[Predicate], depth: int) -> list[Predicate]:
        """A loop that ran and whose step is now false has ended: what follows is live if the loop started."""
        ended = [term for term in terms if term.kind is Kind.RECURRENCE and term.operands[1] in negated]
        spent = {*ended, *(self.negation(loop.operands[1], depth) for loop in ended)}
        return [term for term in terms if term not in spent] + [loop.operands[0] for loop in ended]

    def _factor(self, kind: Kind, terms: list[Predicate], depth: int) -> Predicate:
        """(a and b) or (a and c) is a and (b or c), and dually."""
        dual = _dual(kind)
        if not terms or any(term.kind is not dual for term in terms):
            return self._plain(kind, terms)
        common = [p for p in terms[0].operands if all(p in term.operands for term in terms)]
        if not common:
            return self._plain(kind, terms)
        rests = [self._combine(dual, [p for p in term.operands if p not in common], depth) for term in terms]
        return self._combine(dual, [self._combine(kind, rests, depth), *common], depth)

    def _plain(self, kind: Kind, terms: Iterable[Predicate]) -> Predicate:
        return self._intern(kind, tuple(sorted(terms, key=attrgetter("number"))))

    def _intern(self, kind: Kind, operands: tuple[Predicate, ...], label: str = "") -> Predicate:
        key = kind, operands, label
        if key not in self._interned:
            self._interned[key] = Predicate(len(self._interned), *key)
        return self._interned[key]


def _flatten(kind: Kind, operands: Iterable[Predicate]) -> tuple[list[Predicate], set[Predicate]]:
    """The distinct terms, with one level of nesting undone, and all that was met on the way."""
    terms, met = list[Predicate](), set[Predicate]()
    for operand in operands:
        if operand not in met:
            terms += (
                p for p in dict.fromkeys(operand.operands if operand.kind is kind else (operand,)) if p not in met
            )
            met.update((operand, *operand.operands) if operand.kind is kind else (operand,))
    return terms, met


def _dual(kind: Kind) -> Kind:
    return Kind.OR if kind is Kind.AND else Kind.AND
