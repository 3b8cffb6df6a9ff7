"""How many meanings one finding has, and a patch for each.

The patches that may change the numbers come first. If the first that works keeps them, there is one meaning.
"""

from __future__ import annotations

from gradcase.jobs.fixing import meanings
from gradcase.jobs.fixing.branch import Branch
from gradcase.jobs.fixing.patching import MOST_TRIES, Patching, Tried
from gradcase.jobs.fixing.proposals.choosing import Proposal, is_about_an_update
from gradcase.jobs.fixing.reference import Reference

# These claim the numbers of the script as it is written.
_MUST_AGREE = (meanings.AS_WRITTEN, meanings.OLD_WEIGHTS, meanings.DETACHED, meanings.WORKAROUND)
_NEVER_ASSUMED = (meanings.OLD_WEIGHTS, meanings.WORKAROUND)
_HARMFUL_UNCHECKED = (meanings.DETACHED, meanings.CUT, meanings.OWN_PARAMETERS)


class Inquiry:
    def __init__(self, branch: Branch, patching: Patching) -> None:
        self._branch, self._patching = branch, patching
        self._finding, self._reference = branch.findings[0], branch.reference
        self._is_blind = bool(self._reference.missing)
        self._options: dict[str, Branch] = {}
        self._seen: set[tuple[str, bool]] = set()  # the meanings whose numbers are known
        self._doubt: str | None = None

    def options(self) -> tuple[list[Branch], str | None]:
        """With what was wrong with the first patch that was refused."""
        refusal = None
        for proposal in filter(self._is_worth_a_run, self._patching.proposals(self._branch)):
            if self._patching.is_exhausted:
                refusal = f"{MOST_TRIES} patches were tried"
                break
            tried = self._patching.attempt(self._branch, proposal)
            if bool(self._reference.missing) != self._is_blind:
                return Inquiry(self._branch, self._patching).options()
            unfit = tried.refusal or self._unfit(proposal, tried)
            self._patching.tell(proposal, unfit or tried.check.difference or "kept")
            if not unfit or (not tried.refusal and proposal.meaning == meanings.OUT_OF_PLACE):
                self._seen.add((proposal.meaning, proposal.is_for_one_call))
            if unfit:
                refusal = refusal or (unfit if self._patching.may_patch(proposal.path) else None)
            elif self._settles(proposal, tried):
                break
        doubt = self._branch.doubt or self._doubt
        return [option._replace(doubt=doubt) for option in self._options.values()], refusal

    def _is_worth_a_run(self, proposal: Proposal) -> bool:
        if (proposal.meaning, proposal.is_for_one_call) in self._seen:
            return False
        if self._is_blind and (proposal.meaning in _HARMFUL_UNCHECKED or proposal.is_overruled):
            return False
        if not self._patching.may_patch(proposal.path):  # a library's still shows if there are two meanings
            return proposal.meaning == meanings.OUT_OF_PLACE and not self._is_blind
        return not proposal.needs or self._patching.removes_the_finding(self._branch, proposal.needs)

    def _unfit(self, proposal: Proposal, tried: Tried) -> str | None:
        """Why a patch that removes the finding is no answer."""
        difference = tried.check.difference
        if self._finding.spoils_values and not difference and not self._is_blind:
            return "it changes no number"
        if difference and (proposal.meaning in _MUST_AGREE or proposal.is_overruled):
            return difference
        if tried.run and (difference or proposal.meaning == meanings.LASTING):
            return self._reference.harm(tried.run)
        return None

    def _settles(self, proposal: Proposal, tried: Tried) -> bool:
        """Takes the patch as an option, and tells whether no other is needed."""
        name, (difference, drops_gradients, *_) = proposal.meaning, tried.check
        if difference and not self._doubt:
            self._doubt = f"The {name} form differs from the script as it is written: {difference}"
        if not self._patching.may_patch(proposal.path):
            return False
        patched = tried.branch
        is_unchecked = self._reference.is_unsteady and not is_about_an_update(self._finding)
        agrees = not (self._is_blind or difference or drops_gradients)
        is_alone = not self._options and not self._doubt and not self._finding.spoils_values
        if (agrees or is_unchecked) and is_alone and name not in _NEVER_ASSUMED:
            self._options[name] = patched
            return True
        if agrees:
            name = name if name in _MUST_AGREE else meanings.AS_WRITTEN
            self._options[name] = patched.decided(name)
            return True
        if drops_gradients:  # these would give the same numbers, less well
            self._seen |= {(meanings.OWN_PARAMETERS, False), (meanings.WORKAROUND, False)}
        if name != meanings.WORKAROUND or not self._options:
            own = Reference(self._reference.trials, patched.patched, self._reference.meaning)
            self._options.setdefault(name, patched._replace(reference=own, hides_a_write=False).decided(name))
        return name == meanings.OLD_WEIGHTS
