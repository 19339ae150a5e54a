"""The fuzzer against passes with known bugs, with no hint but their own source."""

import planted
import pytest
import rewrites
from hypothesis import settings

from passman import testing
from passman.pipelines.adapting import pass_class

CAUGHT_BY = {
    "remove_dead_nodes": "valid",
    "fold_size": "valid",
    "cluster_neighbours": "xla",
    "abs_as_maximum": "deterministic",
    "StripSnapshots": "idempotent",
}
each_pass = pytest.mark.parametrize("source", planted.PASSES, ids=lambda source: source.__name__)


@each_pass
def test_the_bug_is_caught_and_shrunk(source, tmp_path):
    with pytest.raises(testing.Failure) as caught:
        testing.fuzz(pass_class(source)(planted=True))
    failure = caught.value
    assert failure.check == CAUGHT_BY.get(source.__name__, "answers")
    assert failure.nodes <= 8
    testing.check(source, failure.module, feeds=failure.inputs.feeds)

    failure.write_test(path := tmp_path / "test_found.py")
    exec(path.read_text(), names := {"__file__": str(path)})
    [test] = (value for name, value in names.items() if name.startswith("test_"))
    with pytest.raises(testing.Failure) as again:
        test()
    assert again.value.check == failure.check


@each_pass
def test_the_correct_twin_passes(source):
    assert not testing.fuzz(source, examples=settings().max_examples).limits


@pytest.mark.parametrize(
    "name", ["gather_first", "bias_as_sum", "cancel_casts", "mean_as_sum", "negate_comparison", "expand_softmax"]
)
def test_a_slip_in_an_attribute_a_dtype_a_shape_or_a_value_is_caught(name):
    """benchmarks/fuzzing.py tries all of them."""
    with pytest.raises(testing.Failure) as caught:
        testing.fuzz(pass_class(source := getattr(rewrites, name))(planted=True))
    assert (caught.value.check, caught.value.nodes <= 6) == ("answers", True)
    testing.check(source, caught.value.module, feeds=caught.value.inputs.feeds)
