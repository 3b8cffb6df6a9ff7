"""From a script to a verified patch, to choices, or to the reason that there is neither."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from gradcase.base.errors import InputError
from gradcase.base.progress import Progress
from gradcase.base.workspace import library_root
from gradcase.environments.choice import Choice
from gradcase.jobs.fixing import reasons
from gradcase.jobs.fixing.answer import Answer, Cost, Option
from gradcase.jobs.fixing.branch import Branch
from gradcase.jobs.fixing.files import Originals
from gradcase.jobs.fixing.patching import Patching
from gradcase.jobs.fixing.reference import Check, Reference
from gradcase.jobs.fixing.search import search
from gradcase.jobs.fixing.trials import DEFAULT_STEPS, Trials
from gradcase.launch.confinement.runs import Confinement
from gradcase.launch.fix_runs import FixRun, FixRuns
from gradcase.launch.program import Program, environment_for
from gradcase.results.acceptance import Acceptance, read_acceptance
from gradcase.wire.findings import Finding
from gradcase.wire.orders import Limits
from gradcase.wire.plan import Extent, Meaning, Plan, Tracing

# Patches are sought in short runs. The one that is found is then checked in a long one.
SHORT_SECONDS, LONG_SECONDS = 2, 20
_WHILE_LOOKING = Limits(idle=60, busy=3600)
_MOST_WARNINGS = 3
_CONFINED = "The script will run several times. It cannot change your files or reach a server."
_NETWORKED = (
    "The script will run several times. It cannot change your files, and reaches its servers each time."
)
_UNCONFINED = (
    "The script will run several times, each in a temporary copy of this folder. "
    "Whatever else it does, such as writing elsewhere or logging to a server, happens each time."
)


def fix(
    program: Program,
    requirements: Sequence[str],
    choice: Choice,
    *,
    hide_gpus: bool,
    steps: int | None,
    progress: Progress,
    chosen: str | None = None,
) -> Answer:
    acceptance = read_acceptance(Path.cwd())
    script = [program.script.resolve()] if program.script else []
    originals = Originals(script)
    with Confinement(program, choice, progress) as confinement:
        environment, overlay = environment_for(
            program, requirements, choice, progress, confinement.run_installer
        )
        progress.notice(
            _UNCONFINED if choice.unconfined else _NETWORKED if choice.allow_network else _CONFINED
        )
        runs = FixRuns(confinement, environment, overlay, "cpu" if hide_gpus else None, progress)
        if not program.is_command:
            runs.prepare_to_fork([path for path in script if path.is_file()])
        progress.notice("Looking for in-place writes, until the script fails or ends", "dim")
        extent = Extent(
            least=steps or DEFAULT_STEPS, seconds=0 if steps else 3 * SHORT_SECONDS, needs_a_finding=not steps
        )
        traced = runs.run(Plan(tracing=Tracing(), extent=extent), {}, _WHILE_LOOKING, is_reported=not steps)
        originals.note_settings(traced.files_read)
        if not any(process.runs_alone for process in traced.processes):
            runs.fork_from_now_on()
        return _Job(runs, traced, originals, acceptance, steps, progress).answer(chosen)


class _Job:
    def __init__(
        self,
        runs: FixRuns,
        traced: FixRun,
        originals: Originals,
        acceptance: Acceptance,
        steps: int | None,
        progress: Progress,
    ) -> None:
        self._runs, self._traced, self._originals = runs, traced, originals
        self._acceptance, self._steps, self._progress = acceptance, steps, progress
        findings = traced.session.findings
        self._takes_warnings = all(each.spoils_values and acceptance.accepts(each) for each in findings)

    def answer(self, chosen: str | None) -> Answer:
        traced, findings = self._traced, self._targets(self._traced)
        if not findings or (traced.blocked and self._takes_warnings):
            return reasons.without_findings(traced)
        # Where starting takes long, a longer run adds little.
        short = min(max(SHORT_SECONDS, traced.seconds / 3), LONG_SECONDS / 2)
        for seconds in (short, LONG_SECONDS):
            self._progress.notice("Making the reference run", "dim")
            trials = Trials(self._runs, traced, self._steps, seconds)
            start = Branch(Reference(trials, {}, Meaning()).adopting(findings[0]), findings)
            branches, upstream = self._search(start)
            branch = _pick(branches, chosen)
            answer = self._checked(branch, is_long=seconds == LONG_SECONDS) if branch else None
            if not branch or answer:
                break
        answer = answer or reasons.without_a_verified_patch(
            branches, findings, start.reference, self._originals
        )
        if upstream:
            reference, check = self._final_check(upstream, is_long=False)
            if not check.difference and not reference.missing:
                answer = answer._replace(library_edits=self._originals.edits(upstream.patched))
        patched = {each.place for branch in branches for each in branch.fixed}
        warnings = [each for each in self._unaccepted(traced.session.warnings) if each.place not in patched]
        notes = [*reasons.of_warnings(warnings), *reasons.releases_that_mend(_in_libraries(start, branches))]
        return answer._replace(
            notes=[*answer.notes, *notes], choices=list(map(self._option, _choices(branches)))
        )

    def _search(self, start: Branch) -> tuple[list[Branch], Branch | None]:
        """Where the user's files offer at most a workaround, also a library's choices or its one patch."""
        own = search(start, Patching(self._originals, self._targets, self._progress))
        if not _in_libraries(start, own) or not all(each.findings or each.is_a_workaround for each in own):
            return own, None
        self._progress.notice("Trying patches to the library, without touching it", "dim")
        theirs = search(start, Patching(self._originals, self._targets, self._progress, in_libraries=True))
        if choices := [each for each in _choices(theirs) if not each.is_a_workaround]:
            return [*choices, *_choices(own)], None
        return own, None if theirs[0].findings or theirs[0].decisions else theirs[0]

    def _targets(self, traced: FixRun) -> list[Finding]:
        """A spoilt gradient is patched even if it is accepted, or no run could agree with the reference."""
        session = traced.session
        of_gradients = [each for each in session.findings if not each.spoils_values]
        of_values = self._unaccepted([each for each in session.findings if each.spoils_values])
        warnings = self._unaccepted(session.warnings)[:_MOST_WARNINGS] if self._takes_warnings else []
        return [*of_gradients, *of_values, *warnings]

    def _unaccepted(self, findings: Sequence[Finding]) -> list[Finding]:
        return [each for each in findings if not self._acceptance.accepts(each)]

    def _checked(self, branch: Branch, *, is_long: bool) -> Answer | None:
        """None if a longer run refutes what the short ones showed."""
        reference, check = self._final_check(branch, is_long=is_long)
        if check.difference and not is_long and reference is not branch.reference:
            self._progress.notice(f"The longer run refuses the patch: {check.difference}", "dim")
            return None
        edits = self._originals.edits(branch.patched)
        if check.difference:
            return Answer(
                "none", f"The patch was refused under plain torch: {check.difference}.", branch.fixed
            )
        if reference.missing:
            return Answer("unverified", f"{reference.missing} {reasons.UNCHECKED}", branch.fixed, edits)
        if any(map(library_root, edits)):
            reason = f"{reasons.compared(reference, check, is_chosen=True)} {reasons.FOR_A_LIBRARY}"
            return Answer("unverified", reason, branch.fixed, library_edits=edits)
        self._progress.notice("Measuring what the patch costs", "dim")
        return Answer(
            "unverified" if branch.is_a_workaround else "verified",
            reasons.compared(reference, check, is_chosen=bool(branch.decisions)),
            branch.fixed,
            edits,
            notes=[
                *(each.sentence for each in branch.decisions),
                *reasons.meanings_kept(reference, self._originals),
            ],
            cost=_cost(reference, branch),
            may_be_written=True,
        )

    def _final_check(self, branch: Branch, *, is_long: bool) -> tuple[Reference, Check]:
        reference = branch.reference
        check = branch.checked_against(reference)
        run = reference.run
        is_quick = run.seconds < LONG_SECONDS or run.passes > reference.trials.fault_at + 2 * DEFAULT_STEPS
        goes_on = run.is_stopped and is_quick
        if goes_on and not (is_long or self._steps or check.difference or reference.missing):
            self._progress.notice(f"Checking the patch in runs of up to {LONG_SECONDS} seconds", "dim")
            trials = Trials(self._runs, self._traced, None, LONG_SECONDS)
            reference = Reference(trials, reference.patched, reference.meaning)
            check = branch.checked_against(reference)
        return reference, check

    def _option(self, branch: Branch) -> Option:
        meaning = " ".join(dict.fromkeys(decision.sentence for decision in branch.decisions))
        meaning += f" {reasons.FOR_A_LIBRARY}" * any(map(library_root, branch.patched))
        return Option(branch.name, meaning, self._originals.edits(branch.patched), branch.is_a_workaround)


def _in_libraries(start: Branch, branches: Sequence[Branch]) -> list[Finding]:
    met = [*start.findings, *(each for branch in branches for each in (*branch.fixed, *branch.findings))]
    return [each for each in met if each.write and library_root(Path(each.write.file))]


def _choices(branches: Sequence[Branch]) -> list[Branch]:
    return [branch for branch in branches if branch.decisions and not branch.findings]


def _pick(branches: Sequence[Branch], chosen: str | None) -> Branch | None:
    """The one to check. A patch that needs no choice is taken whatever was chosen."""
    choices = {branch.name: branch for branch in _choices(branches)}
    if not choices:
        return None if branches[0].findings else branches[0]
    if chosen and chosen not in choices:
        raise InputError(f"This script has no choice named {chosen}.", f"Choose from: {', '.join(choices)}.")
    return choices[chosen] if chosen else None


def _cost(reference: Reference, branch: Branch) -> Cost | None:
    if reference.run.has_stalled and reference.run.passes <= reference.trials.fault_at + DEFAULT_STEPS:
        return None  # the wait would be timed too
    runs = [reference.trials.measured(patched, reference.meaning) for patched in ({}, branch.patched)]
    if any(not run.processes or (run.failure and not reference.fails_alike(run)) for run in runs):
        return None
    faulty, fixed = (run.processes[0] for run in runs)
    return Cost((faulty.peak_bytes, fixed.peak_bytes), (faulty.seconds, fixed.seconds))
