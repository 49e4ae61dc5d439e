"""A model in the form in which ONNX Runtime gives the results that ONNX defines, and the same each time."""

import zlib
from weakref import WeakKeyDictionary

from onnx import TensorProto, helper

from trtbisect.graph.graph import Graph
from trtbisect.graph.inference.tensor_info import RANDOM
from trtbisect.graph.proto.walk import attribute_of, copy_of, every_node, node_id
from trtbisect.graph.rewrites import Site, require, rule
from trtbisect.graph.rewrites.apply import matches, rewrite
from trtbisect.graph.rewrites.rules.elementwise import choice_from_noise, dropout_from_noise
from trtbisect.graph.rewrites.tensor import INT32

_WEIGHTS = {
    **dict.fromkeys(("MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul"), ((1, 3),)),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv", "QGemm"), ((3, 5),)),
    "MatMulIntegerToFloat": ((1, 5),),
    "QAttention": ((1, 7),),
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
}
"""The positions of each weight and of its zero point."""
_contents: "WeakKeyDictionary[Graph, bytes]" = WeakKeyDictionary()


@rule("signed weights as unsigned ones", *_WEIGHTS)
def _unsigned_weights(site: Site) -> list[str]:
    """On processors without VNNI, ONNX Runtime's products of UINT8 and INT8 saturate at 16 bits."""
    pairs = _WEIGHTS[site.node.op]
    operands = site.operands(max(len(site.node.inputs), pairs[-1][1] + 1))
    require(operands[0].element != TensorProto.INT8 and operands[pairs[0][0]].element == TensorProto.INT8)
    for weight, zero in pairs:
        operands[zero] = operands[zero] or operands[weight].like(0)
        operands[weight] = operands[weight].op("Cast", to=INT32)  # As a node, since it may be large.
        for index in (weight, zero):
            operands[index] = (operands[index].cast(INT32) + 128).cast(TensorProto.UINT8)
    return site.copy(site.node, *operands, results=len(site.node.outputs))


def repeatable(graph: Graph) -> bytes:
    """Each random node gets a seed from its name, and so gives the same noise in any model that has it."""
    if not any(node.op in (*RANDOM, *_WEIGHTS, "Dropout") for node in graph.nodes):
        return graph.content
    if graph not in _contents:
        plain = graph
        # No other operator can draw what a Multinomial would, so both models get the same stand-in for it.
        for each in (_unsigned_weights, choice_from_noise, dropout_from_noise):
            plain = ((nodes := matches(each, plain)) and rewrite(each, plain, nodes)) or plain
        model = copy_of(plain.model)
        for node in every_node(model):
            if node.op_type in RANDOM and attribute_of(node, "seed") is None:
                seed = zlib.crc32(node_id(node).encode()) >> 8
                node.attribute.append(helper.make_attribute("seed", float(seed)))
        _contents[graph] = model.SerializeToString()
    return _contents[graph]
