from passman.ir import facts, traits
from passman.ir.traits import Trait


def test_every_op_in_the_table_exists():
    assert [op for op in traits.ops_with(~Trait.NONE) if facts.op(op) is None] == []


def test_every_optimizer_and_scatter_on_a_variable_is_a_write():
    updates = [
        op for op in facts.op_names() if op.startswith(("ResourceApply", "ResourceSparseApply", "ResourceScatter"))
    ]
    assert len(updates) > 30
    assert [op for op in updates if not traits.has(op, Trait.WRITES_VARIABLE)] == []


def test_an_op_outside_the_table_has_no_traits():
    assert traits.of("MyOwnOp").flags is Trait.NONE
