"""Model files for the tests of the formats and the command line, made with protobuf alone."""

import gzip

from google.protobuf import text_format

from passman.ir.wire import schema

FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
INPUT = """node {
  name: "input" op: "Placeholder"
  attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: -1 } dim { size: 2 } } } }
}
"""
UNKNOWN_FIELD = b"\xfa\x3e\x05later"  # number 1007

# Much that a careless writer would normalise: spellings of inputs and devices, defaults, a short list of elements.
GRAPH = f"""{INPUT}
node {{
  name: "scale" op: "Const" device: "/cpu:0"
  attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
  attr {{ key: "value" value {{ tensor {{
    dtype: DT_FLOAT tensor_shape {{ dim {{ size: 2 }} dim {{ size: 2 }} }} float_val: 1.5 float_val: -0.0
  }} }} }}
  experimental_debug_info {{ original_node_names: "échelle" }}
}}
node {{
  name: "product" op: "MatMul" input: "input:0" input: "scale" input: "^scale" {FLOAT}
  attr {{ key: "transpose_a" value {{ b: false }} }}
  attr {{ key: "_class" value {{ list {{ s: "loc:@scale" }} }} }}
}}
node {{ name: "custom" op: "Sharpen" input: "product" attr {{ key: "raw" value {{ s: "\\377\\000" }} }} }}
node {{ name: "head/output" op: "twice" input: "custom:1" }}
library {{ function {{
  signature {{ name: "twice" input_arg {{ name: "a" type: DT_FLOAT }} output_arg {{ name: "r" type: DT_FLOAT }} }}
  node_def {{ name: "sharp" op: "Sharpen" input: "a:0" }}
  node_def {{ name: "sum" op: "AddV2" input: "sharp:edges:0" input: "sharp:image:0" {FLOAT} }}
  ret {{ key: "r" value: "sum:z" }}
}} }}
versions {{ producer: 1205 min_consumer: 12 }}
"""
META_GRAPH = f"""
meta_info_def {{ tags: "serve" tensorflow_version: "2.9.1" }}
graph_def {{ {GRAPH} }}
collection_def {{ key: "outputs" value {{ node_list {{ value: "product:0" }} }} }}
collection_def {{ key: "notes" value {{ bytes_list {{ value: "\\001\\002" }} }} }}
signature_def {{ key: "serving_default" value {{
  inputs {{ key: "pixels" value {{ name: "input:0" dtype: DT_FLOAT tensor_shape {{ unknown_rank: true }} }} }}
  outputs {{ key: "scores" value {{ name: "head/output:0" dtype: DT_FLOAT }} }}
}} }}
"""
SAVED_MODEL = f"saved_model_schema_version: 1 meta_graphs {{ {META_GRAPH} }}"
TEXTS = {"GraphDef": GRAPH, "MetaGraphDef": META_GRAPH, "SavedModel": SAVED_MODEL}
COMPANIONS = {
    "variables/variables.index": b"index",
    "variables/variables.data-00000-of-00001": bytes(range(256)) * 64,
    "assets/vocabulaire été.txt": b"un\r\ndeux\n",
    "assets.extra/warmup/requests": b"",
    "tfhub_module.pb": b"\x08\x03",
}


def message(kind, text=None):
    return text_format.Parse(text or TEXTS[kind], schema.message(kind)(), descriptor_pool=schema.pool())


def store(content, path, is_text=False):
    data = text_format.MessageToString(content).encode() if is_text else content.SerializeToString()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def load(kind, path, is_text=False):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return message(kind, data.decode()) if is_text else schema.message(kind).FromString(data)


def canonical(content):
    """Equal for equal messages. Unlike `==`, it tells -0.0 from 0.0, and takes NaN for itself."""
    return content.SerializeToString(deterministic=True)


def saved_model(folder, content=None):
    store(content or message("SavedModel"), folder / "saved_model.pb")
    for name, data in {**COMPANIONS, "fingerprint.pb": b"\x08\x01"}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def node(name, op, *inputs):
    return f"node {{ name: {name!r} op: {op!r} input: {list(inputs)} {FLOAT} }}\n"


def calls(*callees):
    """A graph that calls f0, and functions f0, f1 and so on that each run the op or function given for them."""
    functions = (
        f"""function {{
          signature {{ name: "f{n}"
            input_arg {{ name: "a" type: DT_FLOAT }} output_arg {{ name: "y" type: DT_FLOAT }} }}
          node_def {{ name: "call" op: "{callee}" input: "a" {FLOAT * (callee == "Neg")} }}
          ret {{ key: "y" value: "call:y:0" }}
        }}"""
        for n, callee in enumerate(callees)
    )
    return f'{INPUT} node {{ name: "output" op: "f0" input: "input" }} library {{ {"".join(functions)} }}'
