# /// script
# dependencies = ["torch", "captum==0.1.0"]
#
# [tool.gradcase]
# format = 1
# title = "LayerActivation returns a layer's output after the next ReLU has overwritten it"
# report = "https://github.com/meta-pytorch/captum/issues/156"
# library = "captum"
# mechanism = "hook"
#
# [tool.gradcase.full]
# pypi = ["captum==0.1.0"]
# fix_pypi = ["captum==0.2.0"]
# silent = "values"
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# expect = [{ repro = "bug" }]
# ///
"""A forward hook is handed the layer's output itself, not a copy. captum 0.1.0 keeps that tensor and lets
the model run on, so a `ReLU(inplace=True)` after the layer zeroes its negative entries. `LayerActivation`
then reports the ReLU's output as the layer's, and nothing is raised.

Fix: upgrade to captum 0.2.0. In a hook of your own, keep `output.clone()`; `output.detach()` shares the
memory, and is overwritten just the same.
"""

import torch
from torch import nn


def build(device, first_activation):
    model = nn.Sequential(nn.Linear(3, 6), nn.ReLU(inplace=True), nn.Linear(6, 1)).to(device)
    x = torch.randn(2, 3).to(device)
    return {"step": lambda: first_activation(model, x)}


def repro(device):
    from captum.attr import LayerActivation

    return build(device, lambda model, x: LayerActivation(model, model[0]).attribute(x))


def reference(device):
    return build(device, lambda model, x: model[0](x))


def hooked(device, keep):
    def first_activation(model, x):
        kept = []
        with model[0].register_forward_hook(lambda layer, inputs, output: kept.append(keep(output))):
            model(x)
        return kept[0]

    return build(device, first_activation)


def minimal_repro(device):
    return hooked(device, lambda output: output)


def minimal_fix(device):
    return hooked(device, lambda output: output.clone())


minimal_reference = reference


if __name__ == "__main__":
    for variant in (repro, reference, minimal_repro, minimal_fix):
        torch.manual_seed(0)
        print(variant.__name__, "gives", variant("cpu")["step"]()[0].detach())
