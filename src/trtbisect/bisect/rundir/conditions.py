"""What happens when the target, the timeout or a tool has changed since the run's last command."""

from collections.abc import Callable, Sequence

from trtbisect.bisect.config.identity import Conditions, changes
from trtbisect.bisect.config.plan import Plan
from trtbisect.bisect.rundir.state import CONDITIONS, FINISHED
from trtbisect.store import paths
from trtbisect.store.run import RunStore
from trtbisect.targets.base import Environment

_OUTDATED = (paths.FAILURES, paths.PASSING, paths.MINIMAL_LOG, paths.PASSING_LOG, *paths.OF_A_WORKAROUND)


def conditions_of(plan: Plan, environment: Environment, others: Sequence[Environment]) -> Conditions:
    hardware = (environment.details.get(label, "") for label in ("Board", "GPU"))
    return Conditions(
        tensorrt=_tensorrt_of(environment),
        hardware=" ".join(hardware).strip(),
        timeout=plan.settings.timeout,
        tools=plan.tools_digest[:12],
        other_targets=", ".join(map(_tensorrt_of, others)),
    )


def announce_changes(store: RunStore, now: Conditions, say: Callable[[str], None]) -> None:
    changed = changes(store.get(CONDITIONS) or now, now)
    if changed and store.failures():
        reasons = " and ".join(f"{what} has changed ({old} to {new})" for what, (old, new) in changed.items())
        say(f"Starting over, because {reasons}. Earlier verdicts may not hold.")


def adopt_conditions(store: RunStore, now: Conditions) -> None:
    """Discard the results of other conditions. Call it once the model has failed under these."""
    if store.get(CONDITIONS) not in (None, now):
        store.forget(FINISHED)
        store.forget_results()
        for name in _OUTDATED:
            store.files.remove(store.folder / name)
    store.set(CONDITIONS, now)


def _tensorrt_of(environment: Environment) -> str:
    return f"{environment.module or environment.builder} {environment.tensorrt}".strip()
