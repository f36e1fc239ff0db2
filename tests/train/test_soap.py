import copy

import torch
from torch.testing import assert_close

from pyg_gauge import nn
from pyg_gauge.train import Soap


def train(model, optimizer, x, y, steps, decay=True):
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - decay * step / steps)
        optimizer.zero_grad()
        loss = (model(x) - y).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


def test_it_is_adam_until_it_has_a_basis(float64):
    ours = nn.Linear("3x0e+2x0e+4x1o", "200x0e+2x1o")
    theirs, x, y = copy.deepcopy(ours), torch.randn(9, 17), torch.randn(9, 206)
    train(ours, Soap(ours, weight_decay=0.1, max_norm=torch.inf), x, y, 10)
    adam = torch.optim.AdamW(theirs.parameters(), betas=(0.9, 0.96), eps=1e-12, weight_decay=0.1)
    train(theirs, adam, x, y, 10)
    assert_close(ours.weight, theirs.weight, atol=1e-5, rtol=0)


def test_it_beats_adam_on_correlated_inputs():
    x = (torch.randn(256, 16) * torch.logspace(0, -2, 16)) @ torch.linalg.qr(torch.randn(16, 16)).Q
    ours, y = nn.Linear(16, 8, bias=False), x @ torch.randn(16, 8)
    theirs = copy.deepcopy(ours)
    adam = train(theirs, torch.optim.Adam(theirs.parameters()), x, y, 300)
    assert train(ours, Soap(ours), x, y, 300) < adam / 3


def test_its_state_resumes():
    model, x, y = torch.nn.Linear(5, 3), torch.randn(9, 5), torch.randn(9, 3)
    optimizer = Soap(model)
    train(model, optimizer, x, y, 30, False)
    twin = copy.deepcopy(model)
    resumed = Soap(twin)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert train(model, optimizer, x, y, 30, False) == train(twin, resumed, x, y, 30, False)
