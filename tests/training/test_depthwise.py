"""The quicker gradients are torch's own."""

import pytest
import torch

from amdnode.training.depthwise import quick_depthwise


@pytest.mark.parametrize("shape", [(12, 8), (7, 9)])
@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
def test_the_gradients_are_those_of_a_plain_convolution(side, stride, shape):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(6, 6, side, stride, side // 2, groups=6, bias=False)
    features = torch.randn(3, 6, *shape, requires_grad=True)
    with quick_depthwise(layer):
        quick = layer(features)
    plain = layer(features)
    assert quick.grad_fn.name() != plain.grad_fn.name()
    found, expected = (torch.autograd.grad(one.sin().sum(), (features, layer.weight)) for one in (quick, plain))
    torch.testing.assert_close(found, expected)
