import copy
import pickle

import pytest
import torch
from e3nn import o3
from scipy.interpolate import BSpline
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_torch_coo_tensor

from pyg_gauge import nn
from pyg_gauge.testing import assert_equivariant

TYPES = [
    ("5x0e", "3x0e+4x1o+2x2e", 2, None),
    ("16x0e+3x0o+7x1o+2x1e+3x2e", "4x0o+5x1e+2x0e+3x2o+1x0e", 2, 3),
    ("2x4e+3x3o", "2x4o+1x4e+3x0e", 4, None),
]


def sample(conv, batch=(), dtype=torch.float64):
    arguments = [
        torch.randn(*batch, 8, conv.irreps_in.dim, dtype=dtype),
        torch.randint(8, (2, 30)),
        torch.randn(30, 3, dtype=dtype),
    ]
    return [*arguments, torch.randn(30, conv.edge_dim, dtype=dtype)] if conv.edge_dim else arguments


@pytest.fixture
def conv():
    return nn.TensorProductConv("4x0e+3x1o", "4x0e+3x1o", cutoff=5.0).double()


@pytest.mark.parametrize(("irreps_in", "irreps_out", "lmax", "edge_dim"), TYPES)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_kernel_equals_message(irreps_in, irreps_out, lmax, edge_dim, batch):
    conv = nn.TensorProductConv(irreps_in, irreps_out, lmax, 2.5, edge_dim).double()
    arguments = sample(conv, batch)
    arguments[2][:2] = torch.tensor([[0.0, 0.0, 0.0], [0.0, 1.5, 0.0]])
    leaves = [a.requires_grad_() for a in arguments if a.is_floating_point()] + list(
        conv.parameters()
    )

    def derivatives(path):
        conv.path = path
        out = conv(*arguments)
        first = torch.autograd.grad(out.sin().sum(), leaves, create_graph=True)
        return out, first, torch.autograd.grad(sum(g.square().sum() for g in first), leaves)

    assert conv.active_path(arguments[0]) == "fused"
    assert_close(derivatives("fused"), derivatives("message"))


@pytest.mark.parametrize(("irreps_in", "irreps_out", "lmax", "edge_dim"), TYPES)
def test_equivariance(irreps_in, irreps_out, lmax, edge_dim):
    conv = nn.TensorProductConv(irreps_in, irreps_out, lmax, edge_dim=edge_dim)
    assert assert_equivariant(conv, *sample(conv)) < 1e-10


@pytest.mark.usefixtures("float64")
def test_equals_e3nn_with_scipys_spline():
    conv = nn.TensorProductConv("3x1o", "2x2e", lmax=3, cutoff=4.0, num_neighbors=9, intervals=10)
    x, edge_index, vectors = sample(conv)
    spline = BSpline(0.4 * torch.arange(-3, 14).numpy(), conv.radial().detach().numpy(), 3)
    radial = torch.from_numpy(spline(vectors.norm(dim=1).clamp(max=4).numpy()))
    instructions = [(0, 0, 0, "uvu", True), (0, 1, 1, "uvu", True)]
    tp = o3.TensorProduct("3x1o", "1o+3o", "3x2e+3x2e", instructions, shared_weights=False)
    harmonics = o3.spherical_harmonics([1, 3], vectors, True, "component")
    messages = o3.Linear("6x2e", "2x2e", internal_weights=False, shared_weights=True)(
        tp(x[edge_index[0]], harmonics, radial), conv.weight * 6**0.5
    )
    expected = torch.zeros(8, 10).index_add(0, edge_index[1], messages) / 3
    assert_close(conv(x, edge_index, vectors), expected)


def test_harmonics_equal_e3nn():
    vectors = torch.randn(20, 3, dtype=torch.float64)
    expected = o3.spherical_harmonics(list(range(12)), vectors, True, "component")
    assert_close(nn.EdgeBasis(11, 5.0, 8).double()(vectors).harmonics, expected, atol=1e-11, rtol=0)


def test_harmonics_keep_their_digits_in_float32():
    vectors = torch.randn(200, 3)
    expected = o3.spherical_harmonics(list(range(12)), vectors.double(), True, "component")
    found = nn.EdgeBasis(11, 5.0, 8)(vectors).harmonics
    assert_close(found.double(), expected, atol=2e-5, rtol=0)


def test_edge_basis_has_finite_second_derivatives_at_zero():
    vectors = torch.zeros(1, 3, requires_grad=True)
    harmonics, _, spline, _ = nn.EdgeBasis(3, 5.0, 8)(vectors)
    (first,) = torch.autograd.grad(harmonics.sum() + spline[0, 0], vectors, create_graph=True)
    assert torch.autograd.grad(first.sum(), vectors)[0].isfinite().all()


def test_the_first_layer_of_a_class_does_not_fix_the_path():
    class Own(nn.TensorProductConv):
        def fused_aggregate(self, *arguments, **edge):
            return 2 * super().fused_aggregate(*arguments, **edge)

    first, second = Own("4x0e", "2x1o", path="message").double(), Own("4x0e", "2x1o").double()
    second.load_state_dict(first.state_dict())
    arguments = sample(first)
    assert_close(second(*arguments), 2 * first(*arguments))


def test_fades_with_two_derivatives_at_the_cutoff(conv):
    x, edge_index = torch.randn(2, 13).double(), torch.tensor([[0], [1]])
    for gap, bounds in [(1e-7, (1e-15, 1e-10, 1e-4)), (-1.0, (0, 0, 0))]:
        distance = torch.tensor(5.0 - gap, dtype=torch.float64, requires_grad=True)
        value = conv(x, edge_index, distance * torch.eye(1, 3)).sum()
        for bound in bounds:
            assert value.abs() <= bound
            (value,) = torch.autograd.grad(value, distance, create_graph=True)


