"""Schedules: the built-in ones, the one to copy, and bad ones."""

from pathlib import Path

import pytest

from tests.bisect.nets import chain, has
from tests.fake_target import reduce_with
from tests.models import Net
from trtbisect.errors import BadInput
from trtbisect.strategies.schedule import PASSES, load_schedule

ROOT = Path(__file__).parents[2]


def test_the_schedule_to_copy_runs_its_own_pass(tmp_path):
    net = Net()
    x = net.input([1, 4])
    for layer in range(12):
        for op in ("Relu", "Sigmoid", "Tanh"):
            x = net.op(op, x, name=f"/model/layers.{layer}/{op}")
    run = reduce_with(
        tmp_path, net.model(x), has("Sigmoid"), strategy=str(ROOT / "strategies/transformer.toml")
    )
    assert run.builds[1].ops == ["Relu", "Sigmoid", "Tanh"]
    assert (run.ops, run.report["minimal"]["reproduced"]) == (["Sigmoid"], "2/2")


def test_only_thorough_takes_out_a_pair(tmp_path):
    def odd_and_fed(build):
        return len(build.ops) % 2 == 1 and has("Sigmoid", "Tanh", "Abs")(build)

    model = chain(5, Sigmoid=0, Tanh=2, Abs=4)
    sizes = [
        len(reduce_with(tmp_path, model, odd_and_fed, out=s, strategy=s).ops) for s in ("fast", "thorough")
    ]
    assert sizes == [5, 3]


def test_every_pass_is_in_the_manual():
    manual = (ROOT / "docs/extending.md").read_text()
    assert [name for name in PASSES if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "`phase`: Field required"),
        ("[[phase]\n", "not valid TOML"),
        ('[[phase]]\npasses = ["drop_node"]', "unknown pass 'drop_node'"),
        ('[[phase]]\npasses = ["drop_nodes"]\nrepeats = true', "`repeats`"),
        ('[[phase]]\npasses = "drop_nodes"', "`passes`"),
        ('format = 2\n[[phase]]\npasses = ["drop_nodes"]', "`format`"),
        ('[[phase]]\npasses = ["gone.py:shrink"]', "gone.py, which does not load"),
        ('[[phase]]\npasses = ["mine.py:shrunk"]', "no such function"),
    ],
)
def test_a_bad_schedule_is_explained(tmp_path, text, cause):
    (tmp_path / "mine.py").write_text("def shrink(graph): return []")
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(BadInput, match=cause):
        load_schedule("mine.toml", tmp_path)


def test_a_users_pass_that_raises_is_named(tmp_path):
    (tmp_path / "mine.py").write_text("def shrink(graph): return graph.edges")
    (tmp_path / "mine.toml").write_text('[[phase]]\npasses = ["mine.py:shrink"]')
    with pytest.raises(BadInput, match="the pass shrink raised AttributeError"):
        reduce_with(tmp_path, chain(3), has("Relu"), strategy="mine.toml")
