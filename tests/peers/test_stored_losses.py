"""The losses that a release pickled still open, and give what new ones give."""

import pickle

import torch

from ..processes import ROOT
from ..releases.record_losses import losses


def test_stored_losses_equal_new_ones():
    stored = pickle.loads((ROOT / "tests/releases/c7e75ef-losses.pickle").read_bytes())
    torch.manual_seed(0)
    box, label = torch.tensor([[0.25, 0.25, 0.75, 0.5]]), [torch.tensor([1])]
    calls = {
        "YoloLoss": ((torch.rand(1, 16, 20), torch.rand(1, 3, 20), [32 * box]), {"image_size": 32}),
        "SetLoss": ((torch.rand(2, 1, 9, 3), torch.rand(2, 1, 9, 4), [box]), {}),
    }
    for name, fresh in losses().items():
        arguments, keywords = calls[name]
        expected = fresh(*arguments, label, **keywords)
        assert expected.all()
        assert torch.equal(stored[name](*arguments, label, **keywords), expected)
