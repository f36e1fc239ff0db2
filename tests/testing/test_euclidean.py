import pytest
import torch

from pyg_gauge.testing import assert_equivariant


class VectorBias(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(3))

    def forward(self, x):
        return x + self.bias


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (VectorBias(), "1o", "rigid motion"),
        (torch.relu, "1o", "rigid motion"),
        (lambda x: x, "position", "rigid motion"),
        (lambda x: torch.linalg.cross(x, x.roll(1, 0)), "1o", "reflection"),
        (torch.zeros_like, "1o", "is zero"),
        (lambda x: x / 0, "1o", "not finite"),
    ],
)
def test_faults_are_caught(function, kind, message):
    with pytest.raises(AssertionError, match=message):
        assert_equivariant(function, torch.randn(4, 3), inputs=[kind], output="1o")


def test_several_outputs_and_no_side_effects():
    pos, state = torch.randn(3, 3), torch.get_rng_state()

    def function(pos):
        centered = pos - pos.mean(0)
        return pos.mean(0), centered.T @ centered, torch.linalg.cross(centered[0], centered[1])

    assert_equivariant(function, pos, inputs=["position"], output=("position", "tensor", "1e"))
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_default_dtype() == torch.float32
