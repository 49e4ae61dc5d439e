"""A schedule, as it applies to a wrong output."""

from dataclasses import replace

from trtbisect.strategies.schedule import Phase, Schedule, built_in_step
from trtbisect.strategies.step import Step

_KEEP_THE_VALUES = frozenset(
    [
        "follow_hints",
        "narrow_down",
        "keep_window",
        "drop_nodes",
        "sever_nodes",
        "drop_outputs",
        "drop_pairs",
        "fold_shapes",
        "bypass_nodes",
        "inline_functions",
        "inline_bodies",
        "drop_in_bodies",
        "drop_body_results",
    ]
)
"""After these, a candidate's outputs are still tensors of the whole model, and can be put back into it."""


def node_phases(schedule: Schedule) -> list[Phase]:
    phases = (replace(phase, steps=tuple(filter(_removes_nodes, phase.steps))) for phase in schedule.phases)
    return [phase for phase in phases if phase.steps]


def value_phases(schedule: Schedule, *, private: bool) -> list[Phase]:
    """None removes a node, since what is left of the cause could then be a harmless difference."""
    names = {name for phase in schedule.phases for step in phase.steps for name in step.name.split("+")}
    if "shrink_dimensions" not in names and not private:
        return []
    steps = ["drop_flags", "fix_dimensions", "shrink_around_peaks", "simplify_inputs"]
    steps += ["fill_weights", "pattern_weights", "shrink_around_peaks"]
    return [
        Phase((*map(built_in_step, steps), built_in_step("strip_metadata", "shorten_names")), repeat=False)
    ]


def _removes_nodes(step: Step) -> bool:
    return not step.is_built_in or _KEEP_THE_VALUES.issuperset(step.name.split("+"))
