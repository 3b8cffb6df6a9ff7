"""Runs each public function of a program plain and then traced, and prints both outcomes as JSON.

usage: runner.py PROGRAM [FUNCTION ...]
"""

import gc
import importlib.util
import inspect
import json
import os
import sys
import threading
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


class OnAutogradsThread:
    """Runs each pass as a GPU does, on a thread of the engine. A pass that is nested 61 deep gets one."""

    def __init__(self, engine):
        self._engine = engine

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def run_backward(self, *args, **kwargs):
        if not torch._C._is_multithreading_enabled():  # as while torch compiles
            return self._engine.run_backward(*args, **kwargs)
        caller, ends = threading.get_ident(), []

        def descend(_=None):
            if (
                isinstance(threading.current_thread(), threading._DummyThread)
                or threading.get_ident() != caller
            ):
                try:
                    ends.append(self._engine.run_backward(*args, **kwargs))
                except Exception as error:
                    ends.append(error)
                return
            with torch.inference_mode(False), torch.enable_grad():
                root = torch.zeros((), requires_grad=True).view(())
            root.grad_fn.register_prehook(descend)
            self._engine.run_backward((root,), (root.detach(),), False, False, (), True, True)

        descend()
        if isinstance(ends[0], Exception):
            raise ends.pop()
        return ends[0]


def main(path, *names):
    if os.environ.get("ON_AUTOGRADS_THREAD"):
        torch.autograd.Variable._execution_engine = OnAutogradsThread(
            torch.autograd.Variable._execution_engine
        )
    warnings.simplefilter("ignore")
    load("gradcase", PACKAGE)
    from gradcase.guest.torch_api import hook_stack
    from gradcase.guest.tracer import trace

    gc.freeze()  # each finding searches all objects, and torch has many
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
