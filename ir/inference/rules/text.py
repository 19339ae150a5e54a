"""Strings, parsers, files and summaries."""

from __future__ import annotations

from passman.ir.inference.fact import Dims, Fact
from passman.ir.inference.rules.dimensions import broadcast, total
from passman.ir.inference.table import Op, Result, rule
from passman.ir.types import Shape


@rule(
    "AsString DecodeBase64 DecodeCompressed EncodeBase64 RegexFullMatch RegexReplace StaticRegexFullMatch",
    "StaticRegexReplace StringLength StringLower StringStrip StringToHashBucket StringToHashBucketFast",
    "StringToHashBucketStrong StringToNumber StringUpper UnicodeScript UnicodeTranscode DecodeJSONExample",
)
def _each_string(op: Op, x: Fact, *parameters: Fact) -> Result:
    return x.shape


@rule("StringJoin Substr")
def _several_strings(op: Op, *inputs: Fact) -> Result:
    return broadcast(*(x.dims for x in inputs))


@rule(
    "ShardedFilename ShardedFilespec ReadFile StringFormat SerializeTensor ScalarSummary HistogramSummary ImageSummary",
    "AudioSummary AudioSummaryV2 MergeSummary TensorSummary TensorSummaryV2",
)
def _one_string(op: Op, *inputs: Fact) -> Result:
    return ()


@rule("MatchingFiles")
def _file_names(op: Op, pattern: Fact) -> Result:
    return (None,)


@rule("StringSplit StringSplitV2")
def _split(op: Op, x: Fact, separator: Fact) -> Result:
    return [(None, 2), (None,), (2,)]


@rule("DecodeRaw DecodePaddedRaw")
def _decode_raw(op: Op, x: Fact, *length: Fact) -> Result:
    return (*x.dims, None)


@rule("DecodeCSV")
def _decode_csv(op: Op, records: Fact, *defaults: Fact) -> Result:
    return [records.shape] * op.outputs


@rule("ParseExample ParseExampleV2 ParseSingleExample")
def _parse_example(op: Op, serialized: Fact, *keys: Fact) -> Result:
    batch = serialized.ranked(1) if op.name == "ParseExample" else serialized.shape.dims
    rank, sparse = None if batch is None else len(batch) + 1, len(op["sparse_types"])
    dense = [_batched(batch, shape) for shape in op["dense_shapes"]]
    splits = total(batch[0], 1) if batch else None
    ragged = [(size,) for size in (None, splits) for _ in op.attrs.get("ragged_value_types", ())]
    return [*[(None, rank)] * sparse, *[(None,)] * sparse, *[(rank,)] * sparse, *dense, *ragged]


def _batched(batch: Dims | None, shape: Shape) -> Dims | None:
    return None if batch is None or shape.dims is None else batch + shape.dims
