"""`gradcase explain`: a script under the tracer, and the lines that wrote in place."""

from __future__ import annotations

from typing import Sequence

from gradcase.base.progress import Progress
from gradcase.cases.schema import Case
from gradcase.environments.choice import Choice
from gradcase.guest.tracer.findings import Finding
from gradcase.launch.program import Program, environment_for
from gradcase.launch.script import Instrument, Terminal, run_script, traced_session
from gradcase.matching.ranking import corpus_matcher
from gradcase.results.explanation import Explanation


def explain(
    program: Program,
    requirements: Sequence[str],
    choice: Choice,
    *,
    hide_gpus: bool,
    steps: int | None,
    content_checks: bool,
    output: Terminal,
    progress: Progress,
) -> Explanation:
    environment, overlay = environment_for(program, requirements, choice, progress)
    tracer = Instrument("gradcase.guest.tracer.in_script", {"content_checks": content_checks, "steps": steps})
    device = "cpu" if hide_gpus else None
    ending = run_script(environment, overlay, program.words(environment), tracer, output, device)
    session = traced_session(ending, environment.on_host)
    return Explanation(session, _nearest_cases(session.findings), ending)


def _nearest_cases(findings: Sequence[Finding]) -> list[Case | None]:
    """For each finding, the best fit among the cases with its mechanism."""
    if not findings:
        return []
    matcher = corpus_matcher()

    def nearest(finding: Finding) -> Case | None:
        places = filter(None, [finding.caller, finding.write, finding.inside])
        text = "".join(f"{place}\n{place.source}\n" for place in places) + (finding.error or "")
        alike = [name for name, case in matcher.cases.items() if case.meta.mechanism == finding.mechanism]
        return next((match.case for match in matcher.rank(text, alike)), None)

    return list(map(nearest, findings))
