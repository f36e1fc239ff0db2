import pytest
import torch
from layer_cases import LAYERS, assert_same, build, derivatives

from pyg_gauge import geometry, nn


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *((name, "aot_eager") for name in LAYERS),
        ("TensorProductConv", "inductor"),
        ("IcoConv", "inductor"),
    ],
)
@torch._dynamo.config.patch(error_on_recompile=True)
def test_one_graph_for_all_sizes(name, backend):
    layer, _ = build(name)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    for size in range(3):
        arguments = build(name, size=size)[1]
        assert_same(derivatives(compiled, arguments, 1), derivatives(layer, arguments, 1), 1e-4)


def test_a_mean():
    layer = nn.IcoConv("11xvector", "2xregular", aggr="mean")
    sphere = geometry.icosphere(1)
    arguments = torch.randn(42, 22), sphere.edge_index, sphere.edge_geom
    assert_same(
        [torch.compile(layer, fullgraph=True, backend="aot_eager")(*arguments)],
        [layer(*arguments)],
        1e-5,
    )


def test_second_derivatives_are_never_lost_silently():
    layer, arguments = build("TensorProductConv")
    expected = derivatives(layer, arguments)
    assert_same(
        derivatives(torch.compile(layer, fullgraph=True, backend="eager"), arguments),
        expected,
        1e-4,
    )
    with pytest.raises(RuntimeError, match=r"double backward|donated buffers"):
        derivatives(torch.compile(layer, fullgraph=True, backend="aot_eager"), arguments)
