"""From a build's log to the cause of its failure, and to a verdict. Pure."""

from trtbisect.failure.blame import blame, is_flag_error
from trtbisect.failure.complaint import Complaint
from trtbisect.failure.criterion import Criterion
from trtbisect.failure.log.decoding import decode_lines
from trtbisect.failure.log.wrapping import unwrapped
from trtbisect.failure.reader import EndlessRegex, LogReader
from trtbisect.failure.types import Exit, Judgement, Kind, Measurement, Signature, Stage, Verdict

__all__ = [
    "Complaint",
    "Criterion",
    "EndlessRegex",
    "Exit",
    "Judgement",
    "Kind",
    "LogReader",
    "Measurement",
    "Signature",
    "Stage",
    "Verdict",
    "blame",
    "decode_lines",
    "is_flag_error",
    "unwrapped",
]
