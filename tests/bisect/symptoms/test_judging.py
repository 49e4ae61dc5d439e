import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

from tests.bisect.symptoms.engines import Engine, compare, dense, noise, run_engine, transformer
from tests.models import Net
from trtbisect.errors import BadInput, DoesNotFail


@pytest.mark.parametrize(("dtype", "flags"), [(np.float32, ("--fp16",)), (np.float16, ()), (bfloat16, ())])
def test_honest_rounding_and_a_saturated_mask_are_no_failure(tmp_path, dtype, flags):
    model, inputs = transformer(dtype, loud=1)
    with pytest.raises(DoesNotFail, match=r"agree with the reference.*RMS error of [\d.e-]+%"):
        compare(tmp_path, model, Engine(), inputs, flags=flags)


def test_a_tolerance_of_the_users_makes_rounding_a_failure_of_precision(tmp_path):
    model, inputs = transformer(loud=1)
    run = compare(tmp_path, model, Engine(), inputs, flags=("--fp16",), tolerance=1e-4)
    assert run.report["fault"] == "precision"
    assert run.report["accuracy"]["error"] > run.report["accuracy"]["tolerance"] == 1e-4


def test_noise_is_shared_with_the_reference(tmp_path):
    net = Net()
    x = net.input([2, 16])
    model = net.model(net.op("Add", dense(net, x), net.op("RandomNormalLike", x)))
    with pytest.raises(DoesNotFail, match="synthetic"):
        compare(tmp_path, model, Engine("plain"))


def test_quantisation_is_no_failure(tmp_path):
    net, scale = Net(), (np.float32(0.05), np.int8(0))
    x = net.input([8, 16], name="x")
    for _ in range(3):
        x = dense(net, net.op("DequantizeLinear", net.op("QuantizeLinear", x, *scale), *scale))
    with pytest.raises(DoesNotFail):
        compare(tmp_path, net.model(x), Engine(), {"x": noise(8, 16)}, flags=("--fp16",))


@pytest.mark.parametrize(
    ("op", "spoiled"),
    [
        ("ArgMax", lambda value: value + 1),
        ("IsInf", np.logical_not),
        ("NonZero", lambda value: value[..., :-1] if value.shape[-1] < 4 else value[..., ::2]),
        ("Softplus", lambda value: value * np.nan),
    ],
)
def test_every_kind_of_output_is_compared(tmp_path, op, spoiled):
    def spoil(build, outputs):
        for node in build.model.graph.node:
            if node.op_type == op:
                outputs[node.output[0]] = spoiled(outputs[node.output[0]])

    net = Net()
    x = dense(net, net.op("Relu", net.input([4, 16], name="x")))
    run = compare(
        tmp_path, net.model(net.op("Neg", x), net.op(op, x)), Engine("plain", spoil), {"x": noise(4, 16)}
    )
    assert (run.ops, run.report["fault"]) == ([op], "internal")
    assert (run.report["accuracy"]["error"] is None) == (op == "Softplus")


def test_an_engine_that_is_wrong_only_in_some_builds(tmp_path):
    dice = np.random.default_rng(3)

    def spoil(build, outputs):
        if "Erf" in build.ops and dice.random() < 0.6:
            outputs.update({name: -value for name, value in outputs.items()})

    net = Net()
    model = net.model(dense(net, net.op("Erf", dense(net, net.input([2, 16])))))
    run = compare(tmp_path, model, Engine("plain", spoil), patience=60)
    assert run.ops == ["Erf"]
    assert run.report["accuracy"]["synthetic_inputs"]


def test_a_model_that_fails_to_build_is_reduced_for_that_and_its_fix_is_compared(tmp_path):
    net = Net()
    model = net.model(dense(net, net.op("Cos", net.op("Sin", net.input([2, 16])))))
    target = Engine(
        "plain",
        fails=lambda b: b.feeds("Sin", "Cos") and "--builderOptimizationLevel=2" not in b.request.flags,
    )
    report = compare(tmp_path, model, target, workaround=True, strategy="fast").report
    assert (report["signature"]["kind"], report["accuracy"]) == ("build", None)
    assert "RMS error" in report["workaround"]["equality"]


def test_a_reference_shows_where_a_conversion_went_wrong(tmp_path):
    def model(slope):
        net = Net()
        x = net.op("LeakyRelu", dense(net, net.op("Tanh", net.input([2, 16], name="x"))), alpha=slope)
        return net.model(net.op("Neg", dense(net, x)))

    onnx.save(model(0.1), tmp_path / "source.onnx")
    run = compare(
        tmp_path, model(0.9), Engine("plain"), {"x": noise(2, 16)}, reference=tmp_path / "source.onnx"
    )
    assert (run.ops, run.report["fault"]) == (["LeakyRelu"], "precision")


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"check": "run {model}"}, "{outputs}"), ({"reference": "absent.onnx"}, "absent.onnx")],
)
def test_bad_options_cost_no_build(tmp_path, settings, message):
    with pytest.raises(BadInput, match=message):
        compare(tmp_path, transformer()[0], target := Engine(), **settings)
    assert not target.builds


def test_a_check_that_uses_fp16_unasked_is_no_miscompile(tmp_path):
    def spoil(build, outputs):
        outputs.update(run_engine(build.request.model, dict(np.load(build.request.inputs)), ["--fp16"]))

    model, inputs = transformer()
    with np.errstate(over="ignore"):
        run = compare(
            tmp_path, model, Engine("plain", spoil), inputs, check="true {model} {inputs} {outputs}"
        )
    assert run.report["fault"] == "unknown"
    assert "seems to compute in FP16" in (run.folder / "forum.md").read_text()
