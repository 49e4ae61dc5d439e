"""What a reduction comes to."""

from dataclasses import dataclass

from trtbisect.bisect.oracle.oracle import Oracle
from trtbisect.bisect.reducer.history import History
from trtbisect.bisect.symptoms.base import Symptom
from trtbisect.failure import Criterion
from trtbisect.graph.graph import Graph


@dataclass(frozen=True, eq=False)
class Reduction:
    symptom: Symptom
    oracle: Oracle
    """Tests other models for this failure, with the repeats that it calls for."""
    start: Graph
    best: Graph
    """The smallest part of `start` that fails, with the user's own names and values."""
    minimal: Graph
    """As `minimal.onnx` has it: the best, without the user's inputs, and with `--private` anonymous."""
    trusts_unions: bool
    """The failure has been seen to survive in a union of graphs, and they do not affect each other."""
    history: History
    """That of the last search."""

    @property
    def goal(self) -> Criterion:
        return self.symptom.goal

    @property
    def repeats(self) -> int:
        """After how many good builds a model is trusted to be free of the failure."""
        return self.oracle.flakiness.repeats
