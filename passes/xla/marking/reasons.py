"""Why a node is in an XLA cluster, or is not. Every template may use `{op}`."""

from passman.remarks import Reason

CLUSTERED = Reason("clustered", "it is in XLA cluster {cluster}, of {size} nodes{border}")

# It cannot be compiled.
UNKNOWN_OP = Reason("unknown-op", "passman does not know the op {op}, so it assumes that XLA cannot compile it")
NO_KERNEL = Reason("no-xla-kernel", "XLA has no {device_type} kernel for {op}")
DTYPE = Reason(
    "unsupported-dtype",
    "XLA's {device_type} kernel for {op} does not take {dtypes}",
    "cast to a type that XLA supports",
)
INPUT = Reason("input", "it is an input, whose value comes from outside")
OUTPUT = Reason("output", "it only hands a result to the caller")
CONTROL_FLOW = Reason(
    "dataflow-control",
    "{op} belongs to a Switch/Merge branch or loop, which XLA cannot compile",
    "build the model with functional control flow (If, While), as tf.function does",
)
STRING_CONSTANT = Reason("string-constant", "XLA has no string constants")
FORWARDS_REFERENCE = Reason(
    "forwards-reference",
    "its output is an alias of a reference variable, and XLA would hand on a copy",
    "use resource variables",
)
SHARED_BUFFER = Reason("shared-buffer", "its output must live in a buffer that another node provides")
STATEFUL_RANDOM = Reason(
    "stateful-random", "under XLA, {op} would ignore its seed", "use the stateless random ops of tf.random"
)
CHECK = Reason("check", "XLA would drop the check that {op} makes", "remove the check if it is not needed")
STACK_OR_ARRAY = Reason(
    "stack-or-array",
    "{op} uses a stack or a TensorArray, which cannot enter or leave an XLA cluster",
    "build the model with functional control flow, and set tensor_lists=true",
)
VARIANT = Reason(
    "variant", "{op} takes or gives a variant, such as a tensor list", "for a tensor list, set tensor_lists=true"
)
RESOURCE_IN_CALL = Reason(
    "resource-in-call", "it uses a resource inside a called function", "inline the call, or read the variable before it"
)
INACCURATE = Reason("inaccurate", "XLA's {op} is less accurate than TensorFlow's")
SLOW = Reason("slow", "XLA's {op} is much slower than TensorFlow's")
NEVER_CLUSTERED = Reason("never-clustered", "TensorFlow never auto-clusters {op}")
CALLEE = Reason("callee", "it runs function {function!r}, whose node {node!r} cannot be compiled: {why}", "{advice}")
MISSING_CALLEE = Reason("missing-callee", "it runs function {function!r}, which the model does not hold")
CALL_DEPTH = Reason("call-depth", "it runs function {function!r}, which recurses or nests calls over {limit} deep")
STATEFUL_CONSTANT = Reason(
    "stateful-constant",
    "another op needs its value at compile time, and XLA cannot work out a stateful op then",
    "compute shapes and axes from constants and other shapes",
)
LOOP_CONSTANTS = Reason("loop-constants", "it ties constants to a loop, and compiled with them it would delay the body")
DEVICE_TYPE = Reason("no-xla-device", "XLA cannot compile for its device, {device}", "place it on a CPU or a GPU")

# It is not wanted.
ALREADY_COMPILED = Reason("already-compiled", "it is a call with _XlaMustCompile, which is compiled as it stands")
OPTED_OUT = Reason("opted-out", "it, or the function that it calls, has _XlaCompile=false", "remove that attribute")
OUTSIDE_COMPILATION = Reason("outside-compilation", "_XlaOutsideCompilation asks for it to run outside XLA")
NOT_REQUESTED = Reason(
    "not-requested",
    "the JIT is off for {device_type}, and it does not have _XlaCompile=true",
    "set jit=on, or build it in a jit scope",
)
NOT_INCLUDED = Reason("not-included", "it matches nothing in the option {option}", "widen {option}")
EXCLUDED = Reason("excluded", "it matches the option {option}", "narrow {option}")
EXCLUDED_IN_CALLEE = Reason(
    "excluded-in-callee", "it runs a function with a node that matches the option {option}", "narrow {option}"
)
OUT_OF_FUEL = Reason("out-of-fuel", "the fuel ran out before it", "raise fuel")

# Its tensor list cannot be compiled.
LIST_ESCAPES = Reason(
    "list-escapes",
    "its tensor list is also used by {node!r}, outside the XLA cluster that it would join",
    "make all that lies between the users of the list compilable",
)
LIST_SIZE = Reason(
    "list-size",
    "XLA needs the size and element shape of a tensor list when it compiles, and {node!r} does not give them",
    "give the loop maximum_iterations, and size its lists from constants and shapes",
)
LOOP_VARYING_CONSTANT = Reason(
    "loop-varying-constant", "its body needs loop variable {position} at compile time, but the loop changes it"
)

# It could be compiled, but has too little company.
_SMALL = "its group is too small ({size} of the {min_size} ops needed)"
_APART = f"{_SMALL}, and cannot join {{neighbour!r}}: {{why}}"
TOO_SMALL = Reason("too-small", f"{_SMALL}, and no neighbour can be compiled", "lower min_size")
CYCLE = Reason("cycle", _APART, "make the nodes on that path compilable, or lower min_size")
DEADNESS = Reason("deadness", _APART, "build the model with functional control flow, or lower min_size")
RESOURCE_ORDER = Reason("resource-order", _APART, "read variables before writing any, or lower min_size")
DEVICES = Reason("devices", _APART, "place them on one device, or lower min_size")
REMOTE_INPUT = Reason("remote-input", _APART, "place them and their inputs on one device, or lower min_size")
SCOPE = Reason("scope", _APART, "build them in one jit scope, or lower min_size")
MAX_SIZE = Reason("max-size", _APART, "raise max_size, or lower min_size")

# It was taken out again.
LARGE_CONSTANT = Reason("large-constant", "it is a large constant that is also used outside its XLA cluster")
FILL_USED_OUTSIDE = Reason("fill-used-outside", "it is a Fill that is used only outside its XLA cluster")
HOST_COPY = Reason("host-copy", "it computes in host memory what is needed there outside its XLA cluster")
RECOMPILES = Reason("recompiles", "outside, it spares its XLA cluster a compilation for each value of its inputs")
ROOT_SHAPE = Reason("root-shape", "it reads the shape of a value from outside, which then need not enter XLA")

# Its whole body is left alone.
FRAME_CYCLE = Reason(
    "frame-cycle",
    "nothing in this graph is clustered, because a path leaves a loop and enters it again: {path}",
    "give each loop a frame name of its own",
)
FRAME_MISMATCH = Reason("frame-mismatch", "nothing in this graph is clustered, because {node!r} mixes loop frames")
COMPILED_BODY = Reason("compiled-body", "its function runs only as part of code that is compiled")
FOREIGN_BODY = Reason(
    "foreign-body", "its function belongs to an op, such as a tf.data one, that does not simply run it"
)
JIT_OFF = Reason("jit-off", "the JIT is off", "set jit=on")
