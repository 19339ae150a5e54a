"""Checkpoints, held against TensorFlow's in both directions."""

import struct
import tracemalloc

import cramjam
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passman import ir
from passman.ir.checkpoints import Checkpoint, encoding, slices, table

DTYPES = "bool int8 uint16 int32 int64 uint64 float16 float32 float64 complex64 complex128"
ARRAYS = {dtype: np.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES.split()} | {
    "scalar": np.float32(-0.0),
    "empty": np.zeros((0, 3), np.float32),
    "words/été": np.array([[b"", b"\0\xff"], [b"a" * 300, b"b"]], object),
    "word": np.array(b"one", object),
    "no words": np.zeros(0, object),
}
TABLE = np.arange(20_000 * 2, dtype=np.float32).reshape(20_000, 2)
SPECS = ["20000 2 0,63:-", "20000 2 63,1:-", "20000 2 64,8128:-", "20000 2 8192,11808:0,1", "20000 2 8192,11808:1,1"]


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def write(checkpoint, prefix):
    checkpoint.write(checkpoint.files_at(prefix))
    return Checkpoint.find(prefix)


def assert_reads_as_tensorflow(tf, prefix):
    theirs, ours = tf.train.load_checkpoint(str(prefix)), Checkpoint.find(prefix)
    assert ours.keys == theirs.get_variable_to_shape_map().keys()
    for key in ours.keys:
        assert ours.read(key) == ir.Tensor.of(theirs.get_tensor(key), ours.type(key).dtype)


@pytest.fixture(scope="module")
def sharded(tf, tmp_path_factory):
    """Three shards, over which one tensor is spread in slices."""
    folder = tmp_path_factory.mktemp("sharded")
    parts = [slices.part_of(ir.Tensor.of(TABLE), slices.parse(spec)).numpy() for spec in SPECS]
    tensors = [tf.constant(array, tf.string if array.dtype == object else None) for array in ARRAYS.values()]
    shards = [(list(ARRAYS), [""] * len(ARRAYS), tensors), (["table"] * 2, SPECS[:2], parts[:2])]
    shards.append((["table"] * 3, SPECS[2:], parts[2:]))
    prefixes = [str(folder / f"part{number}") for number in range(3)]
    for prefix, (names, specs, values) in zip(prefixes, shards, strict=True):
        tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=specs, tensors=values)
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=prefixes, destination_prefix=str(folder / "all"))
    return folder / "all"


def test_shards_slices_and_strings_are_read(tf, sharded):
    assert len(Checkpoint.find(sharded).files) == 4
    assert Checkpoint.find(sharded).read("table") == ir.Tensor.of(TABLE)
    assert_reads_as_tensorflow(tf, sharded)


def test_tensorflow_reads_what_was_written(tf, tmp_path):
    tensors = {key: ir.Tensor.of(array) for key, array in ARRAYS.items()}
    tensors |= {f"many/{number}": ir.Tensor.of(number) for number in range(1500)}  # more than one block holds
    terse = {"ones": ir.Tensor(ir.DType.BFLOAT16, (3,), b"\x80\x3f")}
    written = write(Checkpoint().with_tensors(tensors | terse), tmp_path / "out")
    assert {key: written.read(key) for key in tensors} == tensors
    assert tf.train.load_variable(str(tmp_path / "out"), "ones").tolist() == [1, 1, 1]
    write(written.without(terse), tmp_path / "plain")
    assert_reads_as_tensorflow(tf, tmp_path / "plain")


def test_a_change_keeps_the_rest(tf, sharded, tmp_path):
    before = Checkpoint.find(sharded)
    after = write(before.without(["bool"]).with_tensors({"int8": ir.Tensor.of([7])}), tmp_path / "out")
    assert before.keys - after.keys == {"bool"}
    assert [key for key in after.keys if after.read(key) != before.read(key)] == ["int8"]
    assert_reads_as_tensorflow(tf, tmp_path / "out")


