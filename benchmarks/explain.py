"""What `gradcase explain` costs, beside a plain run and torch's anomaly mode. Prints Markdown.

Each mode has a process of its own, so that peak memory is its own. The processes take turns, one
at a time and on one thread, so that a busy machine slows them alike. Times are CPU time.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import statistics
import subprocess
from pathlib import Path
from typing import Iterator, NamedTuple

import gradcase
from gradcase.environments.pinned import Interpreter, pinned_python

MODES = ("plain", "anomaly mode", "explain", "explain, no content checks")
WARM_UP = 12  # the tracer looks harder at a line's first ten runs
ROUNDS = 30
STEPS_IN_A_ROUND = {"ResNet-18": 1, "transformer": 5, "MLP": 100, "Python loops": 10, "DataLoader": 10}


class Sample(NamedTuple):
    mean_seconds: float
    total_seconds: float
    peak_megabytes: float


@contextlib.contextmanager
def trainer(python: Interpreter, model: str, mode: str) -> Iterator[subprocess.Popen[str]]:
    script = Path(__file__).with_name("explain_steps.py")
    command = [str(python.executable), str(script), gradcase.__file__, model, mode]
    with subprocess.Popen(
        command, env=python.variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield process


def train(process: subprocess.Popen[str], steps: int) -> Sample:
    assert process.stdin and process.stdout
    print(steps, file=process.stdin, flush=True)
    return Sample(*json.loads(process.stdout.readline()))


def measure(python: Interpreter, model: str) -> Iterator[str]:
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(trainer(python, model, mode)) for mode in MODES]
        warm_ups = [train(process, WARM_UP) for process in processes]
        rounds = [[train(process, STEPS_IN_A_ROUND[model]) for process in processes] for _ in range(ROUNDS)]
    medians = [statistics.median(sample.mean_seconds for sample in samples) for samples in zip(*rounds)]
    for mode, median, warm_up, last in zip(MODES, medians, warm_ups, rounds[-1]):
        peak = last.peak_megabytes
        yield (
            f"| {model} | {mode} | {median * 1000:.2f} | {median / medians[0]:.2f} "
            f"| {warm_up.total_seconds:.2f} | {peak:.0f} | {peak / rounds[-1][0].peak_megabytes:.2f} "
            f"| {peak - warm_up.peak_megabytes:+.1f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--torch", default="2.13", metavar="VERSION", help="the pinned release (default: 2.13)"
    )
    python = pinned_python(parser.parse_args().torch)
    print(
        f"| model | mode | step, ms | × plain | first {WARM_UP} steps, s | peak MB | × plain | growth, MB |"
    )
    print("| --- | --- | --: | --: | --: | --: | --: | --: |")
    for model in STEPS_IN_A_ROUND:
        print("\n".join(measure(python, model)), flush=True)


if __name__ == "__main__":
    main()
