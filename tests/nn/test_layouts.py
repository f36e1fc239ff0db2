"""A layer gives the same fields from the same weights in the kernels' own layout."""

import pytest
import torch
from torch.testing import assert_close

from pyg_gauge import geometry, nn
from pyg_gauge.groups import field_type

SPATIAL, PLANAR = field_type("4x0e+3x1o+3x2e"), field_type("2xscalar+3xregular+2xvector", "C6")
PERMUTED, SPHERE = field_type("2xscalar+3xregular", "C6"), geometry.icosphere(1)
ON_SPHERE = SPHERE.edge_index, SPHERE.edge_geom
IN_SPACE = SPHERE.edge_index, geometry.edge_vectors(SPHERE.pos, SPHERE.edge_index)


@pytest.mark.parametrize(
    ("make", "fields", "graph"),
    [
        (lambda f: nn.TensorProductConv(f, f), SPATIAL, IN_SPACE),
        (lambda f: nn.TensorProductConv(f, f, path="message"), SPATIAL, IN_SPACE),
        (lambda f: nn.IcoConv(f, f), PLANAR, ON_SPHERE),
        (lambda f: nn.IcoConv(f, f, path="message"), PLANAR, ON_SPHERE),
        (nn.GaugePool, PLANAR, ON_SPHERE),
        (lambda f: nn.GaugePool(f, aggr="max"), PERMUTED, ON_SPHERE),
        (lambda f: nn.Linear(f, f), PLANAR, ()),
        *((layer, PLANAR, ()) for layer in (nn.Activation, nn.BatchNorm, nn.LayerNorm)),
    ],
)
def test_by_component(make, fields, graph):
    inner = fields.by_component()
    public, own = make(fields), make(inner)
    for parameter in public.parameters():
        parameter.data.normal_()
    own.load_state_dict(public.state_dict())
    x = torch.randn(42, fields.dim)
    found = fields.join(inner.split(own(inner.join(fields.split(x)), *graph)))
    assert_close(found, public(x, *graph), atol=1e-4, rtol=1e-4)


def test_layouts_cannot_be_joined():
    with pytest.raises(ValueError, match="different layouts"):
        SPATIAL + SPATIAL.by_component()
    assert not (SPATIAL.by_component() + "2x0e").interleaved