def test_a_variant_is_copied_although_it_cannot_be_read(tf, tmp_path):
    iterator = iter(tf.data.Dataset.range(5))
    next(iterator)
    tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "in"))
    checkpoint = write(Checkpoint.find(tmp_path / "in").with_tensors({"new": ir.Tensor.of(1)}), tmp_path / "out")
    with pytest.raises(ir.ModelError, match="only TensorFlow can decode it"):
        list(map(checkpoint.read, checkpoint.keys))
    iterator = iter(tf.data.Dataset.range(5))
    tf.train.Checkpoint(iterator=iterator).read(str(tmp_path / "out"))
    assert next(iterator) == 1


def test_public_checkpoints_are_read_and_written(tf, public_graphs, tmp_path):
    indexes = sorted(public_graphs.rglob("*.index"))
    assert indexes
    for number, index in enumerate(indexes):
        assert_reads_as_tensorflow(tf, index.with_suffix(""))
        found = Checkpoint.find(index.with_suffix(""))
        write(found.with_tensors({key: found.read(key) for key in found.keys}), tmp_path / str(number))
        assert_reads_as_tensorflow(tf, tmp_path / str(number))


def test_a_snappy_block_is_read():
    def block(rows):
        packed = bytes(cramjam.snappy.compress_raw(table._encode_block(rows)))
        return packed + struct.pack("<BI", 1, encoding.checksum(packed, b"\1"))

    first = block([(b"key", b"value" * 50)])
    second = block([(b"key", bytes([0, len(first) - 5]))])
    footer = bytes([0, 0, len(first), len(second) - 5]).ljust(40, b"\0") + table.MAGIC
    assert table.decode(first + second + footer) == {b"key": b"value" * 50}


def test_only_what_is_asked_for_is_read(tmp_path):
    large = ir.Tensor(ir.DType.UINT8, (50_000_000,), b"")
    checkpoint = write(Checkpoint().with_tensors({"large": large, "small": ir.Tensor.of(3)}), tmp_path / "in")
    tracemalloc.start()
    assert (checkpoint.type("large"), checkpoint.read("small")) == (large.type, ir.Tensor.of(3))
    reading = tracemalloc.get_traced_memory()[1]
    write(checkpoint.without(["small"]), tmp_path / "out")
    writing = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert reading < 1e6
    assert writing < 40e6


@given(data=st.data(), suffix=st.sampled_from([".index", ".data-00000-of-00001"]))
def test_damage_is_an_error_that_names_the_file_and_never_a_wrong_value(data, suffix, tmp_path):
    tensors = {key: ir.Tensor.of(ARRAYS[key]) for key in ("float32", "words/été")}
    checkpoint, path = write(Checkpoint().with_tensors(tensors), tmp_path / "in"), tmp_path / f"in{suffix}"
    content = bytearray(path.read_bytes())
    position = data.draw(st.integers(0, len(content) - 1))
    content[position] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content[:position] if data.draw(st.booleans()) else content)
    try:
        assert {key: checkpoint.read(key) for key in checkpoint.keys} == tensors  # the footer has unused bytes
    except ir.ModelError as error:
        assert error.file == path
        assert "is damaged" in error.cause


@pytest.mark.parametrize(("content", "cause"), [(None, "cannot read it"), (b"version https://git-lfs", "Git LFS")])
def test_a_shard_that_is_not_there_is_named(content, cause, tmp_path):
    checkpoint = write(Checkpoint().with_tensors({"table": ir.Tensor.of(TABLE)}), tmp_path / "in")
    shard = tmp_path / "in.data-00000-of-00001"
    shard.write_bytes(content) if content else shard.unlink()
    with pytest.raises(ir.ModelError, match=f"00001: .*{cause}"):
        checkpoint.read("table")
    with pytest.raises(ir.ModelError, match="did you mean 'table'"):
        checkpoint.read("tabel")
