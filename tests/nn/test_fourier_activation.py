import math

import pytest
import torch
from torch.testing import assert_close

from pyg_gauge import nn
from pyg_gauge.groups import field_type

FIELDS = "3x0+3x1+3x2"


def test_the_square_of_a_wave_has_twice_its_frequency():
    square = nn.FourierActivation("1x0+1x1+1x2", "SO2", torch.square)
    # (1 + 2 cos t + 4 sin t)^2 = 11 + 4 cos t + 8 sin t - 6 cos 2t + 8 sin 2t
    assert_close(square(torch.tensor([1.0, 2, 4, 0, 0])), torch.tensor([11.0, 4, 8, -6, 8]))


def test_both_layouts_give_the_same_fields():
    fields, x = field_type(FIELDS, "SO2"), torch.randn(2, 7, 15)
    other = fields.by_component()
    found = nn.FourierActivation(other)(other.join(fields.split(x)))
    assert_close(fields.join(other.split(found)), nn.FourierActivation(fields)(x))


@pytest.mark.parametrize("group", ["SO2", "O2"])
@pytest.mark.parametrize(("samples_turned", "error"), [(5, 1e-5), (0.5, 0.05)])
def test_it_is_equivariant_up_to_aliasing(group, samples_turned, error):
    act, x = nn.FourierActivation(FIELDS, group), torch.randn(200, 15)
    element = torch.full((200,), samples_turned * math.tau / 12), torch.full((200,), group == "O2")
    expected = act.fields.transform(act(x), *element)
    assert (act(act.fields.transform(x, *element)) - expected).norm() < error * expected.norm()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("2x0+1x1", "SO2"), "such as 2x0"),
        (("2xregular", "C6"), "SO2 or O2"),
        ((FIELDS, "SO2", "relu", 4), "at least 5 samples"),
    ],
)
def test_what_is_no_function_on_the_circle_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        nn.FourierActivation(*arguments)
