"""`gradcase explain`: a script under the tracer, and the lines that wrote in place."""

from __future__ import annotations

from typing import Callable, Sequence

from gradcase.base.progress import Progress
from gradcase.cases.schema import Case
from gradcase.environments.choice import Choice
from gradcase.guest.tracer.findings import Finding
from gradcase.guest.tracer.session import Session
from gradcase.launch.program import Program, environment_for
from gradcase.launch.script import Ending, Instrument, Terminal, run_script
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
    session = gather(ending, environment.on_host)
    return Explanation(session, _nearest_cases(session.findings), ending)


def gather(ending: Ending, on_host: Callable[[str], str]) -> Session:
    """All the traced processes together."""
    session = Session()
    session.backward_passes = len(ending.values("backward"))
    for found in ending.values("finding"):
        session.add(Finding.from_json(found, on_host))
    for blind_spot in ending.values("unseen"):
        session.admit(blind_spot)
    if not ending.values("torch"):
        session.admit("anything, since the script did not import torch")
    return session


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
