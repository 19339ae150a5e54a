"""The memory that `passman opt` needs for a SavedModel with 2.2 GB of variables.

    python benchmarks/large_variables.py [--folder SCRATCH]

Needs 4.5 GB of disk, which it gives back. Numba's cache starts empty, since compiling adds to the peak. Exits with 1
if passman's peak resident size reaches 500 MB, or if the result answers otherwise than the original.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

MOST_BYTES = 500e6
TABLES, ROWS, WIDTH = 11, 390_625, 128  # 200 MB each
IDS = np.arange(0, ROWS, ROWS // 255, dtype=np.int32)


def save(folder: Path) -> None:
    """A recommender: large embedding tables, and a little arithmetic on what is looked up."""
    import tensorflow as tf

    model = tf.Module()
    model.tables = [tf.Variable(tf.random.stateless_uniform([ROWS, WIDTH], [n, 0], -1, 1)) for n in range(TABLES)]

    @tf.function(input_signature=[tf.TensorSpec([len(IDS)], tf.int32, "ids")], autograph=False)
    def score(ids: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = [tf.gather(table, ids) for table in model.tables]
        return {"score": tf.reduce_sum(tf.add_n([tf.tanh(row) * tf.sigmoid(row) + row for row in rows]), axis=1)}

    tf.saved_model.save(model, str(folder), score)


def answer(folder: Path) -> np.ndarray:
    import tensorflow as tf

    model = tf.saved_model.load(str(folder))
    return model.signatures["serving_default"](ids=tf.constant(IDS))["score"].numpy()


def peak_bytes_of_opt(source: Path, output: Path, cache: Path) -> int:
    command = [sys.executable, "-m", "passman", "opt", source, "-o", output]
    process = subprocess.Popen(command, env={**os.environ, "NUMBA_CACHE_DIR": str(cache)})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException("passman failed")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@click.command(help=__doc__)
@click.option("--folder", type=click.Path(exists=True, file_okay=False), help="Default: the temporary folder.")
def main(folder: str | None) -> None:
    # TensorFlow stays out of this process, whose size a child's peak would include.
    with tempfile.TemporaryDirectory(dir=folder) as scratch, multiprocessing.get_context("spawn").Pool(1) as pool:
        source, output = Path(scratch, "in"), Path(scratch, "out")
        pool.apply(save, [source])
        peak = peak_bytes_of_opt(source, output, Path(scratch, "kernels"))
        stored = sum(file.stat().st_size for file in (output / "variables").iterdir())
        before, after = pool.map(answer, [source, output])
    error = np.abs(after - before).max() / np.abs(before).max()
    verdict = "met" if peak < MOST_BYTES else "MISSED"
    print(f"{stored / 1e9:.2f} GB of variables: peak {peak / 1e6:.0f} MB; < 500: {verdict}. Relative error {error:.1g}")
    sys.exit(0 if peak < MOST_BYTES and error <= 1e-4 else 1)


if __name__ == "__main__":
    main()