def test_gradients_match_finite_differences(conv):
    x, edge_index, vectors = sample(conv)
    inputs = (vectors[:5].clone().requires_grad_(),)
    assert torch.autograd.gradcheck(lambda v: conv(x, edge_index[:, :5], v), inputs)
    assert torch.autograd.gradgradcheck(lambda v: conv(x, edge_index[:, :5], v), inputs)


@pytest.mark.parametrize("path", ["fused", "message"])
@pytest.mark.parametrize("aggr", ["sum", "mean"])
def test_graph_forms_agree(path, aggr):
    conv = nn.TensorProductConv("4x0e+3x1o", "2x1o", aggr=aggr, path="message").double()
    x, _, vectors = sample(conv)
    pairs = torch.randperm(40)[:30].sort().values
    edge_index = torch.stack([pairs % 8, pairs // 8])
    expected = conv(x, edge_index, vectors)[:5]
    conv.path = path
    assert_close(conv(x, edge_index.int(), vectors, size=(8, 5)), expected)
    assert_close(conv((x, x[:5]), edge_index, vectors), expected)
    assert_close(
        conv(x, EdgeIndex(edge_index, sparse_size=(8, 5), sort_order="col"), vectors), expected
    )
    assert_close(conv(x, to_torch_coo_tensor(edge_index.flip(0), size=(5, 8)), vectors), expected)
    assert not conv(x, edge_index[:, :0], vectors[:0]).any()
    conv.flow = "target_to_source"
    assert_close(conv(x, edge_index.flip(0), vectors, size=(5, 8)), expected)


def test_hooks_and_subclasses_see_messages(conv):
    arguments = sample(conv)
    expected = conv(*arguments)
    handle = conv.register_message_forward_hook(lambda module, inputs, out: 2 * out)
    assert_close(conv(*arguments), 2 * expected)
    conv.path = "fused"
    with pytest.raises(ValueError, match="would skip a hook"):
        conv(*arguments)
    handle.remove()

    class Negated(nn.TensorProductConv):
        def message(self, x_j, terms, edge_attr):
            return -super().message(x_j, terms, edge_attr)

    negated = Negated(conv.irreps_in, conv.irreps_out).double()
    negated.load_state_dict(conv.state_dict())
    assert_close(negated(*arguments), -expected)


def test_copies_give_the_same_output(conv):
    arguments = sample(conv)
    for other in (copy.deepcopy(conv), pickle.loads(pickle.dumps(conv))):
        assert torch.equal(other(*arguments), conv(*arguments))
    assert set(conv.state_dict()) == {name for name, _ in conv.named_parameters()}


def test_trains_after_inference_mode(conv):
    x, edge_index, vectors = sample(conv)
    with torch.inference_mode():
        expected = conv(x, edge_index, vectors)
    out = conv(x, edge_index, vectors)
    out.sum().backward()
    assert torch.equal(out, expected)


@pytest.mark.parametrize("path", ["fused", "message"])
def test_bad_input_is_named(conv, path):
    conv.path = path
    x, edge_index, vectors = sample(conv)
    for arguments, message in [
        ((x[:, 1:], edge_index, vectors), "width 13"),
        ((x, edge_index + 1, vectors), "edge_index"),
        ((x, edge_index - 1, vectors), "edge_index"),
        ((x, edge_index, vectors[1:]), "29 rows for 30 edges"),
        ((x, edge_index, vectors[:, :2]), "'edge_geom' of shape"),
        (
            (x, edge_index, vectors.index_fill(0, torch.tensor(4), torch.nan)),
            "NaN or infinite at edge 4",
        ),
        ((x, edge_index, vectors, vectors), "edge_dim=3"),
        ((x, edge_index, nn.EdgeBasis(2, 4.0, 48)(vectors)), "was expanded for"),
    ]:
        with pytest.raises((ValueError, IndexError), match=message):
            conv(*arguments)


@pytest.mark.parametrize("expanded", [False, True])
def test_an_edge_beyond_the_default_cutoff_is_refused(expanded):
    def run(conv):
        vectors = torch.tensor([[1.0, 0, 0], [7, 0, 0]])
        geometry = conv.edge_basis(vectors) if expanded else vectors
        return conv(torch.ones(2, 1), torch.tensor([[1, 0], [0, 1]]), geometry)

    with pytest.raises(ValueError, match=r"default cutoff of 5.* at edge 1"):
        run(nn.TensorProductConv("1x0e", "1x0e"))
    assert run(nn.TensorProductConv("1x0e", "1x0e", cutoff=5.0))[1] == 0
    assert run(nn.TensorProductConv("1x0e", "1x0e", cutoff=10.0))[1] != 0


def test_impossible_layers_are_refused():
    with pytest.raises(ValueError, match="gives 1e"):
        nn.TensorProductConv("4x0e", "2x0e+2x1e")
    with pytest.raises(ValueError, match="'lmax' must be from 0 to 11"):
        nn.TensorProductConv("4x0e", "1x12e", lmax=12)
    with pytest.raises(ValueError, match="up to l = 40"):
        nn.TensorProductConv("1x1000e", "1x1000e")
    with pytest.raises(ValueError, match="not equivariant"):
        nn.TensorProductConv("4x0e", "2x1o", aggr="max")
