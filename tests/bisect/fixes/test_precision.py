import numpy as np
import onnx

from tests.bisect.symptoms.engines import (
    Engine,
    compare,
    dense,
    doubles_after_sin,
    fixed_error,
    layers_in_fp32,
    noise,
    transformer,
    with_sin_and_cos,
)
from tests.fake_target import operators
from tests.models import Net


def test_an_overflow_is_found_past_the_mask_and_kept_in_fp32_by_flags(tmp_path):
    model, inputs = transformer()
    run = compare(tmp_path, model, Engine(), inputs, flags=("--fp16",), workaround=True)
    report = run.report
    assert (run.ops, report["fault"], report["signature"]["kind"]) == (["Pow"], "precision", "wrong-output")
    assert "squares" in (run.folder / "forum.md").read_text()
    kept = [name.split("/")[-1].split("_")[0] for name in layers_in_fp32(report["workaround"]["flags"])]
    assert kept == ["Pow", "ReduceMean", "Add", "Sqrt"]
    assert report["workaround"]["script"] is None
    assert fixed_error(run, model, inputs) < 0.01
    assert len(run.builds) <= 25


def test_a_model_that_is_typed_fp16_gets_one_region_between_casts(tmp_path):
    model, inputs = transformer(np.float16)
    run = compare(tmp_path, model, Engine(), inputs, workaround=True)
    assert operators(onnx.load(run.folder / "workaround.onnx")).count("Cast") <= 4
    assert (run.report["workaround"]["flags"], run.report["workaround"]["script"]) == ([], "workaround.py")
    assert fixed_error(run, transformer(np.float16)[0], inputs) < 0.01


def test_a_spelled_out_layer_norm_becomes_a_native_one(tmp_path):
    model, inputs = transformer(centred=True, opset=14)
    run = compare(tmp_path, model, Engine(), inputs, flags=("--fp16",), workaround=True)
    assert operators(onnx.load(run.folder / "workaround.onnx")).count("LayerNormalization") == 2
    assert run.report["workaround"]["flags"] == ["--fp16"]
    assert fixed_error(run, model, inputs) < 0.01


def test_a_value_that_fp16_loses_is_found_without_any_overflow(tmp_path):
    net = Net()
    x = net.op("Mul", dense(net, net.input([2, 16], name="x")), np.float32(1e-5))
    x = net.op("Div", x, net.op("Sqrt", net.op("ReduceMean", net.op("Mul", x, x), axes=[-1])))
    model, inputs = net.model(dense(net, net.op("Tanh", x))), {"x": noise(2, 16)}
    run = compare(tmp_path, model, Engine(), inputs, flags=("--fp16",), workaround=True)
    assert (run.report["fault"], "Mul" in run.ops) == ("precision", True)
    assert len(layers_in_fp32(run.report["workaround"]["flags"])) <= 5
    assert fixed_error(run, model, inputs) < 0.01


def test_a_constant_that_the_engine_makes_infinite_is_clamped(tmp_path):
    def spoil(build, outputs):
        is_half = "--fp16" in build.request.flags
        if is_half and any(
            abs(onnx.numpy_helper.to_array(t)).max() > 65504 for t in build.model.graph.initializer
        ):
            outputs.update({name: value * np.nan for name, value in outputs.items()})

    model, inputs = transformer(loud=1)
    run = compare(tmp_path, model, Engine(spoil=spoil), inputs, flags=("--fp16",), workaround=True)
    assert run.report["fault"] == "precision"
    assert "clamped" in run.report["workaround"]["description"]


def test_a_miscompile_is_reduced_to_its_pair_and_the_fusion_is_broken(tmp_path):
    model, inputs = with_sin_and_cos()
    run = compare(tmp_path, model, Engine("plain", doubles_after_sin), inputs, workaround=True)
    assert (run.ops, run.report["fault"]) == (["Sin", "Cos"], "internal")
    assert np.load(run.folder / "expected.npz")[run.minimal.graph.output[0].name].size <= 2
    assert "agrees with the reference" in run.report["workaround"]["description"]
    assert fixed_error(run, model, inputs, "plain") < 1e-5
