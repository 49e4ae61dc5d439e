"""What the verdicts so far suggest about a candidate that has not been built."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnx import TensorProto

from trtbisect.bisect.reducer.proposals import Proposal
from trtbisect.failure import Verdict
from trtbisect.strategies.step import Step

_REMEMBERED_CUTS, _MOST_STRIKES = 64, 2
_WEIGHT_OF_THE_LATEST = 0.15


@dataclass(frozen=True)
class Experience:
    second_look: bool = False
    """The candidates have been rejected before, on fewer repeats than a flaky failure calls for."""
    rejected: frozenset[Hashable] = frozenset()
    built_cuts: tuple[frozenset[str], ...] = ()
    rates: Mapping[str, float] = field(default_factory=dict)
    """Of each step's latest candidates that removed nodes, the share that did not build."""

    built_edits: Mapping[Hashable, frozenset[str]] = field(default_factory=dict)
    """For each batch of edits after which the model built, the nodes that it left."""
    spoilers: tuple[str | int, ...] = (TensorProto.UINT8,)
    """New inputs, by name and by type, once for each candidate with them that failed in another way.

    UINT8 starts with one strike: TensorRT lets next to nothing but a Cast read such an input.
    """
    harmless: frozenset[str | int] = frozenset()
    """Those of candidates that built, or reproduced the failure."""

    def after(self, proposals: Sequence[Proposal], verdict: Verdict) -> "Experience":
        if verdict == Verdict.INCONCLUSIVE:
            return self
        rates, cuts, built_edits = dict(self.rates), self.built_cuts, dict(self.built_edits)
        for proposal in (each for each in proposals if each.removes_nodes):
            rate = self._rate(rates, proposal.step)
            rates[proposal.step.name] = rate + _WEIGHT_OF_THE_LATEST * ((verdict != Verdict.BUILT) - rate)
            if verdict == Verdict.BUILT:
                built_edits[proposal.edits] = proposal.nodes
            if verdict == Verdict.BUILT and proposal.is_cut:
                cuts = (*cuts[1 - _REMEMBERED_CUTS :], proposal.nodes)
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
        """The same edits left the same nodes before, or it is a part of what built. A last node is tried."""
        is_last = len(proposal.edits) == 1 and not proposal.step.is_singly
        if proposal.removes_nodes and proposal.nodes <= self.built_edits.get(proposal.edits, frozenset()):
            return True
        if self._strikes(proposal.inputs) >= _MOST_STRIKES:
            return True
        return not self.rejected.isdisjoint(_keys(proposal)) or (not is_last and self._is_in_built(proposal))

    def risk(self, proposal: Proposal) -> float:
        """The chance that it does not build."""
        if self.may_spoil(proposal.inputs):
            return 1
        if self._is_in_built(proposal):
            return self._rate(self.rates, proposal.step) / 8
        share = proposal.candidate.nodes / proposal.parent.node_count
        return self._rate(self.rates, proposal.step) * (1 + share) / 2

    def may_spoil(self, inputs: frozenset[str | int]) -> bool:
        """Whether a candidate with these new inputs is likely to fail in another way."""
        return self._strikes(inputs) > 0

    def _strikes(self, inputs: frozenset[str | int]) -> int:
        return max(map(self.spoilers.count, inputs - self.harmless), default=0)

    def _is_in_built(self, proposal: Proposal) -> bool:
        return proposal.is_cut and any(proposal.nodes <= built for built in self.built_cuts)

    def _rate(self, rates: Mapping[str, float], step: Step) -> float:
        return rates.get(step.name, 0.02 if self.second_look else 0.1 if step.is_singly else 0.3)


def _keys(proposal: Proposal) -> list[Hashable]:
    if not proposal.removes_nodes:
        return [proposal.candidate.key]
    return [proposal.candidate.key, (proposal.edits, proposal.nodes), proposal.structure]
