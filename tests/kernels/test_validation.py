"""A malformed form is refused when it is made, and whatever is accepted is safe to run."""

import dataclasses
import random

import pytest
import torch
from random_forms import BUILDERS, expected_partials, random_case
from torch.testing import assert_close

from pyg_gauge.kernels import (
    Block,
    EdgeProduct,
    Index,
    Link,
    Mixing,
    Operand,
    Path,
    Segment,
    Slot,
    Term,
    contract,
)
from pyg_gauge.kernels.forms import monomial

ROWS = Operand("x", Index.SENDER, (Segment(4),)), Operand("out", Index.RECEIVER, (Segment(4),))
X, OUT = Slot(0, 0, 0), Slot(1, 0, 0)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (Path(4, (monomial(Slot(0, 0, 1), OUT),)), "has 1 components"),
        (Path(4, (monomial(Slot(0, 1, 0), OUT),)), "has 1 segments"),
        (Path(4, (monomial(Slot(2, 0, 0), OUT),)), "names an operand"),
        (Path(5, (monomial(X, OUT),)), "has 5 channels"),
        (Path(4, (monomial(X, X, OUT),)), "holds 'x' 1 times"),
        (Path(4, (monomial(X, OUT) + monomial(OUT),)), "same linear operands"),
        (Path(4, ((Term(float("nan"), (X, OUT)),),)), "finite"),
        (Path(4, (monomial(X, OUT),), guard=X), "linear scalar"),
        (Path(4, (monomial(X, OUT),), mask=monomial(X)), "polynomial operands only"),
    ],
)
def test_a_bad_path_is_named(path, message):
    with pytest.raises(ValueError, match=message):
        EdgeProduct(ROWS, (path,))


def test_a_bad_block_is_named():
    with pytest.raises(ValueError, match="need a block of 4 x 4"):
        Mixing.between(ROWS[0].segments, ROWS[1].segments, (Block(4, 5, 1),), (Link(0, (X, OUT)),))


def test_a_form_cannot_change_after_its_check():
    paths = [Path(4, (monomial(X, OUT),))]
    with pytest.raises(TypeError, match="tuple of Path"):
        EdgeProduct(ROWS, paths)
    with pytest.raises(AttributeError, match="cannot be edited"):
        EdgeProduct(ROWS, tuple(paths)).paths = ()


def test_edge_rows_alone_are_a_scatter_sum():
    form = EdgeProduct(
        (dataclasses.replace(ROWS[0], index=Index.EDGE), ROWS[1]), (Path(4, (monomial(X, OUT),)),)
    )
    rows, edge_index = torch.randn(9, 4), torch.randint(3, (2, 9))
    expected = torch.zeros(3, 4).index_add(0, edge_index[1], rows)
    assert_close(contract(form, [rows, None], edge_index, receivers=3), expected)
    with pytest.raises(ValueError, match="give 'receivers'"):
        contract(form, [rows, None], edge_index)
    with pytest.raises(ValueError, match="needs an int64 'edge_index'"):
        contract(form, [rows, None], receivers=3)


def damaged(value, rng):
    """A copy with one number, flag, index or tuple changed, somewhere inside."""
    if dataclasses.is_dataclass(value):
        name = rng.choice([field.name for field in dataclasses.fields(value) if field.init])
        return dataclasses.replace(value, **{name: damaged(getattr(value, name), rng)})
    if isinstance(value, tuple) and value:
        parts, n = list(value), rng.randrange(len(value))
        if hasattr(value, "_make"):
            return value._make([*parts[:n], damaged(parts[n], rng), *parts[n + 1 :]])
        copies = rng.choices([0, 1, 2], [1, 8, 1])[0]
        parts[n : n + 1] = [damaged(parts[n], rng)] if copies == 1 else [parts[n]] * copies
        return tuple(parts)
    if isinstance(value, Index):
        return rng.choice(list(Index))
    if isinstance(value, bool):
        return not value
    return rng.choice([-1, 0, value + 1, value + 9, 0.5]) if isinstance(value, int) else value


@pytest.mark.parametrize("builder", BUILDERS)
def test_a_damaged_form_is_refused_or_right(builder):
    rng, refused, run = random.Random(0), 0, 0
    original = builder(rng)
    for _ in range(150):
        try:
            form = damaged(original, rng)
        except (ValueError, TypeError):
            refused += 1
            continue
        if form.key == original.key or not getattr(form, "paths", True) or run == 3:
            continue
        case, run = random_case(lambda _, form=form: form, 0, (), 5, 6, 11), run + 1
        assert_close(case.partials(range(len(case.tensors))), list(expected_partials(case)))
    assert refused > 30
    assert run == 3
