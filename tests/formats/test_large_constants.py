"""Large constants bypass the protobuf library. What is read and written must not show it."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sketches import call, function
from support import build

import passman
from passman import ir
from passman.ir.wire import schema, weights

ROW = np.arange(2048, dtype=np.float32)


@pytest.fixture(autouse=True, scope="module")
def _search_every_message():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "WORTH_SEARCHING", 0)
        yield


def model():
    def make(e):
        inner = function("inner", lambda e, a: e.add("Mul", a, e.constant(ROW + 1, name="inside")))
        return call(e, inner, e.add("AddV2", e.constant(ROW, name="one"), e.constant(ROW, name="twin")))

    return build(make)


def without_the_bypass(work):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "LARGE", 2**40)
        return work()


@pytest.mark.parametrize("container", ir.Container)
def test_the_bytes_are_those_of_the_library(container):
    data = ir.to_bytes(model(), container)
    assert data == without_the_bypass(lambda: ir.to_bytes(model(), container))
    read = ir.from_bytes(data, container)
    assert read == without_the_bypass(lambda: ir.from_bytes(data, container))
    assert read.graph["one"].attrs is read.graph["twin"].attrs
    assert ir.to_bytes(read, container) == without_the_bypass(lambda: ir.to_bytes(read, container))


def test_another_meta_graph_and_an_unusual_tensor_keep_their_bytes():
    saved = schema.message("SavedModel").FromString(ir.to_bytes(model(), ir.Container.SAVED_MODEL))
    saved.meta_graphs.add(graph_def=saved.meta_graphs[0].graph_def, meta_info_def={"tags": ["train"]})
    next(n for n in saved.meta_graphs[0].graph_def.node if n.name == "one").attr["value"].tensor.version_number = 3
    read = ir.from_bytes(saved.SerializeToString(), ir.Container.SAVED_MODEL)
    assert type(saved).FromString(ir.to_bytes(read, ir.Container.SAVED_MODEL)) == saved


@given(st.data())
def test_a_damaged_file_reads_as_it_would_without_the_bypass(draw):
    data = bytearray(ir.to_bytes(model()))
    start = data.index(ROW.tobytes())
    data[draw.draw(st.integers(0, start))] = draw.draw(st.integers(0, 255))

    def outcome():
        try:
            return ir.from_bytes(bytes(data))
        except ir.ModelError:
            return None

    assert outcome() == without_the_bypass(outcome)


def test_writing_copies_no_weights(tmp_path):
    module = build(lambda e: e.constant(np.arange(2**22, dtype=np.float32)))
    tracemalloc.start()
    passman.write(module, tmp_path / "out.pb")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "out.pb").stat().st_size / 4
