import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pycontrol.learning.ppo.gru import memories


@settings(max_examples=20, deadline=None, derandomize=True)
@given(steps=st.integers(1, 13), slots=st.integers(1, 3), units=st.integers(1, 40))
def test_memories_and_gradients_are_those_of_torch(steps, slots, units):
    torch.manual_seed(0)
    gru, values = torch.nn.GRU(4, units), torch.randn(steps, slots, 4, requires_grad=True)
    first, pull = torch.randn(slots, units), torch.randn(steps, slots, units)

    ours, theirs = (
        (each, *torch.autograd.grad(each, [values, *gru.parameters()], pull))
        for each in (memories(gru, values, first), gru(values, first[None])[0])
    )

    torch.testing.assert_close(ours, theirs)
