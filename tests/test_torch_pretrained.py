"""Real models, against eager PyTorch. They are downloaded, so set IRC_PRETRAINED=1 to run this."""

import copy
import os

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import irc

pytestmark = pytest.mark.skipif(not os.environ.get("IRC_PRETRAINED"), reason="set IRC_PRETRAINED=1")


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inputs):
        return self.model(inputs).logits


def distilgpt2():
    from transformers import AutoModelForCausalLM

    tokens = torch.randint(50257, (2, 17))
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return model, tokens[:, :-1], tokens[:, 1:]


def resnet50():
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return model, torch.randn(2, 3, 96, 96), torch.randint(1000, (2,))


def train(model, inputs, labels):
    """The first step's gradients, and the losses of ten steps."""
    optimizer, losses = torch.optim.SGD(model.parameters(), 1e-4), []
    torch.manual_seed(0)  # For dropout.
    for step in range(10):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())
        loss.backward()
        if step == 0:
            grads = {name: p.grad.clone() for name, p in model.named_parameters()}
        optimizer.step()
        losses.append(loss.item())
    return grads, losses


@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("load", [distilgpt2, resnet50])
def test_fine_tuning_follows_eager(load, training):
    model, inputs, labels = load()
    eager = Logits(model).train(training)
    compiled = irc.torch.compile(copy.deepcopy(eager), (inputs,))
    (got, losses), (want, eager_losses) = (train(m, inputs, labels) for m in (compiled, eager))
    errors = {name: float((got[name] - want[name]).norm() / want[name].norm()) for name in want}
    print(f"{len(errors)} parameters, off by at most {max(errors.values()):.1e}")
    print(losses, eager_losses, sep="\n")
    assert got.keys() == want.keys()
    assert {name: error for name, error in errors.items() if not error < 1e-3} == {}
    assert losses == pytest.approx(eager_losses, rel=1e-3)
    assert losses[-1] < losses[0]
