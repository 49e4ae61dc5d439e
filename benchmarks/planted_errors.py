"""Generated networks with a planted overflow or miscompile, or with none, under `--accuracy --workaround`.

    python -m benchmarks.planted_errors [--runs N] [--first SEED]

The engine is the tests' stand-in. A plant counts if it puts the output off by more than 3%, and a network is
healthy if nothing is planted. The fix is measured with none of trtbisect's code.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.harness import print_table, progress
from tests.bisect.symptoms.engines import Engine, compare, dense, layers_in_fp32, norm, run_engine
from tests.fake_target import FakeBuild
from tests.models import Net
from trtbisect.errors import DoesNotFail

Block = Callable[[Net, str, Any], str]


def _attention(net: Net, x: str, t: Any, gain: float = 1) -> str:
    keys = net.op("Transpose", dense(net, x, t, gain), perm=[0, 2, 1])
    scores = net.op("Mul", net.op("MatMul", dense(net, x, t, gain), keys), t(0.25 / gain))
    mask = np.triu(np.full((6, 6), np.finfo(t).min / 2, t), 1)
    return net.op(
        "MatMul", net.op("Softmax", net.op("Add", net.op("Div", scores, t(gain)), mask), axis=-1), x
    )


def _softmax(net: Net, x: str, t: Any) -> str:
    powers = net.op("Exp", dense(net, x, t, 6))
    return net.op("Mul", net.op("Div", powers, net.op("ReduceSum", powers, np.array([-1]))), t(8))


def _unit(net: Net, x: str, t: Any, gain: float) -> str:
    x = net.op("Mul", x, t(gain))
    length = net.op("Sqrt", net.op("ReduceSum", net.op("Mul", x, x), np.array([-1])))
    return net.op("Mul", net.op("Div", x, length), t(4))


HEALTHY: list[Block] = [
    _attention,
    lambda net, x, t: dense(net, net.op("Relu", dense(net, x, t)), t),
    lambda net, x, t: net.op("Mul", dense(net, x, t), net.op("Sigmoid", dense(net, x, t))),
    lambda net, x, t: net.op("Conv", x, (net.rng.standard_normal((6, 6, 3)) / 4).astype(t), pads=[1, 1]),
    lambda net, x, t: net.op("LayerNormalization", dense(net, x, t), np.ones(16, t)),
]
PLANTS: dict[str, tuple[Block, set[str]]] = {
    "squares in a norm": (lambda net, x, t: norm(net, dense(net, x, t, 200), t, centred=True), {"Pow"}),
    "attention scores": (lambda net, x, t: _attention(net, x, t, 150), {"MatMul"}),
    "Exp in a softmax": (_softmax, {"Exp"}),
    "a sum of squares": (lambda net, x, t: _unit(net, x, t, 66), {"ReduceSum", "Mul"}),
    "underflow": (lambda net, x, t: _unit(net, x, t, 1e-4), {"Mul"}),
    "cancellation": (lambda net, x, t: net.op("Sub", net.op("Add", x, t(2000)), t(2000)), {"Add", "Sub"}),
    "miscompile": (lambda net, x, t: net.op("Softsign", net.op("Elu", dense(net, x, t))), {"Softsign"}),
    "nothing": (HEALTHY[1], set()),
}


class Fusing(Engine):
    """Loses an Elu that feeds only a Softsign."""

    async def build(self, request: Any) -> Any:
        self.spoil = lambda build, outputs: outputs.update(self._fused(build))
        return await super().build(request)

    def _fused(self, build: FakeBuild) -> dict[str, Any]:
        return miscompiled(build.request.model, dict(np.load(build.request.inputs)), build.request.flags)


def miscompiled(path: Path, inputs: dict[str, Any], flags: Any) -> dict[str, Any]:
    model = onnx.load(path)
    for node in model.graph.node:
        readers = [each.op_type for each in model.graph.node if node.output[0] in each.input]
        is_inner = node.output[0] not in [value.name for value in model.graph.output]
        if node.op_type == "Elu" and readers == ["Softsign"] and is_inner:
            node.op_type = "Relu"
            del node.attribute[:]
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file, np.errstate(over="ignore"):
        onnx.save(model, file.name)
        return run_engine(file.name, inputs, flags)


def network(seed: int, plant: Block, dtype: Any) -> onnx.ModelProto:
    net = Net(seed=seed)
    x, depth = net.input([1, 6, 16], dtype, "x"), int(net.rng.integers(4, 14))
    place = net.rng.integers(depth)
    for index in range(depth):
        block = plant if index == place else HEALTHY[net.rng.integers(len(HEALTHY))]
        x = net.op("Add", x, block(net, norm(net, x, dtype), dtype))
    return net.model(norm(net, x, dtype))


def trial(seed: int, name: str, folder: Path) -> dict[str, Any] | None:
    """None if the plant does too little harm."""
    (plant, culprits), is_typed = PLANTS[name], seed // len(PLANTS) % 2
    dtype, flags = (np.float16, ()) if is_typed else (np.float32, ("--fp16",))
    inputs = {"x": np.random.default_rng(seed).standard_normal((1, 6, 16)).astype(dtype)}
    onnx.save(network(seed, plant, np.float32), folder / "exact.onnx")
    onnx.save(network(seed, plant, dtype), folder / "given.onnx")
    [(output, expected)] = run_engine(folder / "exact.onnx", inputs, (), "plain").items()

    def error(path: Path, flags: Any) -> float:
        found = miscompiled(path, inputs, flags)[output].astype(float)
        return float(np.nan_to_num(np.linalg.norm(found - expected) / np.linalg.norm(expected), nan=np.inf))

    if culprits and error(folder / "given.onnx", flags) <= 0.03:
        return None
    try:
        run = compare(folder, folder / "given.onnx", Fusing(), inputs, flags=flags, workaround=True)
    except DoesNotFail:
        return {"alarm": False}
    fix, kind = run.report["workaround"], "internal" if name == "miscompile" else "precision"
    return {
        "alarm": True,
        "found": bool(culprits.intersection(run.ops)) and len(run.ops) <= 6,
        "explained": run.report["fault"] == kind,
        "fixed": bool(fix) and error(run.folder / "workaround.onnx", fix["flags"]) < 0.01,
        "builds": len(run.builds),
        "ops": run.ops,
        "flagged": fix and len(layers_in_fp32(fix["flags"])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=48)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    options = parser.parse_args()
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in PLANTS}
    for seed in range(options.first, options.first + options.runs):
        name = list(PLANTS)[seed % len(PLANTS)]
        with tempfile.TemporaryDirectory() as folder:
            result = trial(seed, name, Path(folder))
        progress(f"{seed} {name}: {result}")
        results[name] += [result] if result else []
    rows = []
    for name, runs in results.items():
        counts = [sum(run.get(key, 0) for run in runs) for key in ("alarm", "found", "explained", "fixed")]
        builds = [run["builds"] for run in runs if run["alarm"]]
        rows.append([name, len(runs), *counts, statistics.median(builds) if builds else ""])
    print_table(["Planted", "Runs", "Alarms", "Culprit found", "Right fault", "Fixed", "Median builds"], rows)


if __name__ == "__main__":
    main()
