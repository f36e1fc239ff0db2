"""What we rely on in each private name of our dependencies, and that no others are in use."""

import ast
import signal
import threading
from functools import cache
from pathlib import Path

import lightning
import numba
import pytest
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.nn import MessagePassing, SimpleConv

from pyg_gauge import _private

PRIVATE = Path(_private.__file__)
aten = torch.ops.aten


class Operations(_private.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        self.seen.append(op)
        return op(*arguments, **options or {})


def inside(transform, question):
    """What ``question`` says of the argument of a function that ``transform`` runs."""
    answers = []

    def function(x):
        answers.append(question(x))
        return x.sum()

    transform(function)(torch.arange(2.0))
    return answers[0]


def in_old_vmap(function):
    """Run ``function`` as a backward pass over a batch of cotangents."""

    def run(x):
        y = x.requires_grad_().clone()
        y.register_hook(lambda cotangent: function(cotangent) * cotangent)
        return torch.autograd.grad(y, x, torch.eye(2), is_grads_batched=True)

    return run


# torch: what is watching


def test_dispatch_modes_see_operations():
    x = torch.ones(2)
    with Operations() as operations:
        x.double()
    assert [op.overloadpacket for op in operations.seen] == [_private.to_copy_op]


def test_trees():
    leaves, structure = _private.tree_flatten({"a": [1, (2,)], "b": 3})
    assert leaves == [1, 2, 3]
    assert _private.tree_unflatten([4, 5, 6], structure) == {"a": [4, (5,)], "b": 6}


def test_transforms_and_forward_mode_are_noticed():
    assert not (_private.in_func_transform() or _private.in_forward_ad())
    assert inside(torch.vmap, lambda _: _private.in_func_transform())
    with forward_ad.dual_level():
        assert _private.in_forward_ad()


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_tracers_are_noticed():
    assert not _private.is_traced()
    assert inside(torch.func.grad, lambda _: _private.is_traced())
    assert inside(lambda f: lambda x: torch.jit.trace(f, x), lambda _: _private.is_traced())
    with Operations():
        assert _private.is_traced()


def test_plain_eager_and_constant_tensors():
    x, weight = torch.ones(2), torch.nn.Parameter(torch.ones(2))
    assert _private.is_plain(weight) and _private.is_eager(x, weight) and _private.is_constant(x)
    assert not _private.is_constant(x, weight)
    assert not _private.is_plain(x.as_subclass(type("Subclass", (Tensor,), {})))
    assert not inside(in_old_vmap, _private.is_plain)
    assert not inside(torch.vmap, _private.is_eager)


def test_writes_through_views_are_counted():
    x = torch.ones(2)
    before = _private.version(x)
    x[:1].zero_()
    assert _private.version(x) == before + 1
    with torch.inference_mode():
        assert _private.version(torch.ones(2)) is None


def test_implicit_zeros():
    assert _private.is_implicit_zero(aten._efficientzerotensor([2]))
    assert not _private.is_implicit_zero(torch.zeros(2))


@pytest.mark.parametrize("when", ["hook", "pre_hook"])
@pytest.mark.parametrize(
    "step",
    ["forward", "full_backward", "propagate_forward", "message_forward", "aggregate_forward"],
)
def test_hooks_are_noticed(step, when):
    layer = SimpleConv()
    assert not (_private.has_hooks(layer) or _private.has_message_hooks(layer))
    getattr(layer, f"register_{step}_{when}")(print)
    assert _private.has_hooks(layer)
    assert _private.has_message_hooks(layer) == step.endswith("_forward")


# torch: autograd and function transforms


def test_guards_switch_their_part_off():
    weight = torch.ones(2, 2, requires_grad=True)
    with _private.below_autograd():
        assert not weight.sin().requires_grad
    with torch.autocast("cpu"):
        with _private.without_autocast():
            assert (weight @ weight).dtype == torch.float32
        assert (weight @ weight).dtype == torch.bfloat16

    def new_memory(_):
        with _private.outside_func_transforms():
            return torch.ones(2).numpy().tolist()

    assert inside(torch.func.grad, new_memory) == [1, 1]


def test_values_come_out_of_wrappers():
    escaped = inside(torch.func.grad, lambda x: x)
    assert _private.unwrap_if_dead(escaped) is _private.plain_values(escaped) is not escaped
    assert inside(torch.func.grad, _private.plain_values).numpy().tolist() == [0, 1]
    assert inside(torch.vmap, _private.plain_values) is None


def test_a_late_assertion():
    _private.assert_later(torch.tensor(True), "fine")
    with pytest.raises(RuntimeError, match="out of range"):
        _private.assert_later(torch.tensor(False), "out of range")


def test_a_function_applies_quickly_and_knows_which_gradients_are_needed():
    needed = []

    class Product(torch.autograd.Function):
        forward = staticmethod(lambda a, b: a * b)
        setup_context = staticmethod(lambda ctx, inputs, _: ctx.save_for_backward(*inputs))

        @staticmethod
        def backward(ctx, cotangent):
            needed.append([_private.backward_needs(node) for node, _ in ctx.next_functions])
            return tuple(cotangent * each for each in reversed(ctx.saved_tensors))

    a, b = (torch.tensor(value, requires_grad=True) for value in (2.0, 3.0))
    product = _private.quick_apply(Product)(a.clone(), b)
    assert torch.autograd.grad(product, a, retain_graph=True) == (3,)
    assert torch.autograd.grad(product, b, retain_graph=True) == (2,)
    product.backward()
    assert needed == [[True, False], [False, True], [True, True]]


def test_old_batches_are_mapped_sample_by_sample():
    samples = []

    def on_sample(tensors):
        samples.append([each.tolist() for each in tensors])
        return [tensors[0] @ tensors[1]]

    def weighted_sum(batch):
        return _private.map_old_batches(on_sample, [batch, torch.tensor([3.0, 4.0])])[0]

    (found,) = in_old_vmap(weighted_sum)(torch.ones(2))
    assert samples == [[[1, 0], [3, 4]], [[0, 1], [3, 4]]]
    assert found.tolist() == [[3, 0], [0, 4]]


# torch: operations


def test_an_overloads_schema_and_function():
    first, second, alpha = _private.schema(aten.add_.Tensor).arguments
    assert first.alias_info.is_write and second.alias_info is None and alpha.kwarg_only
    assert _private.bare_function(aten.add.Tensor)(torch.ones(()), torch.ones(()), alpha=2) == 3


def test_lists_of_tensors_are_updated_in_place():
    tensors = [torch.ones(1), torch.ones(2)]
    _private.multiply_each(tensors, 3.0)
    _private.add_to_each(tensors, [torch.ones(1), torch.zeros(2)], alpha=2)
    assert [each.tolist() for each in tensors] == [[5], [3, 3]]


# PyG


def test_edges_are_checked():
    edge_index = torch.tensor([[0], [1]])
    assert _private.checked_sizes(SimpleConv(), edge_index, None) == [None, None]
    assert _private.checked_sizes(SimpleConv(), edge_index, (2, 3)) == [2, 3]
    with pytest.raises(ValueError, match="integer"):
        _private.checked_sizes(SimpleConv(), edge_index.float(), None)


def test_a_batch_comes_apart_with_edges_that_were_added_to_it():
    batch = Batch.from_data_list([Data(x=torch.ones(2)), Data(x=torch.ones(2))])
    batch.edge_index, batch.length = torch.tensor([[0, 2, 3], [1, 3, 2]]), torch.arange(3)
    _private.describe_attributes(batch, ["edge_index", "length"], torch.tensor([1, 2]))
    second = batch.to_data_list()[1]
    assert (second.edge_index.tolist(), second.length.tolist()) == ([[0, 1], [1, 0]], [1, 2])


def test_a_transforms_name_has_no_address():
    assert _private.transform_name(lambda data: data) == _private.transform_name(lambda x: x)
    assert _private.transform_name(abs) != _private.transform_name(None)


def test_a_data_sets_collated_data():
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate([Data(x=torch.ones(n)) for n in (1, 2)])
    assert_close(_private.collated(dataset).x, torch.ones(3))


# Lightning


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("left_alone", [False, True])
def test_a_trainer_leaves_signals_alone(left_alone):
    handlers = [signal.getsignal(signal.SIGTERM)]

    class Module(lightning.LightningModule):
        def predict_step(self, batch):
            handlers.append(signal.getsignal(signal.SIGTERM))

    trainer = lightning.Trainer(accelerator="cpu", barebones=True)
    if left_alone:
        _private.leave_signals_alone(trainer)
    trainer.predict(Module(), torch.utils.data.DataLoader([0]))
    in_main_thread = threading.current_thread() is threading.main_thread()
    assert (handlers[0] == handlers[1]) == (left_alone or not in_main_thread)


# Numba


def test_numbas_code_is_stored_and_loaded_under_a_lock():
    trailing_zeros, stored, events = _private.numba_trailing_zeros(), {}, []

    class Lock:
        __enter__ = staticmethod(lambda: events.append("lock"))
        __exit__ = staticmethod(lambda *_: events.append("unlock"))

    def store(key, code):
        events.append("store")
        stored[key] = code

    for _ in range(2):
        function = numba.njit(lambda n: trailing_zeros(n))
        _private.cache_numba_code(function, stored.get, store)
        _private.compile_numba_under(function, Lock())
        assert (function(40), function(1)) == (3, 0)
    assert events == ["lock", "store", "unlock", "lock", "unlock"]


# The list is complete

BASES = (
    *(torch.nn.Module, torch.autograd.Function, torch.optim.Optimizer, TorchFunctionMode),
    *(MessagePassing, Data, InMemoryDataset, lightning.LightningModule, lightning.Callback),
)
OVERRIDDEN = {"_apply", "_load_from_state_dict", "_process", "_set_jittable_templates"}
TORCH_SIM_INTERFACE = {"_device", "_dtype"}  # which its models are meant to set
NAMED_TUPLE_API = {"_asdict", "_fields", "_make", "_replace"}


def parse(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def nodes(tree, *kinds):
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def is_private(name):
    return isinstance(name, str) and name.startswith("_") and not name.endswith("__")


def names_by_string(tree, *functions):
    for call in nodes(tree, ast.Call):
        if ast.unparse(call.func).rpartition(".")[2] in functions:
            yield from (each.value for each in call.args[:2] if isinstance(each, ast.Constant))


def defined_attributes(tree):
    """The methods of the classes, and all that they assign in their bodies or on ``self``."""
    for cls in nodes(tree, ast.ClassDef):
        yield from names_by_string(cls, "register_buffer", "register_parameter")
        for each in cls.body:
            if isinstance(each, ast.FunctionDef):
                yield each.name
            else:
                yield from (n.id for n in nodes(each, ast.Name) if isinstance(n.ctx, ast.Store))
        for each in nodes(cls, ast.Attribute):
            if isinstance(each.ctx, ast.Store) and ast.unparse(each.value) == "self":
                yield each.attr


@cache
def inherited_attributes():
    """Those of the classes that we extend, and the names that their constructors use."""
    constructors = [cls.__init__ for base in BASES for cls in base.__mro__]
    used = [each.__code__.co_names for each in constructors if hasattr(each, "__code__")]
    return set().union(*map(dir, BASES), *used)


def foreign_private_names(tree, ours):
    used = [*(each.attr for each in nodes(tree, ast.Attribute))]
    used += names_by_string(tree, "getattr", "hasattr", "setattr")
    found = set(used) - ours - NAMED_TUPLE_API
    for each in nodes(tree, ast.Import, ast.ImportFrom):
        if not getattr(each, "level", 0):
            paths = getattr(each, "module", ""), *(alias.name for alias in each.names)
            found.update(part for path in paths for part in path.split("."))
    for cls in nodes(tree, ast.ClassDef):
        if cls.bases:
            found |= inherited_attributes().intersection(defined_attributes(cls))
    return set(filter(is_private, found)) - OVERRIDDEN - TORCH_SIM_INTERFACE


def test_private_names_are_in_one_file():
    trees = {path: parse(path) for path in PRIVATE.parent.rglob("*.py") if path != PRIVATE}
    ours = {name for tree in trees.values() for name in defined_attributes(tree)}
    strays = {str(path): foreign_private_names(tree, ours) for path, tree in trees.items()}
    assert {path: names for path, names in strays.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "torch._C",
        "import torch._dynamo",
        "from numba.core import _dispatcher",
        "from torch._C import Graph",
        "getattr(tensor, '_version')",
        "class Set(InMemoryDataset):\n def process(self): self._data = None",
        "class Layer(MessagePassing):\n def _collect(self): pass",
    ],
)
def test_the_scan_finds_a_stray(source):
    tree = ast.parse(source)
    assert len(foreign_private_names(tree, set(defined_attributes(tree)))) == 1


def test_the_overridden_methods_are_still_called():
    calls = []
    methods = {name: lambda *_, name=name, **__: calls.append(name) for name in OVERRIDDEN}
    layer = type("Layer", (MessagePassing,), methods)()
    layer.double()
    layer.load_state_dict({})
    type("Set", (InMemoryDataset,), methods | {"process": None})()
    assert set(calls) == OVERRIDDEN


def test_every_name_has_a_test():
    names = set(_private.__all__)
    for each in parse(PRIVATE).body:
        if isinstance(each, ast.FunctionDef | ast.ClassDef):
            names.add(each.name)
        elif isinstance(each, ast.Assign):
            names.update(map(ast.unparse, each.targets))
        elif isinstance(each, ast.AnnAssign):
            names.add(each.target.id)
    used = nodes(parse(Path(__file__)), ast.Attribute)
    tested = {each.attr for each in used if ast.unparse(each.value) == "_private"}
    assert {name for name in names - tested if not name.startswith("_")} == set()
