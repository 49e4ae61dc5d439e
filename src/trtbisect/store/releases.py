"""What `trtbisect releases` has seen of one failure, and what follows from that."""

import re

from pydantic import BaseModel

from trtbisect.failure import Verdict

_FIRST_TENSORRT = (5,)
"""TensorRT-RTX counts from 1, and no TensorRT before this one reads ONNX."""


def numbers_of(version: str) -> tuple[int, ...]:
    """What releases are ordered by: `10.7.0.post1` gives (10, 7, 0)."""
    match = re.search(r"[0-9]{1,9}(?:\.[0-9]{1,9}){0,3}", version)
    return tuple(map(int, match[0].split("."))) if match else ()


class Origin(BaseModel):
    """Where a failure was found: `environment` in report.json."""

    builder: str = ""
    tensorrt: str = ""
    module: str = ""
    details: dict[str, str] = {}

    @property
    def used_check(self) -> bool:
        return self.builder == "check"

    @property
    def is_rtx(self) -> bool:
        if self.module:
            return self.module == "tensorrt_rtx"
        return () < numbers_of(self.tensorrt) < _FIRST_TENSORRT

    @property
    def hardware(self) -> str:
        """Empty on a machine without a GPU."""
        return self.details.get("Board") or self.details.get("GPU", "")

    def is_like(self, other: "Origin") -> bool:
        """Whether their verdicts can be compared. A board has one release, so any two boards must do."""
        are_boards = "Board" in self.details and "Board" in other.details
        return self.is_rtx == other.is_rtx and (are_boards or self.hardware == other.hardware)


class Trial(BaseModel):
    """One release that was tried."""

    tensorrt: str
    """Empty if a target never said."""
    reproducer: Verdict
    full_model: Verdict | None = None
    """None where it was not built."""
    skipped: str = ""
    """Why there is no verdict, in our own words. Completes "..., because"."""
    note: str = ""
    """What the installer or the target said of that, or the other way in which the reproducer fails."""
    target: str = ""
    from_run: bool = False
    """This is what the run itself saw, and was not built again."""

    @property
    def verdict(self) -> Verdict:
        """The failure is there if either model shows it. Another failure says less than a success."""
        both = (self.reproducer, self.full_model)
        return next((each for each in (Verdict.REPRODUCED, Verdict.BUILT) if each in both), self.reproducer)

    @property
    def disagrees(self) -> bool:
        return self.full_model not in (None, Verdict.INCONCLUSIVE, self.reproducer)


class History(BaseModel):
    product: str = "TensorRT"
    trials: list[Trial] = []
    """Oldest first."""
    untried: list[str] = []
    """The other releases that were on offer."""
    unconfirmed: str = ""
    """Why the full model was not built, to complete "..., because"."""
    other_hardware: bool = False
    """Not all of the trials were made on the run's own kind of board or GPU."""
    jetson: str = ""
    """The family of the run's board, such as `Orin`."""
    uses_dla: bool = False

    @property
    def decided(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.verdict is not Verdict.INCONCLUSIVE]

    @property
    def failing(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.verdict is Verdict.REPRODUCED]

    @property
    def first_bad(self) -> Trial | None:
        """The oldest release that fails, if an older one was seen to build."""
        return self.failing[0] if self.last_good else None

    @property
    def last_good(self) -> Trial | None:
        """The newest release that builds, of those before the first failure."""
        if not self.failing:
            return None
        before = numbers_of(self.failing[0].tensorrt)
        older = (trial for trial in reversed(self.trials) if numbers_of(trial.tensorrt) < before)
        return next((trial for trial in older if trial.verdict is Verdict.BUILT), None)

    @property
    def fixed_in(self) -> Trial | None:
        """The oldest release that builds, of those after the last failure."""
        if not self.failing:
            return None
        after = numbers_of(self.failing[-1].tensorrt)
        newer = (trial for trial in self.trials if numbers_of(trial.tensorrt) > after)
        return next((trial for trial in newer if trial.verdict is Verdict.BUILT), None)
