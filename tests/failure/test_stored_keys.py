"""Keys that release 0.1.0 made are made anew from their logs. Each then matches its failure and no other."""

import pytest

from tests.failure.logs import FAILED, PARSED, criterion_of, failed_build, line, verdict
from trtbisect.failure import Criterion, Exit, Signature
from trtbisect.failure.saved_log import failure_in, shows

CODED = "IBuilder::buildSerializedNetwork: Error Code 4: API Usage Error ({})"
SYNC = "[exec.cpp:9: run] Final synchronize failed (700)"
CUDA = "../rt.cpp (32) - Cuda Error in free: 702 (the launch timed out)"
ABORTED = "Aborted: died of signal 6 (SIGABRT) while building"
SEGFAULT = "Segmentation fault: died of signal 11 (SIGSEGV) while building"
SHORT = 'Formal output tensor "y" is also a data tensor.'
HOSTED = (
    f"9%|# | 4/44 [E:onnxruntime:Default, provider.h:89 log] {CODED.format('Bad axis in this reduction')}"
)
DCHECK = "a.hpp:6: DCHECK(b >= c) failed."
NO_REASON, NO_LAYER = "No Myelin Error exists", "Could not find any implementation for node /a."

# The log, its exit, the signature that 0.1.0 stored, and the one change that makes it another failure.
STORED = [
    (
        failed_build(SYNC),
        FAILED,
        Signature("build", CODED.format(SYNC), "Final synchronize failed @ exec.cpp:9"),
        ("(700)", "(716)"),
    ),
    (
        failed_build("failed (700)"),
        FAILED,
        Signature("build", CODED.format("failed (700)"), "failed"),
        (" (700)", ""),
    ),
    (
        [*PARSED, "sync failed (700)"],
        FAILED,
        Signature("build", "sync failed (700)\nexit status 1", "exit status 1: sync failed"),
        ("(700)", "(2)"),
    ),
    (
        [*PARSED, line("E", CUDA)],
        Exit(signal=6),
        Signature(
            "crash",
            f"{CUDA}\n{ABORTED}",
            "SIGABRT in build: Cuda Error in free the launch timed out @ rt.cpp:32",
        ),
        ("702", "719"),
    ),
    ([*PARSED, DCHECK], Exit(signal=11), Signature("crash", SEGFAULT, "SIGSEGV in build"), (DCHECK, "")),
    (
        failed_build(SHORT),
        FAILED,
        Signature("build", CODED.format(SHORT), "Formal is also"),
        ("output", "input"),
    ),
    (
        [HOSTED],
        FAILED,
        Signature("build", HOSTED, "Bad axis in this reduction @ provider.h:89"),
        ("reduction", "gather"),
    ),
    ([line("E", "BAD_THING")], FAILED, Signature("build", "BAD_THING", ""), ("BAD", "OTHER")),
    (
        [line("E", "The network is invalid:"), "Bad axis"],
        FAILED,
        Signature("build", "The network is invalid:", "The network is invalid"),
        ("axis", "rank"),
    ),
    ([DCHECK, line("E", NO_REASON)], FAILED, Signature("build", NO_REASON, NO_REASON), ("b >= c", "d > 0")),
    (
        [DCHECK, line("E", NO_LAYER)],
        FAILED,
        Signature("build", NO_LAYER, "Could not find any implementation for"),
        ("b >= c", "d > 0"),
    ),
    (
        ["app-1 | [E] Bad axis", "Done"],
        FAILED,
        Signature("build", "Done\nexit status 1", "exit status 1: Done"),
        ("axis", "rank"),
    ),
]


def saved(tmp_path, lines):
    (tmp_path / "build.log").write_text("\n".join(lines))
    return tmp_path / "build.log"


@pytest.mark.parametrize(("lines", "exit", "stored", "change"), STORED)
def test_a_renewed_key_matches_its_failure_and_not_a_near_miss(tmp_path, lines, exit, stored, change):
    goal = failure_in(saved(tmp_path, lines), Criterion(stored, "build"))
    assert verdict(goal, lines, exit) == "reproduced"
    assert verdict(goal, [text.replace(*change) for text in lines], exit) == "other"


def test_a_key_that_still_fits_its_log_is_kept(tmp_path):
    """It may have words that were found to vary, which one log cannot show."""
    goal = Criterion(Signature("build", "", "Could not <*> the scratch space for it"), "build")
    assert (
        failure_in(saved(tmp_path, failed_build("Could not reserve the scratch space for it")), goal) is goal
    )


def test_without_its_log_a_key_stays_and_proves_nothing(tmp_path):
    goal = criterion_of(failed_build(SYNC))
    assert failure_in(tmp_path / "gone.log", goal) is goal
    assert not shows(tmp_path / "gone.log", goal)


LAST_WORDS = [
    [],
    [DCHECK],
    [line("W", "[TRT] foo.cpp:12: CHECK(a == b) failed")],
    ["double free or corruption (out)"],
    ["*** stack smashing detected ***: terminated"],
]


@pytest.mark.parametrize("first", LAST_WORDS)
@pytest.mark.parametrize("second", LAST_WORDS)
def test_crashes_that_the_log_tells_apart_are_two_failures(first, second):
    goal = criterion_of([*PARSED, *first], Exit(status=134))
    assert verdict(goal, [*PARSED, *second], Exit(status=134)) == (
        "reproduced" if first == second else "other"
    )


def test_one_damaged_heap_shows_in_many_words():
    goal = criterion_of([*PARSED, "double free or corruption (out)"], Exit(status=134))
    assert verdict(goal, [*PARSED, "free(): invalid pointer"], Exit(status=134)) == "reproduced"
