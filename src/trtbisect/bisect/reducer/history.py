"""What the verdicts so far suggest about a candidate that has not been built."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trtbisect.bisect.reducer.proposals import Proposal
from trtbisect.failure import Verdict
from trtbisect.graph.edits.placeholders import AWKWARD_AS_INPUTS
from trtbisect.strategies.step import Step

_REMEMBERED_CUTS = 64
"""Each candidate is compared with all of them. Older ones have nodes that are long gone."""
_MOST_STRIKES = 2
"""One candidate that fails in another way may do so for any reason. Two with one new input point to it."""
_WEIGHT_OF_THE_LATEST = 0.15
"""In a step's rate, which so follows about its last dozen verdicts."""
_RATE_OF_BATCHES, _RATE_OF_ALTERNATIVES, _RATE_IN_A_LATER_ROUND = 0.3, 0.1, 0.02
"""What a step's rate starts from. They only decide how many candidates go into one union."""
_RISK_OF_A_PART = 1 / 8
"""Against other candidates, for one that is a part of a model that built."""


@dataclass(frozen=True)
class History:
    is_later_round: bool = False
    """The candidates have been rejected before, on fewer repeats than a flaky failure calls for."""
    rejected: frozenset[Hashable] = frozenset()
    built_cuts: tuple[frozenset[str], ...] = ()
    """The nodes of the latest cuts that built."""
    built_edits: Mapping[Hashable, frozenset[str]] = field(default_factory=dict)
    """For each batch of edits after which the model built, the nodes that it left."""
    rates: Mapping[str, float] = field(default_factory=dict)
    """Of each step's latest candidates that removed nodes, the share that did not build."""
    spoilers: tuple[str | int, ...] = AWKWARD_AS_INPUTS
    """New inputs, by name and by type, once for each candidate with them that failed in another way.

    The types that are known to be awkward start with one.
    """
    harmless: frozenset[str | int] = frozenset()
    """The new inputs of candidates that built, or reproduced the failure."""

    def after(self, proposals: Sequence[Proposal], verdict: Verdict) -> "History":
        if verdict == Verdict.INCONCLUSIVE:
            return self
        rates, cuts, built_edits = dict(self.rates), self.built_cuts, dict(self.built_edits)
        for proposal in (each for each in proposals if each.removes_nodes):
            rate, seen = self._rate(rates, proposal.step), 0 if verdict == Verdict.BUILT else 1
            rates[proposal.step.name] = rate + _WEIGHT_OF_THE_LATEST * (seen - rate)
            if verdict == Verdict.BUILT:
                built_edits[proposal.edits] = proposal.nodes
            if verdict == Verdict.BUILT and proposal.is_cut:
                cuts = (*cuts, proposal.nodes)[-_REMEMBERED_CUTS:]
        rejected = () if verdict == Verdict.REPRODUCED else proposals
        inputs = [each for proposal in proposals for each in proposal.inputs - self.harmless]
        return replace(
            self,
            rejected=self.rejected.union(*map(_keys, rejected)),
            built_cuts=cuts,
            rates=rates,
            built_edits=built_edits,
            spoilers=(*self.spoilers, *inputs) if verdict == Verdict.OTHER else self.spoilers,
            harmless=self.harmless if verdict == Verdict.OTHER else self.harmless.union(inputs),
        )

    def has_rejected(self, proposal: Proposal) -> bool:
        return proposal.candidate.key in self.rejected

    def rules_out(self, proposal: Proposal) -> bool:
        """Whether earlier verdicts make its rejection so likely that it is not worth a build."""
        if proposal.removes_nodes and proposal.nodes <= self.built_edits.get(proposal.edits, frozenset()):
            return True
        if self._strikes(proposal.inputs) >= _MOST_STRIKES or not self.rejected.isdisjoint(_keys(proposal)):
            return True
        # The result should rest on a build for each of its nodes, so the end of a halving is always tried.
        ends_a_halving = len(proposal.edits) == 1 and not proposal.step.is_singly
        return not ends_a_halving and self.is_part_of_built(proposal)

    def risk(self, proposal: Proposal) -> float:
        """The chance that it does not build."""
        if self.may_spoil(proposal.inputs):
            return 1
        rate = self._rate(self.rates, proposal.step)
        if self.is_part_of_built(proposal):
            return rate * _RISK_OF_A_PART
        share = proposal.candidate.nodes / proposal.parent.node_count
        return rate * (1 + share) / 2

    def may_spoil(self, inputs: frozenset[str | int]) -> bool:
        """Whether a candidate with these new inputs is likely to fail in another way."""
        return self._strikes(inputs) > 0

    def is_part_of_built(self, proposal: Proposal) -> bool:
        return proposal.is_cut and any(proposal.nodes <= built for built in self.built_cuts)

    def _strikes(self, inputs: frozenset[str | int]) -> int:
        return max(map(self.spoilers.count, inputs - self.harmless), default=0)

    def _rate(self, rates: Mapping[str, float], step: Step) -> float:
        if step.name in rates:
            return rates[step.name]
        if self.is_later_round:
            return _RATE_IN_A_LATER_ROUND
        return _RATE_OF_ALTERNATIVES if step.is_singly else _RATE_OF_BATCHES


def _keys(proposal: Proposal) -> list[Hashable]:
    if not proposal.removes_nodes:
        return [proposal.candidate.key]
    return [proposal.candidate.key, (proposal.edits, proposal.nodes), proposal.structure]
