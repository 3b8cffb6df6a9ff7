"""Drafting a case from a failing script. The signature and the range come from real runs."""

from __future__ import annotations

import builtins
import itertools
import json
from typing import Sequence

from gradcase.base import releases
from gradcase.base.torch_errors import VARYING, first_sentence, pattern_for
from gradcase.cases.reading import DRAFT_MARK
from gradcase.cases.scripts import Script
from gradcase.jobs.new.branches import side_by_side
from gradcase.jobs.new.reshaping import reshape
from gradcase.jobs.trying.answer import Run
from gradcase.launch.observations import ScriptError

_DRAFT = '''\
"""{mark}: the cause, in plain words. The error is:

    {message}

Fix: {mark}: the fix, in plain words.

Upstream: {mark}: the project's file and line, and what to change there.
"""

# /// script
# requires-python = "=={python}.*"
# dependencies = {dependencies}
#
# [tool.gradcase]
# format = 1
# title = "{mark}: the bug, in one line"
# report = "{mark}: the report's link, or delete this line if there is none"
# kind = "misuse"  # or "defect", if a library is at fault and not the script
# mechanism = "{mark}: one from docs/mechanisms.md, such as saved-output"
#
# [tool.gradcase.full]
{libraries}# error = {{ type = "{type}", match = {match}, phase = "{phase}" }}
# # Drafted from runs on torch {ran}.
# expect = [
{rules}# ]
# ///

{imports}


def build(device, fixed):
    # {mark}: put each tensor and module on `device`{fix_task}
{body}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


{main_block}'''


def commonest_failure(runs: Sequence[Run]) -> Run:
    """On its newest release. `runs` are in order of release, and at least one has an exception."""
    failures = [run for run in runs if run.error and run.failed]
    return max(
        reversed(failures), key=lambda run: sum(other.behaviour == run.behaviour for other in failures)
    )


def draft_case(
    script: Script,
    requirements: Sequence[str],
    runs: Sequence[Run],
    template: str,
    patched: str | None,
    python: str,
) -> str:
    """`patched` is the script with its verified fix, if any. `python` is that of the bug's release."""
    bug = commonest_failure(runs)
    assert bug.error
    shape = reshape(script.source, bug.error.trainable)
    fixed = reshape(patched, bug.error.trainable) if patched else None
    both = fixed and side_by_side(shape.body, fixed.body)
    own_lines = [frame.line for frame in bug.error.frames if frame.file == script.path.name]
    in_backward = bug.error.phase == "backward"
    in_step = any(line in shape.step_lines for line in own_lines)
    libraries = (
        f"# pypi = {json.dumps(list(requirements))}\n"
        f"# # {DRAFT_MARK}: add a minimal level, and run `gradcase lock` with this case's name\n"
    )
    return _DRAFT.format(
        mark=DRAFT_MARK,
        dependencies=json.dumps([f"torch=={bug.torch}", *requirements]),
        libraries=libraries if requirements else "",
        type=bug.error.types[0],
        match=json.dumps(pattern_for(bug.error.message), ensure_ascii=False),
        phase="backward" if in_backward else "forward" if in_step else "setup",
        ran=", ".join(releases.minor(run.torch) for run in runs),
        rules="".join(f"#   {rule},\n" for rule in _rules(runs, bug)),
        imports=fixed.imports if both and fixed else shape.imports,
        body=both or shape.body,
        fix_task="" if both else ", and write the fix under `if fixed:`",
        python=python,
        message=json.dumps(bug.error.headline, ensure_ascii=False)[1:-1],
        main_block=_main_block(template, bug.error),
    )


def _main_block(template: str, error: ScriptError) -> str:
    block = template[template.index('if __name__ == "__main__":') :]
    words = max(VARYING.split(first_sentence(error.message)), key=len).strip()
    caught = error.types[0] if hasattr(builtins, error.types[0]) else "Exception"
    return block.replace("RuntimeError", caught).replace('"modified by an inplace operation"', repr(words))


def _rules(runs: Sequence[Run], bug: Run) -> list[str]:
    """One for each stretch that is not `ok`. A stretch reaches up to the next release that was run."""
    stretches = [list(alike) for _, alike in itertools.groupby(runs, lambda run: run.behaviour)]
    rules = []
    for index, (first, *_) in enumerate(stretches):
        bounds = [f">={releases.minor(first.torch)}"] if index else []
        bounds += [f"<{releases.minor(later[0].torch)}" for later in stretches[index + 1 : index + 2]]
        fields = [f'torch = "{",".join(bounds)}"'] if bounds else []
        if first.behaviour == bug.behaviour:
            fields += ['repro = "bug"']
        elif first.outcome == "ok":
            continue
        else:  # inside a case, a missing API is an exception like any other
            verdict = "error" if first.outcome == "n/a" else first.outcome
            reason = json.dumps(f"{DRAFT_MARK}: check this rule: {first.detail}", ensure_ascii=False)
            fields += [f'repro = "{verdict}"', f'fix = "{verdict}"', f"reason = {reason}"]
        rules.append(f"{{ {', '.join(fields)} }}")
    return rules
