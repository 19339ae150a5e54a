"""Device names, shapes, tensors and attributes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passman.ir import Attrs, DeviceName, DType, ModelError, Shape, Tensor, TensorType, Value

PIECES = ["/", "/", ":", "job:", "replica:", "task:", "device:", "cpu:", "GPU", "w_1", "*", "0", "17", "-", "é"]
PARTS = ["/job:w", "/job:*", "/replica:0", "/task:3", "/device:GPU", "/device:TPU:1", "/device:CPU:*", "/gpu:2"]
devices = st.lists(st.sampled_from(PARTS), max_size=4).map("".join).map(DeviceName.parse)


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("", ""),
        ("/", ""),
        ("/gpu:1", "/device:GPU:1"),
        ("/device:XLA_CPU", "/device:XLA_CPU:*"),
        ("/task:1/job:w/CPU:0", "/job:w/task:1/device:CPU:0"),
        ("/job:*/replica:0", "/replica:0"),
        ("/cpu:0/gpu:1", "/device:GPU:1"),
    ],
)
def test_a_device_name_has_one_canonical_form_and_keeps_its_spelling(written, canonical):
    name = DeviceName.parse(written)
    assert (str(name), name.spelling, bool(name)) == (canonical, written, bool(canonical))
    assert name == DeviceName.parse(canonical)


@pytest.mark.parametrize(
    "text", ["GPU:0", "/gpu", "/tpu:0", "/job:1a", "/task:-1", "/device:GPU:0 ", "/task:" + "9" * 30]
)
def test_a_malformed_device_name_is_refused(text):
    with pytest.raises(ModelError, match="malformed device name"):
        DeviceName.parse(text)


@given(st.lists(st.sampled_from(PIECES + PARTS), max_size=6).map("".join) | st.text())
def test_any_text_is_a_device_name_or_a_clean_error(text):
    try:
        name = DeviceName.parse(text)
    except ModelError as error:
        assert repr(text) in str(error)
    else:
        assert str(DeviceName.parse(str(name))) == str(name)


@given(devices, devices)
def test_compatible_device_names_merge_into_one_that_specialises_both(a, b):
    merged = a.filled_from(b)
    assert merged.satisfies(a)
    assert a.is_compatible(b) == b.is_compatible(a) == (merged == b.filled_from(a))


def test_partial_shapes_combine():
    a, b = Shape([None, 3]), Shape([2, -1])
    assert (a.refine(b), a.join(Shape([2, 3])), a.join(Shape([3]))) == (Shape([2, 3]), a, Shape())
    assert [a.is_compatible(other) for other in (b, Shape(), Shape([1, 4]), Shape([3]))] == [True, True, False, False]
    assert [TensorType(DType.FLOAT16, shape).nbytes for shape in (a, a.refine(b), Shape([]))] == [None, 12, 2]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [(1.5, "float32"), ([1, 2], "int32"), (np.ones(2), "float64"), (True, "bool"), ([b"a\0", b""], "string")],
)
def test_a_tensor_takes_tensorflows_default_dtypes(values, dtype):
    tensor = Tensor.of(values)
    assert (tensor.dtype, tensor.numpy().tolist()) == (DType(dtype), np.asarray(values, object).tolist())


@pytest.mark.parametrize(("data", "values"), [(b"", [0, 0, 0]), (b"\7", [7, 7, 7]), (b"\1\2", [1, 2, 2])])
def test_short_tensor_data_repeats(data, values):
    assert Tensor(DType.INT8, (3,), data).numpy().tolist() == values


def test_attributes_compare_by_type_and_bits():
    assert len({Attrs({"a": value}) for value in (1, True, 1.0, 0.0, -0.0, (1,))}) == 6
    assert Attrs({"a": float("nan"), "b": 1}) == Attrs({"b": 1, "a": float("nan")})


def test_a_value_is_parsed_from_its_last_colon():
    assert list(map(Value.parse, ["a", "a:2", "a:b:1", "a:b"])) == [("a", 0), ("a", 2), ("a:b", 1), ("a:b", 0)]
