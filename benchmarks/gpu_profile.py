"""Hold a GPU's datasheet profile against the real card.

    python benchmarks/gpu_profile.py predict h100 > predicted.json    # anywhere; needs passman
    python benchmarks/gpu_profile.py measure predicted.json           # on the card; needs only PyTorch

PyTorch stands in for TensorFlow: both call cuBLAS and cuDNN. So this checks the rates, not TensorFlow's own overheads.
"""

import json
import statistics
import sys
import time
from pathlib import Path

SAME = {"strides": [1, 1, 1, 1], "padding": "SAME"}
CASES = [
    *(("MatMul", dtype, [(n, n), (n, n)]) for dtype in ("float32", "float16") for n in (256, 1024, 4096, 8192)),
    ("MatMul", "float64", [(4096, 4096), (4096, 4096)]),
    ("MatMul", "float32", [(16, 8192), (8192, 8192)]),
    ("Conv2D", "float32", [(64, 56, 56, 64), (3, 3, 64, 64)]),
    ("Conv2D", "float32", [(64, 14, 14, 256), (3, 3, 256, 256)]),
    ("Conv2D", "float16", [(64, 28, 28, 128), (1, 1, 128, 512)]),
    *(("AddV2", "float32", [(n,), (n,)]) for n in (1 << 10, 1 << 22, 1 << 28)),
    ("Tanh", "float32", [(1 << 26,)]),
    ("Softmax", "float32", [(32768, 1024)]),
]


def predict(profile: str) -> list[float]:
    from passman import ir
    from passman.clusters.virtual import VirtualCluster

    def seconds(op: str, dtype: str, shapes: list[tuple[int, ...]]) -> float:
        edit = ir.Module().body().edit()
        inputs = [edit.add("Placeholder", dtype=dtype, shape=shape) for shape in shapes]
        edit.add(op, *inputs, **(SAME if op == "Conv2D" else {}))
        timeline = VirtualCluster([f"GPU:0={profile}"]).run(edit.finish()).timeline
        return sum(span.seconds for span in timeline if span.op == op)

    return [seconds(*case) for case in CASES]


def measure(op: str, dtype: str, shapes: list[tuple[int, ...]]) -> float:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True  # as TensorFlow has it
    torch.backends.cudnn.benchmark = True
    inputs = [torch.randn(shape, dtype=getattr(torch, dtype), device="cuda") for shape in shapes]
    if op == "Conv2D":
        inputs = [inputs[0].permute(0, 3, 1, 2), inputs[1].permute(3, 2, 0, 1).to(memory_format=torch.channels_last)]
    run = {
        "MatMul": torch.matmul,
        "Conv2D": lambda x, w: torch.nn.functional.conv2d(x, w, padding="same"),
        "AddV2": torch.add,
        "Tanh": torch.tanh,
        "Softmax": lambda x: torch.softmax(x, -1),
    }[op]
    samples = []
    for _ in range(8):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(30):
            run(*inputs)
        torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) / 30)
    return statistics.median(samples[1:])


def compare(predicted: list[float]) -> None:
    factors = []
    for case, guess in zip(CASES, predicted, strict=True):
        real = measure(*case)
        factors.append(max(real / guess, guess / real))
        print(f"{case!s:70} predicted {1e6 * guess:8.1f} us, measured {1e6 * real:8.1f} us, {real / guess:5.2f}")
    print(f"off by a factor of {statistics.median(factors):.2f} in the median, and {max(factors):.2f} at worst")


if __name__ == "__main__":
    if sys.argv[1] == "predict":
        print(json.dumps(predict(sys.argv[2])))
    else:
        compare(json.loads(Path(sys.argv[2]).read_text()))
