"""The stated limits, each refused before it costs much."""

import gzip
import os
import tracemalloc

import pytest
from formats import samples

import passman
from passman import ir
from passman.ir import calls
from passman.ir.formats import reading, writing


@pytest.fixture
def peak_bytes():
    ir.from_bytes(samples.canonical(samples.message("GraphDef")))  # loads the schemas
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def test_a_file_past_2_gb_is_not_read(tmp_path, peak_bytes):
    (tmp_path / "huge.pb").touch()
    os.truncate(tmp_path / "huge.pb", 2**31)  # sparse
    with pytest.raises(ir.ModelError, match="more than 2 GB"):
        ir.read(tmp_path / "huge.pb")
    assert peak_bytes() < 1e6


def test_a_gzip_file_that_unpacks_past_the_limit_is_not_held(tmp_path, monkeypatch, peak_bytes):
    monkeypatch.setattr(reading, "MAX_MESSAGE_BYTES", 20_000_000)
    (tmp_path / "bomb.pb.gz").write_bytes(gzip.compress(bytes(100_000)) * 1000)
    with pytest.raises(ir.ModelError, match="more than 2 GB"):
        ir.read(tmp_path / "bomb.pb.gz")
    assert peak_bytes() < 5e6


def test_a_result_past_2_gb_is_refused(tmp_path):
    weights = ir.Attrs({"dtype": ir.DType.UINT8, "value": ir.Tensor(ir.DType.UINT8, (2**20,), bytes(2**20))})
    module = ir.Module(ir.Graph(tuple(ir.Node(f"w{n}", "Const", attrs=weights) for n in range(2**11))))
    with pytest.raises(ir.ModelError, match=r"out\.pb: the result is larger than the 2 GB"):
        ir.write(module, tmp_path / "out.pb")
    assert not list(tmp_path.iterdir())


def test_text_too_large_to_read_back_is_not_written(tmp_path, monkeypatch):
    module = ir.from_bytes(samples.canonical(samples.message("GraphDef")))
    monkeypatch.setattr(writing, "MAX_MESSAGE_BYTES", len(ir.to_bytes(module)))
    ir.write(module, tmp_path / "out.pb")
    with pytest.raises(ir.ModelError, match="write it as binary"):
        ir.write(module, tmp_path / "out.pbtxt")


def field(number, payload):
    size, prefix = len(payload), bytearray([number << 3 | 2])
    while size > 127:
        prefix.append(size & 127 | 128)
        size >>= 7
    return bytes([*prefix, size]) + payload


def nested(depth, is_text):
    """A node whose attribute is a function, whose attribute is a function, and so on: three messages a level."""
    if is_text:
        attribute = 'attr { key: "_f" value { func { ' * depth + "} } }" * depth
        return f'node {{ name: "a" op: "NoOp" {attribute} }}'.encode()
    entry = b""
    for level in reversed(range(depth)):
        entry = field(2 if level else 5, field(1, b"_f") + field(2, field(10, entry)))
    return field(1, field(1, b"a") + field(2, b"NoOp") + entry)


@pytest.mark.parametrize("is_text", [False, True])
def test_messages_nest_at_most_100_deep(is_text, tmp_path):
    (tmp_path / "deep.pb").write_bytes(nested(30, is_text))
    assert ir.to_bytes(ir.read(tmp_path / "deep.pb")) == nested(30, is_text=False)
    for depth in (35, 2000):
        (tmp_path / "deep.pb").write_bytes(nested(depth, is_text))
        with pytest.raises(ir.ModelError, match="100"):
            ir.read(tmp_path / "deep.pb")


def optimise(text, tmp_path):
    (tmp_path / "in.pbtxt").write_text(text)
    module = ir.read(tmp_path / "in.pbtxt")
    calls.check_calls(module)
    return passman.PassManager().run(module).module


def test_calls_nest_at_most_100_deep(tmp_path):
    def chain(depth):
        return samples.calls(*(f"f{n}" for n in range(1, depth)), "Neg")

    assert "Neg" in {node.op for body in optimise(chain(100), tmp_path).bodies() for node in body}
    with pytest.raises(ir.ModelError, match="calls nest more than 100 deep"):
        optimise(chain(101), tmp_path)


def test_a_constant_that_would_unpack_to_terabytes_stays_small(tmp_path):
    constant = """node { name: "huge" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } } attr {
        key: "value" value { tensor { dtype: DT_FLOAT float_val: [1, 2] tensor_shape {
            dim { size: 1000000000000 } dim { size: 2 } } } } } }"""
    uses = samples.node("negated", "Neg", "huge") + samples.node("output", "Mul", "negated", "input")
    assert len(ir.to_bytes(optimise(samples.INPUT + constant + uses, tmp_path))) < 10_000


def test_variables_are_copied_without_being_held(tmp_path, peak_bytes):
    shard = "variables/variables.data-00000-of-00001"
    os.truncate(samples.saved_model(tmp_path / "in") / shard, 30_000_000)
    ir.write(ir.read(tmp_path / "in"), tmp_path / "out")
    assert (tmp_path / "out" / shard).stat().st_size == 30_000_000
    assert peak_bytes() < 5e6
