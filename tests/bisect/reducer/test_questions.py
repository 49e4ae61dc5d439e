"""Unions, leaps and inference save builds, and never change what is true of the result."""

import asyncio
import itertools
import random
from contextlib import closing

import onnx
import pytest

from tests.bisect.nets import chain, has
from tests.fake_target import reduce_with
from tests.graph.helpers import keep, load, saved
from tests.models import Net
from trtbisect.graph.edits.union import disjoint_union
from trtbisect.store.run import RunStore
from trtbisect.strategies.schedule import SCHEDULES

RUN = ("Sin", "Cos", "Erf", "Tanh", "Elu")


def with_a_run(length=60):
    return chain(length, **{op: 20 + index for index, op in enumerate(RUN)})


def has_run(build):
    nodes = build.model.graph.node
    ends = {node.output[0] for node in nodes if node.op_type == RUN[0]}
    for op in RUN[1:]:
        ends = {node.output[0] for node in nodes if node.op_type == op and ends.intersection(node.input)}
    return bool(ends)


def is_union(build):
    return any(node.output[0].startswith("u1_") for node in build.model.graph.node)


def answer_of(run):
    return run.minimal, [each["change"] for each in run.report["matters"]]


def test_a_union_is_valid_and_its_members_share_nothing():
    net = Net()
    graph = load(net.model(net.op("Neg", net.op("Add", net.input(["n", 4]), net.weight(4)))))
    union = disjoint_union([graph, keep(graph, "Add")])
    onnx.checker.check_model(saved(union), full_check=True)
    assert [node.op for node in union.nodes] == ["Add", "Neg", "Add"]
    assert len({value.type.tensor_type.shape.dim[0].dim_param for value in union.model.graph.input}) == 2
    assert [union.origin(name) for name in union.inputs] == ["input0", "input0"]
    assert union.validate().runtime == "runs"


def test_the_same_result_in_far_fewer_builds(tmp_path):
    schedule = SCHEDULES["default"].read_text().replace("format = 1", "exhaustive = true")
    (tmp_path / "each.toml").write_text(schedule)
    each = reduce_with(tmp_path, with_a_run(), has_run, out="each", strategy="each.toml")
    frugal = reduce_with(tmp_path, with_a_run(), has_run)
    assert not any(map(is_union, each.builds))
    assert answer_of(frugal) == answer_of(each)
    assert frugal.ops == list(RUN)
    assert len(frugal.builds) <= 0.65 * len(each.builds)


def test_no_union_is_trusted_if_the_failure_does_not_survive_in_one(tmp_path):
    """The Abs is needless, but cannot be cut out. Only its bypass shows that, and only when built alone."""

    def only_alone(build):
        return has(*RUN)(build) and len(build.model.graph.input) == 1 and not is_union(build)

    run = reduce_with(tmp_path, chain(6, Sin=0, Cos=1, Erf=2, Tanh=3, Abs=4, Elu=5), only_alone)
    assert any(map(is_union, run.builds))
    assert run.ops == list(RUN)


def test_a_union_that_fails_as_no_member_does_is_never_the_result(tmp_path):
    run = reduce_with(tmp_path, with_a_run(), has(*RUN))
    assert any(is_union(build) and has(*RUN)(build) for build in run.builds)
    assert sorted(run.ops) == sorted(RUN)


def test_members_that_affect_each_other_are_still_built_together_if_all_lack_one_node(tmp_path):
    run = reduce_with(tmp_path, with_a_run(), has(*RUN))
    unions = [set(build.ops) for build in run.builds if is_union(build)]
    assert len(unions) > 5 and all(not ops.issuperset(RUN) for ops in unions[-3:])


def test_one_leap_takes_sizes_weights_and_names(tmp_path):
    net = Net()
    run = reduce_with(tmp_path, net.model(net.op("Mul", net.input(["n", 64]), net.weight(64))), has("Mul"))
    assert run.builds[1].model == run.minimal
    assert [dim.dim_value for dim in run.minimal.graph.input[0].type.tensor_type.shape.dim] == [1, 1]


def test_idle_slots_take_the_rebuilds_and_the_trials_of_what_matters(tmp_path):
    running, most = [], {}

    async def wide_sine(build):
        running.append(build)
        await asyncio.sleep(0.05)
        step = "rebuild" if build.request.model.name == "minimal.onnx" else "rebuild" in most and "trial"
        most[step] = max(most.get(step, 0), len(running))
        running.remove(build)
        return "Sin" in build.ops and build.model.graph.input[0].type.tensor_type.elem_type == 1

    run = reduce_with(tmp_path, chain(2, Sin=1), wide_sine, jobs=4)
    assert most["rebuild"] > 1 and most["trial"] > 1
    assert run.report["passing"]["change"] == "in FP16 instead of FP32"
    assert "Engine built" in (run.folder / "logs/passing.log").read_text()


def test_a_failure_of_unions_alone_is_not_reported(tmp_path):
    run = reduce_with(
        tmp_path, with_a_run(), lambda build: has_run(build) or (is_union(build) and "Too many.")
    )
    assert (run.ops, run.report["other_failures"]) == (list(RUN), [])
    assert not list(run.folder.glob("logs/other-*"))


@pytest.mark.parametrize("least", [1, 8])
def test_a_leap_keeps_the_size_that_matters(tmp_path, least):
    def wide(build):
        return (
            "Sin" in build.ops and build.model.graph.input[0].type.tensor_type.shape.dim[2].dim_value >= least
        )

    net = Net()
    run = reduce_with(tmp_path, net.model(net.op("Sin", net.input([6, 10, 64]))), wide)
    assert [dim.dim_value for dim in run.minimal.graph.input[0].type.tensor_type.shape.dim] == [1, 1, least]


@pytest.mark.parametrize("seed", range(3))
def test_slots_that_guess_ahead_do_not_change_the_answer(tmp_path, seed):
    dice = random.Random(seed)
    model = chain(80, **dict(zip(("Sin", "Cos", "Erf", "Elu"), dice.sample(range(80), 4), strict=True)))

    async def either_pair(build):
        await asyncio.sleep(dice.random() / 50)
        return has("Sin", "Cos")(build) or has("Erf", "Elu")(build)

    one, many = (reduce_with(tmp_path, model, either_pair, out=f"out{jobs}", jobs=jobs) for jobs in (1, 5))
    assert answer_of(one) == answer_of(many)


def test_a_flaky_failure_is_repeated_in_full_only_at_the_end(tmp_path):
    dice = random.Random(1)
    run = reduce_with(tmp_path, with_a_run(400), lambda build: has_run(build) and dice.random() < 0.5)
    assert run.ops == list(RUN)
    large = [build.model.SerializeToString() for build in run.builds[5:] if 100 < len(build.ops) < 400]
    assert 0 < max(map(large.count, large)) <= 3


def test_what_matters_does_not_repeat_what_a_flaky_search_has_shown(tmp_path):
    turns = itertools.count()
    run = reduce_with(tmp_path, with_a_run(), lambda build: has_run(build) and next(turns) % 2 == 0)
    with closing(RunStore(run.folder)) as store:
        trials = [build for build in store.builds() if build.step == "what_matters"]
    without_a_node = [build for build in trials if build.nodes != len(RUN)]
    shown = [each for each in run.report["matters"] if each["kind"] == "node"]
    assert run.report["minimal"]["reproduced"] == "10/20"
    assert 0 < len(without_a_node) <= len(shown) + 1  # One of them is built alone, for passing.onnx.
