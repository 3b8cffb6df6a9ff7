"""`gradcase explain`: run a script under the tracer, and say which line wrote in place."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from gradcase import tracer
from gradcase.cases.corpus import load_corpus
from gradcase.cases.schema import Case
from gradcase.cli.arguments import add_json_argument, positive
from gradcase.cli.output import make_console, print_json
from gradcase.environments.own import find_python
from gradcase.errors import InputError, SetupError
from gradcase.reports.match import rank_cases
from gradcase.tracer.journal import SETTINGS_VARIABLE, Run, Settings
from gradcase.tracer.report import render

FOUND = 1
FAILED_OTHERWISE = 4
_STARTUP = Path(tracer.__file__).parent / "startup"
_SECONDS_TO_END = 3
_PROBE = "import sys, importlib.util as u; print(sys.version_info >= (3, 8), bool(u.find_spec('torch')))"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGS ...]"
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--python", metavar="EXE", help="the interpreter to use (default: python on PATH)")
    where.add_argument("--torch", metavar="VERSION", help="use a pinned torch release, such as 1.10")
    parser.add_argument("--steps", type=positive, metavar="N", help="stop after N backward passes")
    parser.add_argument(
        "--no-content-checks",
        dest="content_checks",
        action="store_false",
        help="run faster, and miss the writes that torch does not notice either",
    )
    add_json_argument(parser)
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the script and its arguments"
    )


def run(args: argparse.Namespace) -> int:
    program = _program(args.program, args.is_module)
    python, variables = _pinned(args.torch) if args.torch else _own(args.python)
    with tempfile.TemporaryDirectory(prefix="gradcase-explain-") as folder:
        journal = Path(folder, "journal")
        journal.touch()
        variables[SETTINGS_VARIABLE] = json.dumps(Settings(str(journal), args.content_checks, args.steps))
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_STARTUP), variables.get("PYTHONPATH")]))
        status = _wait(subprocess.Popen([python, *program], env=variables, stdout=2 if args.json else None))
        outcome = Run(str(journal))
    if status is not None and not outcome.started:
        raise SetupError(
            f"{python} did not load the tracer.",
            "Use an interpreter that reads PYTHONPATH, not a wrapper that passes -I, -E or -S.",
        )
    failed = bool(status) and not outcome.stopped
    _print(outcome, status if failed else None, as_json=args.json)
    if status is None:
        raise KeyboardInterrupt
    return FOUND if outcome.findings else FAILED_OTHERWISE if failed else 0


def _program(words: list[str], is_module: bool) -> list[str]:
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise InputError(
            "No script was given.", "Run: gradcase explain train.py, or gradcase explain -m pkg.train"
        )
    if is_module:
        return ["-m", *words]
    script = Path(words[0])
    if words[0] == "torchrun" and not script.exists():
        raise InputError(
            "torchrun is not a script here.", "Run: gradcase explain -m torch.distributed.run ..."
        )
    if not (script / "__main__.py" if script.is_dir() else script).exists():
        raise InputError(f"There is no script {script}.", "Give the path of a Python file, or -m MODULE.")
    if script.suffix == ".ipynb":
        raise InputError(f"{script} is a notebook.", "Put `with gradcase.explain():` around the cell's code.")
    return ["--", *words] if words[0].startswith("-") else words


def _pinned(release: str) -> tuple[str, dict[str, str]]:
    from gradcase.pinned import pinned_python  # loads the installers

    interpreter = pinned_python(release)
    return str(interpreter.executable), dict(interpreter.variables)


def _own(typed: str | None) -> tuple[str, dict[str, str]]:
    other_ways = "Pass --python EXE for an environment that has torch, or --torch VERSION for a pinned one."
    python = find_python(typed) if typed else find_python("python") or find_python("python3")
    if python is None:
        raise InputError(f"No interpreter {typed or 'python'} was found.", other_ways)
    probe = subprocess.run([python, "-c", _PROBE], stdin=subprocess.DEVNULL, capture_output=True)
    answers = probe.stdout.split()[-2:]
    if answers[:1] != [b"True"]:
        raise InputError(f"{python} is not Python 3.8 or newer.", other_ways)
    if answers[1:] != [b"True"]:
        raise InputError(f"{python} has no torch.", other_ways)
    return python, dict(os.environ)


def _wait(script: subprocess.Popen[bytes]) -> int | None:
    """The script's exit status, or None after an interrupt: what was found until then still counts."""
    try:
        return script.wait()
    except KeyboardInterrupt:
        # Ctrl-C has reached the script too, and it gets a moment to clean up.
        for stop in (script.terminate, script.kill):
            with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                script.wait(_SECONDS_TO_END)
            stop()
        script.wait()
        return None


def _print(outcome: Run, failure: int | None, *, as_json: bool) -> None:
    if outcome.torch is None:
        outcome.admit("anything, since the script did not import torch")
    cases = [_nearest_case(finding) for finding in outcome.findings]
    text = render(
        outcome, [f"{case.meta.title} (gradcase show {case.name})" if case else None for case in cases]
    )
    if failure is not None and not outcome.findings:
        ending = f"was killed by signal {-failure}" if failure < 0 else f"exited with status {failure}"
        text += f"\ngradcase: The script {ending}, for a reason other than an in-place write."
    make_console(stderr=as_json).out(f"\n{text}")
    if as_json:
        findings = [
            {**finding.as_json(), "case": case and case.name}
            for finding, case in zip(outcome.findings, cases)
        ]
        print_json(
            torch=outcome.torch,
            backward_passes=outcome.backward_passes,
            unseen=outcome.unseen,
            findings=findings,
        )


def _nearest_case(finding: tracer.Finding) -> Case | None:
    """Of the cases with this mechanism, the one that best fits the error and the lines, or else the first."""
    places = filter(None, [finding.caller, finding.write, finding.inside])
    frames = "".join(f'  File "{place.file}", line {place.line}\n    {place.source}\n' for place in places)
    matches = rank_cases(f"{frames}RuntimeError: {finding.error}") if finding.error else []
    candidates = [*(match.case for match in matches), *load_corpus()]
    return next((case for case in candidates if case.meta.mechanism == finding.mechanism), None)
