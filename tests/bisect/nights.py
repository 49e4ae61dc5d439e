"""Whole runs on a generated graph with a planted bug, on a machine that has a bad night, from one seed."""

import random
import signal
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

from tests.fake_target import FakeRun, FakeTarget, reduce_with
from tests.models import Net
from trtbisect.errors import DoesNotFail, TargetUnusable
from trtbisect.failure import Exit
from trtbisect.graph.inference.client import Child

NIGHTS = ("steady", "flaky", "glitching", "noisy", "wedged", "healing", "twins")
_FILLERS, _JOINS = ("Relu", "Abs", "Neg", "Floor"), ("Add", "Mul", "Max")
_RARE = ("Softplus", "Erf", "Sin", "Cos", "Elu", "Softsign")
_HANG = "hang"
_SYMPTOMS = (Exit(signal=signal.SIGSEGV), _HANG, "Final synchronize failed (700)", "Assertion fused failed.")


@dataclass
class Outcome:
    night: str
    reproduced: bool
    """The run ended well, and its report says that the result was rebuilt and failed."""
    holds_the_bug: bool
    is_minimal: bool
    stops: int
    """Times that it exited with 4, after each of which it was resumed on a machine that works."""
    builds: int


class Night:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.kind = NIGHTS[seed % len(NIGHTS)]
        rare = dice.sample(_RARE, 5)
        self.bug, self.twin = set(rare[: dice.randint(1, 3)]), set(rare[3:][: dice.randint(1, 2)])
        self.symptom = _SYMPTOMS[2] if self.kind == "twins" else dice.choice(_SYMPTOMS)
        self.model = self._model([*rare, *dice.choices(_FILLERS + _JOINS, k=dice.randint(4, 40))])
        self.rate = dice.uniform(0.25, 0.8) if self.kind == "flaky" else 1
        self.noise = dice.uniform(0.01, 0.1) if self.kind == "noisy" else 0
        start = dice.randint(2, 24)
        length = {"glitching": 1, "wedged": 10**6, "healing": dice.randint(2, 30)}.get(self.kind, 0)
        self.bad_spell = range(start, start + length)
        # A bad machine mostly shows the very symptom of the bug, which is the hardest to tell from it.
        self.bad_symptom = self.symptom if dice.random() < 0.7 else dice.choice(_SYMPTOMS)
        self.settings = {"strategy": dice.choice(("fast", "fast", "default")), "jobs": dice.choice((1, 1, 3))}
        self.target = FakeTarget(lambda build: build.symptom, seconds=self._seconds)

    def _model(self, ops):
        self.dice.shuffle(ops)
        net = Net()
        tensors = [net.input([1, 4])]
        for op in ops:
            others = [self.dice.choice(tensors)] if op in _JOINS else []
            tensors.append(net.op(op, tensors[-1], *others))
        return net.model(tensors[-1])

    def _seconds(self, build):
        ops, build.symptom = set(build.ops), False
        if len(self.target.builds) in self.bad_spell or self.dice.random() < self.noise:
            build.symptom = self.bad_symptom
        elif self.bug <= ops and self.dice.random() < self.rate:
            build.symptom = self.symptom
        elif self.kind == "twins" and self.twin <= ops:
            build.symptom = "Final synchronize failed (719)"
        return 1e9 if build.symptom == _HANG else 0.1

    def run(self, folder):
        for stops in range(3):
            try:
                run = reduce_with(folder, self.model, self.target, timeout=10, **self.settings)
            except TargetUnusable:
                assert not self._is_false(FakeRun(folder / "out", [], [])), "a false result was left behind"
                self.bad_spell, self.noise = range(0), 0
            except DoesNotFail:
                break
            else:
                is_minimal = sorted(run.ops) == sorted(self.bug)
                return Outcome(
                    self.kind,
                    _is_reproduced(run),
                    self.bug <= set(run.ops),
                    is_minimal,
                    stops,
                    len(run.builds),
                )
        return Outcome(self.kind, False, False, False, stops, len(self.target.builds))

    def _is_false(self, run):
        return (run.folder / "report.json").exists() and _is_reproduced(run) and not self.bug <= set(run.ops)


def _is_reproduced(run):
    return run.report["fault"] == "internal" or int(run.report["minimal"]["reproduced"].partition("/")[0]) > 0


@contextmanager
def without_waiting(folder):
    """One child process for all runs, no pauses, no syncs, and no reports but report.json."""
    child = Child(folder)
    with (
        mock.patch(
            "trtbisect.graph.inference.observer.Child",
            lambda *_: mock.Mock(wraps=child, close=tuple, runtime_version=""),
        ),
        mock.patch("trtbisect.bisect.trust.witness.PAUSES", (0, 0)),
        mock.patch("trtbisect.reports.write_reports"),
        mock.patch("os.fsync"),
    ):
        try:
            yield
        finally:
            child.close()
