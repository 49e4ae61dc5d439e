"""Models and predicates for tests of the search."""

import onnx

from tests.models import Net


def chain(length, **special):
    """Relu nodes in a row, with another operator at some places: `chain(100, Sigmoid=40)`.

    A long one has LeakyRelu nodes that all differ, so that the search cannot take it for repeats.
    """
    net, places = Net(), {place: op for op, place in special.items()}
    x = net.input([1, 4])
    for index in range(length):
        if index in places or length < 64:
            x = net.op(places.get(index, "Relu"), x)
        else:
            x = net.op("LeakyRelu", x, alpha=index / length)
    return net.model(x)


def saved_chain(folder, length, **special):
    onnx.save(chain(length, **special), folder / "model.onnx")
    return folder / "model.onnx"


def has(*ops):
    return lambda build: set(ops) <= set(build.ops)
