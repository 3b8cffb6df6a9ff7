"""To save memory, Liger's cross-entropy computes its gradient during the forward pass, and stores it in the
memory of its input. A Triton kernel writes through a pointer, which does not advance the tensor's version. If
the operation before it saved its own result, as softmax and tanh do, its backward reads the gradient in place
of that result. Nothing is raised, and the loss is right, but every gradient before it is wrong. Logits that
come straight from a linear layer are safe, since it does not save its result.

Fix: pass the loss a clone of its input. In your own kernel, call `ctx.mark_dirty` on what it overwrites and
return that tensor too, so that torch raises the version error instead.

Upstream: at commit ead96b61 of linkedin/Liger-Kernel, the store is on line 252 of
src/liger_kernel/ops/cross_entropy.py. https://github.com/linkedin/Liger-Kernel/pull/1251 proposes an option
that makes the clone. This advice is proven only on the reduction, and not on the project's own code.

This is a reduction to plain torch: the kernel needs Triton and a GPU. A write through `.data` stands in for it,
since that leaves the version unchanged too.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.5.1", "numpy"]
#
# [tool.gradcase]
# format = 1
# title = "Liger's cross-entropy kernel stores its gradient over its input, unseen by the layer that saved that input"
# report = "https://github.com/linkedin/Liger-Kernel/issues/272"
# library = "liger-kernel"
# kind = "defect"
# affects = "liger_kernel.transformers.LigerCrossEntropyLoss"
# mechanism = "saved-output"
# code = "reduction"
#
# [tool.gradcase.full]
# silent = "gradients"
# write = { source = "scores.data.copy_(gradient)" }
# expect = [{ repro = "bug" }]
# ///

import torch
from torch import nn
from torch.nn import functional


class FusedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores, labels):
        loss = functional.cross_entropy(scores, labels)
        gradient = (scores.softmax(dim=1) - functional.one_hot(labels, scores.shape[1])) / len(labels)
        scores.data.copy_(gradient)
        ctx.save_for_backward(scores.detach())
        return loss

    @staticmethod
    def backward(ctx, loss_gradient):
        return ctx.saved_tensors[0] * loss_gradient, None


def model_and_batch(device):
    model = nn.Sequential(nn.Linear(3, 4), nn.Softmax(dim=1)).to(device)
    return model, torch.randn(2, 3).to(device), torch.tensor([0, 3]).to(device)


def build(device, fixed):
    model, x, labels = model_and_batch(device)

    def step():
        if fixed:
            loss = FusedCrossEntropy.apply(model(x).clone(), labels)
        else:
            loss = FusedCrossEntropy.apply(model(x), labels)
        loss.backward()
        return loss

    return {"step": step, "leaves": list(model.parameters())}


def repro(device):
    return build(device, fixed=False)


def fix(device):
    return build(device, fixed=True)


def reference(device):
    model, x, labels = model_and_batch(device)

    def step():
        loss = functional.cross_entropy(model(x), labels)
        loss.backward()
        return loss

    return {"step": step, "leaves": list(model.parameters())}


def first_gradient(side):
    torch.manual_seed(0)
    case = side("cpu")
    case["step"]()
    return case["leaves"][0].grad


if __name__ == "__main__":
    found, right = first_gradient(repro), first_gradient(reference)
    if torch.allclose(found, right, atol=1e-6):
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        error = (found - right).norm() / right.norm()
        print(f"torch {torch.__version__}: reproduced: the weight's gradient is off by {error.item():.0%}")
