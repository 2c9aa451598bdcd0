"""Layers that are derived from a function behave like those that are written out."""

import inspect

import numpy as np
import pytest

from minigrad import nn


def test_the_signature_is_that_of_the_settings():
    assert list(inspect.signature(nn.LeakyReLU).parameters) == ["negative_slope", "inplace"]
    assert list(inspect.signature(nn.Dropout).parameters) == ["p", "inplace"]
    assert list(inspect.signature(nn.HuberLoss).parameters) == ["reduction", "delta"]


@pytest.mark.parametrize(
    "make", [lambda: nn.ELU(beta=1), lambda: nn.ELU(1, False, 2), lambda: nn.ELU(1, alpha=1)]
)
def test_a_wrong_call_names_the_layer(make):
    with pytest.raises(TypeError, match="ELU"):
        make()


def test_a_setting_is_read_at_each_call():
    layer = nn.LeakyReLU(0.5)
    layer.negative_slope = 0.25
    assert layer(input=[-4.0]).tolist() == [-1]


def test_a_subclass_has_its_own_signature_and_attributes():
    class Scaled(nn.HuberLoss):
        def __init__(self, weight):
            super().__init__(reduction="sum")
            self.weight = weight  # which `huber_loss` takes too, but must not be given

        def forward(self, input, target):
            return self.weight * super().forward(input, target)

    assert Scaled(3.0)(np.ones(2), np.zeros(2)).item() == 3
    assert repr(Scaled(3.0)) == "Scaled(weight=3.0)"
