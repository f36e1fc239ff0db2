import pytest
import torch
from random_forms import (
    BUILDERS,
    expected_partials,
    form_value,
    random_case,
    random_mixed_product,
    random_mixing,
    random_polynomial_product,
    random_product,
    random_species_mixing,
)
from torch.testing import assert_close

from pyg_gauge.kernels import (
    EdgeProduct,
    Index,
    Operand,
    Path,
    Segment,
    Slot,
    contract,
    cpu,
    use_backend,
)
from pyg_gauge.kernels.forms import monomial
from pyg_gauge.kernels.matrices import multiply

every_form = pytest.mark.parametrize("builder", BUILDERS)


def output(case, *tensors):
    first, _, *rest = tensors
    receivers = case.tensors[1].size(-2)
    edges = case.edge_index, case.lookup
    return contract(case.form, [first, None, *rest], *edges, receivers, case.species)


def expected_output(case, *tensors):
    return torch.func.grad(
        lambda out: form_value(case.form, [tensors[0], out, *tensors[2:]], *case[2:])
    )(tensors[1])


@every_form
@pytest.mark.parametrize("seed", range(3))
def test_partials_match_the_definition(builder, seed):
    case = random_case(builder, seed, batch=(2,) * seed)
    expected = expected_partials(case)
    everything = tuple(range(len(expected)))
    assert_close(case.portable_partials(everything), list(expected))
    dtype, tolerance = (torch.float32, 2e-3) if seed % 2 else (torch.float64, 1e-10)
    for wanted in (everything, (seed % len(expected),), everything[-1:]):
        found = [partial.double() for partial in case.to("cpu", dtype).partials(wanted)]
        assert_close(found, [expected[i] for i in wanted], atol=tolerance, rtol=tolerance)


@every_form
def test_third_derivatives(builder):
    case = random_case(builder, 0)

    def third_derivatives(function):
        tensors = [tensor.clone().requires_grad_() for tensor in case.tensors]
        leaves = [tensors[0], *tensors[2:]]
        results = [function(case, *tensors)]
        for _ in range(3):
            loss = sum((1 + result**2).log().mean() for result in results)
            results = torch.autograd.grad(loss, leaves, create_graph=True)
        return results

    assert_close(third_derivatives(output), third_derivatives(expected_output))


@every_form
def test_function_transforms(builder):
    case = random_case(builder, 0)
    tensors = tuple(case.tensors)
    tangents = tuple(map(torch.randn_like, tensors))
    stacks = [torch.stack(pair) for pair in zip(tensors, tangents, strict=True)]

    def transformed(function):
        def call(*arguments):
            return function(case, *arguments)

        gradient = torch.func.grad(lambda *a: call(*a).square().sum(), argnums=(0, 2))
        return (
            torch.func.jvp(call, tensors, tangents),
            torch.vmap(lambda x: call(x, *tensors[1:]))(stacks[0]),
            torch.vmap(gradient)(*stacks),
        )

    assert_close(transformed(output), transformed(expected_output))


@pytest.mark.parametrize("builder", BUILDERS[:5])
def test_opcheck(builder):
    case = random_case(builder, 0)
    tensors = [tensor.requires_grad_() for tensor in case.tensors]
    arguments = case.form.key, [0, 1], case.edge_index, case.lookup, tensors, case.species
    results = torch.library.opcheck(torch.ops.pyg_gauge.partials.default, arguments)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("builder", BUILDERS[:6])
def test_results_do_not_depend_on_the_thread_count(builder):
    case = random_case(builder, 1, senders=1500, receivers=1500, edges=15000)
    case = case.to("cpu", torch.float32)
    before, results = torch.get_num_threads(), []
    for threads in (1, 2, 2):
        torch.set_num_threads(threads)
        results.append(case.partials(range(len(case.tensors))))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    assert_close(results[:2], results[1:], atol=0, rtol=0)


@every_form
@pytest.mark.parametrize("sizes", [{"edges": 0}, {"batch": (0,)}])
def test_empty_input(builder, sizes):
    case = random_case(builder, 0, **sizes)
    assert_close(case.partials(range(len(case.tensors))), list(expected_partials(case)))


