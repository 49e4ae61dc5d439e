"""A build that outlasts its timeout."""

import math
from collections.abc import Sequence

from trtbisect.bisect.config.plan import Plan
from trtbisect.bisect.symptoms.base import Description, Reproducer, Stage, Symptom
from trtbisect.bisect.timeouts import TIMES_LONGER, Timeouts
from trtbisect.graph.graph import Graph
from trtbisect.store.findings import Words
from trtbisect.strategies.schedule import Phase, built_in_step

_SAFE_MARGIN = 3
"""Times the slowest healthy build. A timeout that is nearer would take the next slow build for a hang."""
_DOUBTFUL_MARGIN = 2
_LEAST_SECONDS = 1.0
_MAY_BE_SLOW = (
    "Healthy builds took over half the time after which this one was stopped, so it may only be slow."
    " Run again with a longer timeout."
)


class Hang(Symptom):
    kind = "hang"
    words = Words(title="Hang", verb="hangs on", deed="does not finish")
    costs_a_timeout = True

    def time_limit(self, timeouts: Timeouts, nodes: int, *, shortcuts: bool) -> float | None:
        """With shortcuts, a candidate gets only what healthy ones suggest. The result gets the full time."""
        if timeouts.given is None:  # A check command has a timer of its own.
            return super().time_limit(timeouts, nodes, shortcuts=shortcuts)
        full = min(max(timeouts.given, _SAFE_MARGIN * timeouts.slowest), _SAFE_MARGIN * timeouts.given)
        healthy_nodes, healthy_seconds = timeouts.largest_healthy
        if not (shortcuts and healthy_nodes):
            return full
        expected = healthy_seconds * max(1, nodes / healthy_nodes)
        return min(full, max(_LEAST_SECONDS, TIMES_LONGER * expected))

    def stages(self, plan: Plan, start: Graph) -> Sequence[Stage]:
        """Narrow windows come first, since few of them hang."""
        windows = Phase((built_in_step("keep_window"),), repeat=True)
        return [Stage((windows, *plan.schedule.phases))]

    def describe(self, reproducer: Reproducer, plan: Plan) -> Description:
        """`repro.sh` must wait as long as the build that confirmed the hang did."""
        seconds, given = reproducer.build.seconds, plan.settings.timeout
        if not reproducer.build.timed_out:  # `--expect` asks only for a line.
            return Description()
        was_stretched = given and seconds > given * 1.1 + 0.5  # Stopping a build takes a moment too.
        is_doubtful = seconds < _DOUBTFUL_MARGIN * reproducer.timeouts.slowest
        return Description(
            notes=[_MAY_BE_SLOW] if is_doubtful else [], timeout=math.ceil(seconds) if was_stretched else None
        )
