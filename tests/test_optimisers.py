import pytest
import torch

from swanpath.training.optimisers import Adam, Group


def parameters():
    generator = torch.Generator().manual_seed(0)
    shapes = [(3, 4), (4,), (2, 3), (5,)]
    return [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]


def loss(weight, bias, reader, unused):
    inputs = torch.linspace(-2, 2, 18).reshape(6, 3)
    # Transposed, so that a gradient comes back in another layout than its parameter's.
    return ((inputs @ weight + bias).tanh().sum(1) - (inputs @ reader.T)[:, 0]).square().mean()


@pytest.mark.parametrize(("betas", "eps"), [((0.9, 0.999), 1e-8), ((0.8, 0.98), 1e-2)])
@pytest.mark.parametrize("waits", [0, 7])
def test_it_takes_the_steps_of_pytorchs_adam(betas, eps, waits):
    ours, theirs = parameters(), parameters()
    adam = Adam([Group(ours[:2], 0.05), Group(ours[2:], 0.01, l2=0.3, waits=waits)], betas, eps)
    groups = [{"params": theirs[:2], "lr": 0.05}, {"params": theirs[2:], "lr": 0.01}]
    groups[1]["weight_decay"] = 0.3
    reference = torch.optim.Adam(groups, betas=betas, eps=eps, foreach=False)
    for step in range(30):
        adam.minimise(loss(*ours))
        reference.zero_grad()
        # A parameter that the loss does not use still meets its penalty.
        (loss(*theirs) + 0 * theirs[3].sum()).backward()
        if step < waits:
            theirs[2].grad = theirs[3].grad = None
        reference.step()
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    assert all((a - b).abs().max() > 0.1 for a, b in zip(ours, parameters(), strict=True))
