"""Graphs for the placer: a few small ones, and random ones with pins, `_class`, variables and nested calls."""

import attrs
from hypothesis import strategies as st
from support import TASK, devices

from passman import ir
from passman.ir import DType

F, S, R, V = DType.FLOAT32, DType.STRING, DType.RESOURCE, DType.VARIANT
REF = "ref"


def tied(*names):
    return {"_class": tuple(f"loc:@{name}" for name in names)}


def variable(e, name="v", device="", **more):
    return e.add("VarHandleOp", name=name, device=device, **VARIABLE, **more)


def sparse_update(e):
    """A table pinned to a GPU, a gather, and an update that only a CPU can do."""
    table, x, ids = variable(e, "table", "/gpu:0"), e.constant(1.0), e.constant([0], DType.INT32)
    gather = e.add("ResourceGather", table, ids, dtype=F, name="gather")
    slots = variable(e, "ms"), variable(e, "mom")
    return [e.add("ResourceSparseApplyRMSProp", table, *slots, x, x, x, x, gather, ids, name="update")]


ONE_TASK = ["/cpu:0", "/device:CPU:0", "/gpu:0", "/device:GPU:1", "/device:GPU", "/device:*:1", TASK + "GPU:1"]
ABSENT = ["/gpu:7", "/device:TPU:0", "/job:elsewhere", "/job:localhost/task:3/cpu:0"]
TWO_JOBS = ["/job:ps", "/job:worker", "/job:worker/task:1", "/task:1/gpu:0", "/job:ps/cpu:0", "/gpu:0", "/cpu:0"]
CLUSTERS = [
    (devices("CPU:0", "GPU:0", "GPU:1"), ONE_TASK * 3 + ABSENT),
    (devices("CPU:0", "GPU:0", "GPU:1"), ONE_TASK),
    (devices("CPU:0"), ["/cpu:0", "/gpu:0", "/cpu:1"]),
    (devices("CPU:0", "CPU:10", "CPU:2"), ["/cpu:10", "/cpu:2", "/device:CPU"]),
    (
        devices(
            "/job:ps/replica:0/task:0/device:CPU:0",
            *(f"/job:worker/replica:0/task:{task}/device:{kind}:0" for task in (0, 1) for kind in ("CPU", "GPU")),
        ),
        TWO_JOBS,
    ),
]

VARIABLE = {"dtype": F, "shape": [2]}
LIST = {"element_dtype": S}
# An op, the kinds of its inputs and outputs, and its attributes.
OPS = [
    ("Placeholder", [], [F], {"dtype": F}),
    ("Placeholder", [], [S], {"dtype": S}),
    ("VarHandleOp", [], [R], VARIABLE),
    ("VariableV2", [], [REF], VARIABLE),
    ("Neg", [F], [F], {}),
    ("AddV2", [F, F], [F], {}),
    ("Identity", [F], [F], {}),
    ("Identity", [R], [R], {}),
    ("Identity", [V], [V], {}),
    ("IdentityN", [R, R], [R, R], {}),
    ("Shape", [F], [], {}),
    ("Size", [F], [], {}),
    ("AsString", [F], [S], {}),  # CPU only
    ("StringToNumber", [S], [F], {}),
    ("NoOp", [], [], {}),
    ("ReadVariableOp", [R], [F], {"dtype": F}),
    ("AssignVariableOp", [R, F], [], {}),
    ("ResourceApplyProximalGradientDescent", [R, F, F, F, F], [], {}),  # CPU only
    ("ResourceApplyMomentum", [R, R, F, F, F], [], {}),
    ("Assign", [REF, F], [REF], {}),
    ("RefIdentity", [REF], [REF], {}),
    ("Neg", [REF], [F], {}),
    ("OptionalFromValue", [F], [V], {}),  # the CPU kernel has priority
    ("OptionalHasValue", [V], [], {}),
    ("TensorDataset", [F], [V], {"output_shapes": [[2]]}),
    ("TensorListPushBack", [V, S], [V], LIST),
    ("TensorListPushBack", [V, F], [V], {}),
    ("TensorListLength", [V], [], {}),
]
GPU_ONLY = ("NcclAllReduce", [F], [F], {"reduction": "sum", "num_devices": 1, "shared_name": "s"})
SOURCES = {F: OPS[0], S: OPS[1], R: OPS[2], REF: OPS[3], V: next(op for op in OPS if op[0] == "OptionalFromValue")}


