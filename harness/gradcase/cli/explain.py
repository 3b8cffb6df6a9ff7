"""`gradcase explain`: run a script under the tracer, and say which line wrote in place."""

from __future__ import annotations

import argparse
from typing import Any

from gradcase.cases.schema import Device
from gradcase.cli import arguments
from gradcase.cli.json_output import print_json
from gradcase.cli.output import Meter, make_console
from gradcase.environments.choice import Choice
from gradcase.jobs.explain import explain
from gradcase.launch.program import read_program
from gradcase.launch.script import Terminal
from gradcase.reports.explanation import as_json, as_text

FOUND = 1
FAILED_OTHERWISE = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=arguments.positive, metavar="N", help="stop after N backward passes")
    parser.add_argument(
        "--no-content-checks",
        dest="content_checks",
        action="store_false",
        help="run faster, and miss the writes that torch does not notice either",
    )
    arguments.add_json(parser)
    arguments.add_program(parser)


def run(
    words: list[str],
    is_module: bool,
    requirements: list[str],
    device: Device | None,
    steps: int | None,
    content_checks: bool,
    json: bool,
    **where: Any,
) -> int:
    explanation = explain(
        read_program(words, is_module, "explain"),
        requirements,
        Choice(device=device or "cpu", **where),
        hide_gpus=device == "cpu",
        steps=steps,
        content_checks=content_checks,
        output=Terminal(to_stderr=json),
        progress=Meter(),
    )
    make_console(stderr=json).out(f"\n{as_text(explanation)}")
    if json:
        print_json(**as_json(explanation))
    if explanation.ending.status is None:
        raise KeyboardInterrupt
    return FOUND if explanation.session.findings else FAILED_OTHERWISE if explanation.failed_otherwise else 0
