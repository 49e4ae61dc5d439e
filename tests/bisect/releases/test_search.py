"""A history is a string with a letter for each release: Builds, Fails, Other failure or Skipped."""

import random

import pytest

from trtbisect.bisect.releases.search import next_step
from trtbisect.bisect.symptoms.wrong_output.symptom import WrongOutput
from trtbisect.failure import Verdict
from trtbisect.reports.content.releases import answer_of
from trtbisect.store.findings import Words
from trtbisect.store.releases import History, Trial

VERDICTS = {"B": Verdict.BUILT, "F": Verdict.REPRODUCED, "O": Verdict.OTHER, "S": Verdict.INCONCLUSIVE}


def searched(small, own, full=None):
    """The history that the search finds, and the releases in the order of their installs."""
    trials = {}
    while step := next_step(len(small), own, trials, has_full=bool(full)):
        if step.is_full_model:
            assert trials[step.release].full_model is None
            trials[step.release].full_model = VERDICTS[full[step.release]]
        else:
            assert step.release not in trials
            verdict = small[step.release]
            skipped = "the install failed" * (verdict == "S")
            trials[step.release] = Trial(
                tensorrt=f"1.{step.release}", reproducer=VERDICTS[verdict], skipped=skipped
            )
    untried = [f"1.{place}" for place in range(len(small)) if place not in trials]
    return History(trials=[trials[place] for place in sorted(trials)], untried=untried), list(trials)


def ends(history):
    return tuple(trial and int(trial.tensorrt[2:]) for trial in (history.first_bad, history.fixed_in))


def test_every_span_of_thirty_releases_is_found_in_few_installs():
    for first in range(30):
        for fixed in range(first + 1, 31):
            truth = ("B" * first + "F" * (fixed - first)).ljust(30, "B")
            for own in {first, (first + fixed) // 2, fixed - 1}:
                history, order = searched(truth, own)
                assert ends(history) == (first or None, fixed if fixed < 30 else None)
                assert order[0] == 29
                assert len(order) <= (12 if first and fixed < 30 else 8)


def test_only_what_was_built_is_claimed():
    chance = random.Random(0)
    for _ in range(500):
        small, full = ("".join(chance.choices("BBFFOS", k=12)) for _ in range(2))
        history, order = searched(small, chance.choice([None, *range(12)]), chance.choice([None, full]))
        bad, fixed = ends(history)
        failing = [int(trial.tensorrt[2:]) for trial in history.failing]
        assert all("F" in (small[place], full[place]) for place in failing)
        assert {place for place in order if small[place] == "F"} <= set(failing)
        assert bad in (None, min(failing, default=None))
        assert fixed is None or (fixed > max(failing) and "B" in (small[fixed], full[fixed]))
        assert answer_of(history, Words()).headline


@pytest.mark.parametrize(
    ("small", "own", "full", "sentences"),
    [
        ("BFFF", 3, "BFFF", "Builds on 1.0, fails since 1.1: a regression. It still fails on 1.3."),
        (
            "FFFB",
            1,
            "FFFB",
            "Fixed in 1.3: upgrade, there is nothing to file. The full model agrees on 1.2 and",
        ),
        (
            "FFFF",
            3,
            None,
            "Fails on 1.0 and 1.3, the newest release with a verdict. 2 of 4 releases were not",
        ),
        ("OFFB", 1, "FFFB", "On 1.0 the two disagree: the reproducer fails in another way, but the full"),
        ("FBBBBB", 0, "FFFFBB", "Fixed in 1.4"),
        ("BBBF", 3, "FFFF", "Fails on 1.0, 1.2 and 1.3"),
        ("FFF", 0, "FFB", "the reproducer shows the failure, but the full model builds"),
        ("FB", 0, "FO", "The reproducer is fixed in 1.1, but there the full model fails in another way."),
        ("FB", 0, "FS", "The full model gave no verdict on 1.1"),
        ("OOFF", 3, "OOFF", "It is not known when this began: on 1.0 and 1.1 the model fails"),
        ("FOOBB", 0, None, "may have come before 1.3: neither the failure nor a success was seen on 1.1 and"),
        ("BSFF", 3, None, "may have come before 1.2: neither the failure nor a success was seen on 1.1."),
        ("FBS", 0, None, "Skipped 1.2, because the install failed."),
        ("FBBFF", 4, None, "Fails on 1.0 and 1.4"),
        ("BFBFF", 1, None, "fails since 1.1: a regression. It still fails on 1.4."),
        ("FBFB", 2, None, "Fixed in 1.3"),
        ("FBF", 1, None, "The failure came back: the model builds on 1.1, but not later."),
        ("FFO", 0, None, "The newest release with a verdict, 1.2, fails in another way."),
        ("BBBB", 1, "BBBB", "The failure did not show on 1.1 and 1.3, so nothing is known of a fix."),
        ("BBBBBFBB", None, None, "Builds on 1.4, fails since 1.5: a regression. Fixed in 1.6"),
        ("SS", 0, None, "No release could be tried."),
    ],
)
def test_the_answer(small, own, full, sentences):
    answer = answer_of(searched(small, own, full)[0], Words())
    assert sentences in " ".join([answer.headline, *answer.remarks])
    assert answer.is_fixed == ("nothing to file" in answer.headline)


def test_a_wrong_output_is_not_said_to_build():
    headline = answer_of(searched("BF", 1)[0], WrongOutput.words).headline
    assert headline == "Gives the right output on 1.0, fails since 1.1: a regression."


def test_a_long_run_of_unusable_releases_is_bisected_too():
    history, order = searched("S" * 14 + "BB" + "F" * 14, 29)
    assert (ends(history), len(order) <= 12) == ((16, None), True)