class Builder:
    def __init__(self, random, module, pins):
        self.random, self.module, self.pins, self.edit = random, module, pins, module.body().edit()
        self.values, self.names = {}, []
        self.pinning, self.tying = random.choice([0.1, 0.3, 0.6]), random.choice([0, 0.1, 0.3])

    def value(self, kind):
        if kind not in self.values or self.random.random() < 0.15:
            self.add(*SOURCES[kind])
            return self.values[kind][-1]
        return self.random.choice(self.values[kind])

    def add(self, op, inputs, outputs, given):
        random, inputs = self.random, [self.value(kind) for kind in inputs]
        pin = random.choice(self.pins) if random.random() < self.pinning else ""
        controls = [random.choice(self.names)] if self.names and random.random() < 0.1 else []
        node = self.edit.add(op, *inputs, name=f"n{len(self.names)}", device=pin, controls=controls, **given)
        self.names.append(node.name)
        for port, kind in enumerate(outputs):
            self.values.setdefault(kind, []).append(node.output(port))

    def call(self):
        callee = self.random.choice(list(self.module.functions.values())).definition
        inputs, outputs = ([arg.dtype for arg in args] for args in (callee.inputs, callee.outputs))
        if self.random.random() < 0.15:
            self.add(callee.name, inputs, outputs, {})
        else:
            self.add("StatefulPartitionedCall", inputs, outputs, {"f": callee.name, "Tout": outputs})

    def grow(self, size):
        for _ in range(size):
            roll = self.random.random()
            if roll < 0.2 and self.module.functions:
                self.call()
            else:
                self.add(*(GPU_ONLY if roll > 0.98 else self.random.choice(OPS)))

    def nodes(self):
        """With ties added and the order shuffled, since TensorFlow's answers depend on it."""
        for name in self.names:
            if self.random.random() < self.tying:
                others = self.random.choices(self.names, k=self.random.randint(1, 2))
                self.edit.update(name, attrs=self.edit.node(name).attrs | tied(*others))
        nodes = list(self.edit.graph())
        params, rest = [n for n in nodes if n.op == "_Arg"], [n for n in nodes if n.op != "_Arg"]
        if self.random.random() < 0.5:
            self.random.shuffle(rest)
        return (*params, *rest)


def function(random, module, pins):
    builder = Builder(random, module, pins)
    for position in range(random.randint(1, 3)):
        kind = random.choice([R, R, F])
        param = builder.edit.insert(ir.Function.parameter(f"p{position}", kind, position))
        builder.values.setdefault(kind, []).append(param.output())
    builder.grow(random.randint(0, 4))
    results = [(builder.value(kind), kind) for kind in random.choices([R, R, F], k=random.randint(1, 3))]
    return ir.Function.build(f"f{len(module.functions)}", builder.nodes(), results, is_stateful=True)


def case(random):
    """A module, and devices to place it on."""
    cluster, pins = random.choice(CLUSTERS)
    module = ir.Module()
    for _ in range(random.randint(0, 3)):
        module = module.with_functions([function(random, module, pins)])
    builder = Builder(random, module, pins)
    builder.grow(random.randint(1, 12))
    return ir.from_bytes(ir.to_bytes(attrs.evolve(module, graph=ir.Graph(builder.nodes())))), cluster


cases = st.randoms(use_true_random=True).map(case)
