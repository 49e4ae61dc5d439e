from collections.abc import Iterator

from trtbisect.graph.edits.inputs import SimplifyInput
from trtbisect.graph.edits.nodes import Together
from trtbisect.graph.privacy.inputs import own_feeds
from trtbisect.strategies import Edit, Graph, singly


@singly
def simplify_inputs(graph: Graph) -> Iterator[Edit]:
    """Replace real input values by a few that can be checked by eye, and that give nothing away."""
    real = own_feeds(graph)
    for names in (real, *([name] for name in real if len(real) > 1)):
        for how in ("counting", "magnitude", "rounded") if names else ():
            yield Together(tuple(SimplifyInput(name, how) for name in names))
