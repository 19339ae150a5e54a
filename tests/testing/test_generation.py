import pytest
from hypothesis import find, given, settings

from passman import UsageError, ir, testing
from passman.testing.legality import illegal_xla_cluster


def ops_of(module):
    return [node.op for body in module.bodies() for node in body]


@settings(max_examples=settings().max_examples // 2)
@given(testing.modules())
def test_a_module_is_valid_and_can_be_stored(module):
    ir.verify(module, since=ir.Module())
    assert illegal_xla_cluster(module) is None
    assert ir.parse(ir.to_text(module, sort=False)) == module
    assert ops_of(ir.from_bytes(ir.to_bytes(module))).count("Const") == ops_of(module).count("Const")


def test_a_steered_module_shrinks_to_little_else():
    module = find(testing.modules(ops=["Relu>ArgMin"], max_steps=3), lambda module: "ArgMin" in ops_of(module))
    assert sorted(ops_of(module)) == ["ArgMin", "Const", "Placeholder", "Relu"]


@settings(max_examples=10)
@given(testing.modules(without=testing.FEATURES))
def test_features_can_be_left_out(module):
    assert not module.functions
    assert not any(node.device or node.controls or node.op == "VarHandleOp" for node in module.graph)


def test_misspelt_names_are_refused():
    with pytest.raises(UsageError, match="did you mean 'Relu'"):
        testing.modules(ops=["Rellu"])
    with pytest.raises(UsageError, match="did you mean 'loops'"):
        testing.modules(without=["loop"])
