"""The number formats that an engine computes in."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from onnx import TensorProto


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    """Of the significand."""
    largest: float = math.inf
    """Infinite if it has the range of FP32."""
    smallest: float = 0.0
    element: int = 0


FP32 = Format("FP32", 24, element=TensorProto.FLOAT)
FP16 = Format("FP16", 11, 65504.0, 2.0**-24, TensorProto.FLOAT16)
BF16 = Format("BF16", 8, element=TensorProto.BFLOAT16)
TF32 = Format("TF32", 11)
INT8 = Format("INT8", 8)
DECLARED = {each.element: each for each in (FP16, BF16)}


@dataclass(frozen=True)
class Precision:
    """What the flags allow for a tensor that the model declares FP32."""

    floats: Format = FP32
    may_be_half: bool = False
    """FP16's range applies, even if a coarser format sets the error."""
    tf32: bool = True

    @classmethod
    def of(cls, flags: Iterable[str]) -> "Precision":
        names = {flag.partition("=")[0] for flag in flags}
        tf32 = "--noTF32" not in names
        if "--stronglyTyped" in names:
            return cls(tf32=tf32)
        half = bool(names & {"--fp16", "--best", "--useDLACore"})
        coarse = INT8 if names & {"--int8", "--best"} else BF16 if "--bf16" in names else None
        return cls(coarse or (FP16 if half else FP32), half, tf32)

    def format_of(self, element: int) -> Format | None:
        """None for what is not a float that a builder may round."""
        return self.floats if element == TensorProto.FLOAT else DECLARED.get(element)

    def limit_of(self, element: int) -> float:
        is_half = element == TensorProto.FLOAT16 or (element == TensorProto.FLOAT and self.may_be_half)
        return FP16.largest if is_half else math.inf