def test_each_sample_of_a_batch_has_its_own_edge_output():
    """As attention logits need, and then a sum of each sample's edge rows."""
    rows = {"key": Index.SENDER, "query": Index.RECEIVER, "out": Index.EDGE}
    operands = tuple(Operand(name, index, (Segment(5),)) for name, index in rows.items())
    form = EdgeProduct(operands, (Path(5, (monomial(*(Slot(i, 0, 0) for i in range(3))),)),))
    key, query, edge_index = torch.randn(2, 4, 5), torch.randn(2, 4, 5), torch.randint(4, (2, 9))
    logits = contract(form, [key, query, None], edge_index)
    assert_close(logits, key[:, edge_index[0]] * query[:, edge_index[1]])
    total = EdgeProduct(operands[1:], (Path(5, (monomial(Slot(0, 0, 0), Slot(1, 0, 0)),)),))
    expected = torch.zeros(2, 4, 5).index_add(1, edge_index[1], logits)
    assert_close(contract(total, [None, logits], edge_index, receivers=4), expected)


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("builder", [random_polynomial_product, random_species_mixing])
@pytest.mark.parametrize("bad", [-1, 4])
def test_a_bad_species_is_named(backend, builder, bad):
    case = random_case(builder, 0)
    case.species[3] = bad
    with use_backend(backend), pytest.raises(IndexError, match=f"'species' holds {bad} at node 3"):
        case.partials([1])


def test_slices_of_columns_are_read_in_place():
    case = random_case(random_product, 0)
    wide = [torch.cat([each, torch.full_like(each, torch.nan)], -1) for each in case.tensors]
    sliced = case._replace(tensors=[each.chunk(2, dim=-1)[0] for each in wide])
    assert_close(sliced.partials(range(6)), list(expected_partials(case)))


def test_strided_operands():
    case = random_case(random_product, 0)
    strided = [tensor.repeat_interleave(2, dim=-1)[..., ::2] for tensor in case.tensors]
    strided[1] = torch.ones(()).double().expand_as(strided[1])
    case = case._replace(tensors=strided, edge_index=case.edge_index.T.contiguous().T)
    assert_close(case.partials(range(6)), list(expected_partials(case)))


@pytest.mark.parametrize("builder", [random_product, random_mixed_product])
@pytest.mark.parametrize("edit", [torch.Tensor.detach, torch.Tensor.numpy])
def test_edges_edited_in_place(builder, edit):
    case = random_case(builder, 0)
    case.partials([1])
    edit(case.edge_index)[:, :50] = 3
    assert_close(case.partials([1])[0], expected_partials(case)[1])
    for end, bad in [(0, 37), (1, 59), (0, -1)]:
        edit(case.edge_index)[end, 7] = bad
        with pytest.raises(IndexError, match=f"'edge_index' holds {bad} at edge 7"):
            case.partials([1])
        edit(case.edge_index)[end, 7] = 0


def test_bad_arguments_are_named():
    case = random_case(random_product, 0)
    with pytest.raises(IndexError, match="'lookup' holds 6"):
        case._replace(lookup=torch.full_like(case.lookup, 6)).partials([1])
    for i, bad, message in [
        (0, case.tensors[0][:, 1:], "'x' of shape"),
        (3, case.tensors[3][1:], "'weight' of shape"),
        (2, case.tensors[2].float(), "'geometry' is torch.float32"),
    ]:
        tensors = [*case.tensors[:i], bad, *case.tensors[i + 1 :]]
        with pytest.raises((ValueError, TypeError), match=message):
            case._replace(tensors=tensors).partials([1])


def test_a_gradient_for_inputs_skips_the_weights(monkeypatch):
    case = random_case(random_mixing, 0)
    tensors = [tensor.requires_grad_() for tensor in case.tensors]
    loss = output(case, *tensors).sum()
    asked = []
    partials = cpu.partials
    monkeypatch.setattr(cpu, "partials", lambda *a: asked.append(a[1]) or partials(*a))
    torch.autograd.grad(loss, tensors[0], retain_graph=True)
    loss.backward()
    assert asked == [(0,), (0, 2)]


def test_neighbors_that_share_a_cache_line_and_high_degrees():
    case = random_case(random_mixed_product, 0, senders=5000, receivers=5000, edges=20_000)
    case.edge_index[:, :300] = 1024 * torch.randint(4, (2, 300))
    assert_close(case.partials([0, 1, 4]), [expected_partials(case)[i] for i in (0, 1, 4)])


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (3, 13, 7, 33), (2, 150, 300, 70), (2, 3, 0, 4)])
@pytest.mark.parametrize("transposed", [False, True])
def test_stacks_of_matrices_multiply_as_in_torch(sizes, transposed, float64):
    count, rows, depth, columns = sizes
    left, right = torch.randn(count, rows, depth), torch.randn(count, depth, columns)
    if transposed:
        left, right = left.mT.contiguous().mT, right.mT.contiguous().mT
    old = torch.randn(count, rows, columns)
    assert_close(multiply(left, right, torch.full_like(old, torch.nan)), left @ right)
    assert_close(multiply(left, right, old.clone(), keep=0.9), 0.9 * old + left @ right)
