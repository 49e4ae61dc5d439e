"""What `--accuracy` has measured, as part of the findings."""

from pydantic import BaseModel, ConfigDict

from trtbisect.failure import Measurement


class Element(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")
    index: list[int]
    expected: float
    actual: float


class Difference(BaseModel):
    """Of the output that is furthest past its tolerance."""

    output: str
    error: float | None
    """None for a NaN or an infinity."""
    tolerance: float
    is_wrong: bool
    is_continuous: bool = True
    elements: list[Element] = []
    """All of a small output, else the worst."""
    shapes: tuple[list[int], list[int]] | None = None
    """Expected and actual, if the sizes differ."""

    @classmethod
    def of(cls, measurement: Measurement) -> "Difference":
        return cls.model_validate_json(measurement.figures)

    def as_measurement(self) -> Measurement:
        return Measurement(self.text, self.is_wrong, self.model_dump_json())

    @property
    def text(self) -> str:
        if self.shapes:
            return f"Output {self.output} has the shape {self.shapes[1]}, and should have {self.shapes[0]}."
        if self.error is None:
            how = "is not finite where the reference is" if self.elements else "is missing"
            return f"Output {self.output} {how}."
        how = "has a relative RMS error of {}" if self.is_continuous else "differs in {} of its elements"
        error, allowed = how.format(percent(self.error)), percent(self.tolerance)
        return f"Output {self.output} {error}, against {allowed} allowed."


class Accuracy(BaseModel):
    minimal: Difference
    tolerances: dict[str, float]
    """For each output of the minimal model."""
    whole: str | None = None
    """A sentence on the user's model."""
    format: str
    synthetic_inputs: bool
    real_reason: str | None = None
    """The fault's reason, with the values that the user's own model has. It is never published."""
    small_inputs: dict[str, str] = {}
    """The values of the inputs that are few enough to read."""
    limit: float | None = None
    ranges: list[tuple[str, float, bool]] = []
    """Along the user's model: a node, the peak of its result, and whether it is in the reproducer.

    They are never published.
    """


def percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.995 else f"{100 * share:,.0f}%"


def number(value: float) -> str:
    if 100 <= value < 1e6:
        return f"{value:,.0f}"
    return f"{value:.2g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
