"""How long `passman fuzz` takes to catch and shrink each planted bug, and `passman reduce` to shrink a real model.

python benchmarks/fuzzing.py [--seeds N] [--zoo FOLDER] [--twins]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import planted
import rewrites
from timing import timed

import passman
from passman import testing
from passman.pipelines.adapting import pass_class

SECONDS = 60
MISSED = sys.maxsize  # in place of a count of nodes
PLANTED = Path(planted.__file__).resolve()
ON_RESNET = f"inline,{PLANTED}:inline_padding{{planted}},fold-constants,prune"


def caught(pass_, seed):
    try:
        testing.fuzz(pass_, seed=seed, seconds=SECONDS)
    except testing.Failure as failure:
        return failure.nodes
    except testing.NeverFired:
        pass
    return MISSED


def planted_bugs(seeds):
    print("| bug | median, s | slowest, s | most nodes |\n|---|--:|--:|--:|")
    for source in [*planted.PASSES, *rewrites.PASSES]:
        pass_ = pass_class(source)(planted=True)
        seconds, nodes = zip(*(timed(lambda seed=seed, p=pass_: caught(p, seed)) for seed in range(seeds)), strict=True)
        left = f"missed {nodes.count(MISSED)} times" if MISSED in nodes else max(nodes)
        print(f"| {pass_.name} | {statistics.median(seconds):.1f} | {max(seconds):.1f} | {left} |", flush=True)
        yield max(seconds) <= SECONDS and max(nodes) <= 10


def twins():
    for source in [*planted.PASSES, *rewrites.PASSES]:
        is_sound = caught(source, 0) == MISSED
        print(f"{source.__name__} without its bug: {'passes' if is_sound else 'FALSE ALARM'}", flush=True)
        yield is_sound


def real_model(zoo):
    def reduce():
        failure = testing.reduce(ON_RESNET, passman.read(zoo / "resnet50.pb"))
        with tempfile.TemporaryDirectory() as folder:
            failure.write_test(Path(folder, "test_reduced.py"))
        return failure

    seconds, failure = timed(reduce)
    print(f"resnet50: {failure.pass_.name} fails on {failure.nodes} nodes, after {seconds:.1f} s")
    return seconds <= SECONDS and failure.nodes <= 10


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--zoo", type=Path, help="a folder written by zoo.py")
    parser.add_argument("--twins", action="store_true", help="also fuzz each pass without its bug")
    arguments = parser.parse_args()
    met = [*planted_bugs(arguments.seeds), *([real_model(arguments.zoo)] if arguments.zoo else [])]
    met += twins() if arguments.twins else ()
    sys.exit(0 if all(met) else 1)
