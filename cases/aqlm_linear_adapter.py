"""A quantized layer multiplies inside an `autograd.Function`, so that the dequantized weight is not kept for
the backward pass. AQLM's general kernel returns the result of `functional.linear`. From torch 1.12 to 2.14,
with a bias and a contiguous three-dimensional input, that is a view of a flat matrix product. A view that
leaves a Function must not change, so a LoRA adapter cannot add onto it with `+=`. The forward pass raises:

    RuntimeError: Output 0 of _QuantizedMatmulBackward is a view and is being modified inplace. This view was created inside a custom Function (or because an input was returned as-is) and the autograd logic to handle view+inplace would override the custom backward associated with the custom Function, leading to incorrect gradients. This behavior is forbidden. You can fix this by cloning the output of the custom Function.

The report is a review of AQLM's CUDA kernel, which clones its result to avoid this error. The general kernel,
which runs here, does not. The same error is reported for the 8-bit layers of GPT-J and of bitsandbytes:
https://github.com/gustavecortal/gpt-j-fine-tuning-example/issues/1 and
https://github.com/bitsandbytes-foundation/bitsandbytes/issues/736

Fix: add out of place, or clone the layer's output first. From torch 2.15, this kernel needs neither. The bug
is measured in aqlm 1.0.2 to 1.1.7; the case cannot run on the releases before.

Upstream: in aqlm 1.1.7, line 21 of aqlm/inference_kernels/dequantization.py returns the view. Clone it
there, as line 109 of cuda_kernel.cpp beside it does.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "aqlm==1.1.7", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "AQLM's QuantizedLinear returns a view from its autograd Function, and an adapter adds onto it"
# report = "https://github.com/Vahe1994/AQLM/pull/26"
# library = "aqlm"
# kind = "defect"
# affects = "aqlm.QuantizedLinear"
# mechanism = "custom-function-view"
# patch = [{ file = "aqlm/inference_kernels/dequantization.py", old = "dequantized_weight, bias)", new = "dequantized_weight, bias).clone()" }]
#
# [tool.gradcase.full]
# pypi = ["aqlm==1.1.7"]
# without = ["accelerate", "transformers"]
# needs = ["torch.jit.script", "torch.inference_mode"]
# error = { type = "RuntimeError", match = "_QuantizedMatmul.* is a view and is being modified inplace. This view was created inside a custom Function", phase = "forward" }
# write = { source = "output += adapter(tokens)" }
# expect = [
#   { torch = "<1.9", repro = "n/a", fix = "n/a", reason = "aqlm uses inference_mode, which came in torch 1.9" },
#   { torch = ">=2.16", repro = "n/a", fix = "n/a", reason = "aqlm uses torch.jit.script, which is gone" },
#   { torch = ">=1.12,<2.15", repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# error = { type = "RuntimeError", match = "DequantizedMatmul.* is a view and is being modified inplace. This view was created inside a custom Function", phase = "forward" }
# write = { source = "output += adapter(tokens)" }
# expect = [{ torch = ">=1.12,<2.15", repro = "bug" }]
# ///

import torch
from torch import nn
from torch.nn import functional


def train(device, quantized, fixed):
    quantized.to(device)
    adapter = nn.Sequential(nn.Linear(4, 2, bias=False), nn.Linear(2, 6, bias=False)).to(device)
    tokens = torch.randn(2, 5, 4).to(device).requires_grad_()

    def step():
        output = quantized(tokens)
        if fixed:
            output = output + adapter(tokens)
        else:
            output += adapter(tokens)
        loss = output.square().mean()
        loss.backward()
        return loss

    return {"step": step}


def aqlm_linear():
    from aqlm import QuantizedLinear

    layer = QuantizedLinear(4, 6, in_group_size=2, out_group_size=2, num_codebooks=1, nbits_per_codebook=4)
    layer.codes.random_(16)
    for values in (layer.codebooks, layer.scales, layer.bias):
        values.normal_()
    return layer


def repro(device):
    return train(device, aqlm_linear(), fixed=False)


def fix(device):
    return train(device, aqlm_linear(), fixed=True)


class DequantizedMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tokens, codes, codebook, bias):
        ctx.save_for_backward(codes, codebook)
        return functional.linear(tokens, codebook[codes], bias)

    @staticmethod
    def backward(ctx, gradient):
        codes, codebook = ctx.saved_tensors
        return gradient @ codebook[codes], None, None, None


class CodebookLinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("codes", torch.randint(16, (6, 4)))
        self.register_buffer("codebook", torch.randn(16))
        self.register_buffer("bias", torch.randn(6))

    def forward(self, tokens):
        return DequantizedMatmul.apply(tokens, self.codes, self.codebook, self.bias)


def minimal_repro(device):
    return train(device, CodebookLinear(), fixed=False)


def minimal_fix(device):
    return train(device, CodebookLinear(), fixed=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    try:
        case = repro("cpu")
    except (ImportError, AttributeError):
        print("The full level needs aqlm 1.1.7 and torch<2.16, so the minimal level runs.")
        case = minimal_repro("cpu")
    try:
        case["step"]()
        print(f"torch {torch.__version__}: this release does not have the bug")
    except RuntimeError as error:
        if "created inside a custom Function" not in str(error):
            raise
        print(f"torch {torch.__version__}: reproduced: {error}")
