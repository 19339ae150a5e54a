"""What a result costs where its variants cannot run. Exits with 1 on a miss.

python benchmarks/fallback.py speed ZOO [NAME ...]   with XLA disabled, and at a batch size that was not declared
python benchmarks/fallback.py memory                 over 1,000 shapes that were not declared
"""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np
from models import Model, find, print_header, print_row

LEAST_SPEED, MOST_SIZE, MOST_GROWTH_MB = 0.95, 1.25, 10
SMALL_BYTES = 1e6  # a smaller file holds no weights, and an unrolled loop or a variant multiplies its size


def apart(function: Callable, *arguments: object):
    """Call it in a new process, since TensorFlow gives no memory back."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def with_open_batch(model: Model, folder: Path) -> Model:
    """The zoo's SavedModels take any batch size, but its graphs must be traced again."""
    if model.path.is_dir():
        return model
    import zoo

    zoo.write(folder, model.name, lambda: (zoo.MODELS[model.name](None)[0], model.interface))
    return Model(folder / model.path.name, model.interface)


def over_plain(original: Path, result: Path, interface: dict) -> tuple[float, float]:
    """The result's speed and its error."""
    from referee import Runner, compare

    plain, ours = compare({str(path): Runner(path, interface) for path in (original, result)}).values()
    return plain["step_ms"] / ours["step_ms"], ours["error"]


def over_plain_without_xla(original: Path, result: Path, interface: dict) -> tuple[float, float]:
    import referee  # noqa: F401 - it sets TensorFlow's flags
    from serving import without_xla

    with without_xla():
        return over_plain(original, result, interface)


def one_row_more(interface: dict) -> dict:
    feeds = interface["feeds"].items()
    return interface | {"feeds": {k: v | {"shape": [v["shape"][0] + 1, *v["shape"][1:]]} for k, v in feeds}}


def size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("zoo", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
def speed(zoo: Path, names: tuple[str, ...]) -> None:
    is_met = True
    print_header("model", "XLA disabled", "undeclared shape", "error", "size")
    for model in find(zoo, names):
        with tempfile.TemporaryDirectory() as scratch:
            fixed, opened = model.optimise(Path(scratch, "fixed")), apart(with_open_batch, model, Path(scratch))
            disabled = apart(over_plain_without_xla, model.path, fixed, model.interface)
            other = apart(
                over_plain, opened.path, opened.optimise(Path(scratch, "open")), one_row_more(model.interface)
            )
            (speeds, errors), growth = zip(disabled, other, strict=True), size(fixed) / size(model.path)
        print_row([model.name, *speeds, f"{max(errors):.0e}", growth])
        is_met &= (
            min(speeds) >= LEAST_SPEED
            and max(errors) <= 1e-4
            and (growth <= MOST_SIZE or size(model.path) < SMALL_BYTES)
        )
    print(f"targets: speed >= {LEAST_SPEED}, error <= 1e-4, size <= {MOST_SIZE} from 1 MB", "" if is_met else "MISSED")
    sys.exit(not is_met)


def write_text_model(folder: Path) -> Model:
    import zoo

    def make() -> zoo.Built:
        graph, _ = zoo.frozen(zoo.transformer(2, 64, None), None)
        return graph, {
            "feeds": {"input:0": {"dtype": "int32", "shape": [4, 32]}},
            "fetches": ["Identity:0"],
            "init": None,
        }

    zoo.write(folder, "text", make)
    return find(folder)[0]


def resident_mb(path: Path, interface: dict) -> list[float]:
    """After the declared shape, and after each 500 others. The largest comes first, to size the allocator's pool."""
    from referee import Runner

    runner, figures = Runner(path, interface), []
    shapes = [(batch, length) for batch in range(10, 0, -1) for length in range(132, 32, -1)]
    for done, shape in enumerate([shapes[0], *shapes]):
        runner.session.run(runner.fetches, {"input:0": np.ones(shape, np.int32)})
        if done % 500 == 0:
            figures.append(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6)
    return figures


@main.command()
def memory() -> None:
    excesses = []
    with tempfile.TemporaryDirectory() as scratch:
        model = apart(write_text_model, Path(scratch))
        result = model.optimise(Path(scratch, "result"), "--pipeline=clean-up,compile")
        assert b"_XlaMustCompile" in result.read_bytes()
        print_header("resident, MB", "at first", "after 500 shapes", "after 1,000")
        for setting, title in enumerate(["oneDNN off", "oneDNN on"]):  # it caches a kernel for each recent shape
            os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(setting)
            plain, ours = (apart(resident_mb, path, model.interface) for path in (model.path, result))
            print_row([f"plain, {title}", *map(round, plain)])
            print_row([f"optimised, {title}", *map(round, ours)])
            excesses.append((ours[-1] - ours[0]) - (plain[-1] - plain[0]))
    excess = max(excesses)
    print(f"growth beyond plain's: {excess:.0f} MB (<= {MOST_GROWTH_MB})", "MISSED" * (excess > MOST_GROWTH_MB))
    sys.exit(excess > MOST_GROWTH_MB)


if __name__ == "__main__":
    main()
