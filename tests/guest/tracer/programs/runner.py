"""Runs each public function of a program plain and then traced, and prints both outcomes as JSON.

usage: runner.py PROGRAM [FUNCTION ...]
"""

import gc
import importlib.util
import inspect
import json
import os
import sys
import traceback
import warnings
from pathlib import Path

import torch

PACKAGE = Path(__file__).parents[4] / "harness" / "gradcase" / "__init__.py"


def load(name, path):
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def observe(scenario):
    """All that tracing must leave as it is."""
    torch.manual_seed(0)
    outcome = dict.fromkeys(["error", "frames", "values"])
    try:
        outcome["values"] = [tensor.detach().double().flatten()[:64].tolist() for tensor in scenario() or ()]
    except Exception as error:
        outcome["frames"] = [
            (frame.filename, frame.name) for frame in traceback.extract_tb(error.__traceback__)
        ]
        outcome["error"] = f"{type(error).__name__}: {error}"
    return {**outcome, "next_random": torch.rand(()).item()}


def main(path, *names):
    warnings.simplefilter("ignore")
    load("gradcase", PACKAGE)
    from gradcase.guest.torch_api import hook_stack
    from gradcase.guest.tracer import trace

    program = load("program", path)
    results = {}
    for name, scenario in inspect.getmembers(program, inspect.isfunction):
        if scenario.__module__ == "program" and not name.startswith("_") and (name in names or not names):
            plain = observe(scenario)
            if not hook_stack.AVAILABLE:
                gc.collect()  # the plain run's tensors would count as look-alikes with an unseen write
            with trace() as session:
                traced = observe(scenario)
            results[name] = {
                "plain": plain,
                "traced": traced,
                "findings": [finding.as_json() for finding in session.findings],
                "warnings": [finding.as_json() for finding in session.warnings],
                "engine": session.engine,
                "backward_passes": session.backward_passes,
                "unseen": session.unseen,
            }
    print(json.dumps(results), flush=True)
    os._exit(0)  # torch 1.10 hangs when it frees a gloo group


main(*sys.argv[1:])
