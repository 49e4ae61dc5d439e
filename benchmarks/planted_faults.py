"""What reductions cost on real graphs, with a crash planted where no pass was tuned to look.

    python -m benchmarks.planted_faults MODEL... [--faults N] [--first SEED] [--strategy NAME]

A fault is a run of one to four nodes that feed each other. Every sequence of operators in the model is as
likely as any other. It lies in any copy of that sequence, or in one copy only, which is known by its names.
The log names nothing. The builder is a function, so only counts are measured.
"""

import argparse
import random
import signal
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import onnx
from onnx import NodeProto

from benchmarks.harness import graph_of, nodes_in, print_table, progress
from tests.bisect.nights import without_waiting
from tests.fake_target import FakeBuild, reduce_with
from trtbisect.failure import Exit

Run = tuple[NodeProto, ...]
Trait = Callable[[NodeProto], str]
TRAITS: dict[str, Trait] = {
    "any copy": lambda node: node.op_type,
    "one copy": lambda node: f"{node.op_type} {node.name}",
}


def pick_run(nodes: list[NodeProto], dice: random.Random) -> Run:
    producer = {name: node for node in nodes for name in node.output}
    runs: list[Run] = [(node,) for node in nodes]
    for _ in range(dice.randrange(4)):
        runs = [(producer[name], *run) for run in runs for name in run[0].input if name in producer]
    copies = defaultdict(list)
    for run in runs:
        copies[tuple(node.op_type for node in run)].append(run)
    return dice.choice(copies[dice.choice(sorted(copies))])


def holds(graph: onnx.GraphProto, run: Run, trait: Trait) -> bool:
    ends: set[str] | None = None
    for wanted in map(trait, run):
        alike = (node for node in nodes_in(graph) if trait(node) == wanted)
        ends = {n for node in alike if ends is None or ends.intersection(node.input) for n in node.output}
    return bool(ends)


def measure(model: Path, seed: int, trait: Trait, strategy: str) -> tuple[int, float, int]:
    """Builds, full builds, and nodes left beyond the fault's own."""
    nodes = list(nodes_in(graph_of(model)))
    fault = pick_run(nodes, random.Random(f"{model.name} {seed}"))

    def crashes(build: FakeBuild) -> Exit | bool:
        return holds(build.model.graph, fault, trait) and Exit(signal=signal.SIGSEGV)

    with tempfile.TemporaryDirectory() as folder:
        run = reduce_with(Path(folder), model.absolute(), crashes, strategy=strategy)
        if not holds(run.minimal.graph, fault, trait):
            raise SystemExit(f"{model.name}, seed {seed}: the result does not have the fault.")
        cost = len(run.builds), run.report["nodes_built"] / len(nodes), len(run.ops) - len(fault)
    progress(f"{model.name}, seed {seed}, {' > '.join(node.op_type for node in fault)}: {cost}")
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL")
    parser.add_argument("--faults", type=int, default=4, help="in each model (4)")
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--strategy", default="default")
    options = parser.parse_args()
    seeds, rows = range(options.first, options.first + options.faults), []
    with without_waiting(Path.cwd()):
        for where, trait in TRAITS.items():
            runs = (measure(m, seed, trait, options.strategy) for m in options.models for seed in seeds)
            *costs, excess = zip(*runs, strict=True)
            figures = (f"{statistics.median(c):.3g} / {statistics.mean(c):.3g} / {max(c):.3g}" for c in costs)
            rows.append([where, *figures, f"{excess.count(0)} of {len(excess)}"])
    print_table(["Fault in: median / mean / worst", "Builds", "Full builds", "Minimal"], rows)


if __name__ == "__main__":
    main()
