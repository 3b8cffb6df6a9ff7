"""Run as a script in a new environment: checks that its parts work together, and describes it."""

import importlib.metadata
import json
import sys


def main() -> None:
    # Before any import: pkg_resources puts setuptools' private copies on sys.path, where they look installed.
    distributions = {found.metadata["Name"]: found.version for found in importlib.metadata.distributions()}

    import numpy
    import torch
    import torchvision

    weight = torch.from_numpy(numpy.eye(3, dtype="float32")).requires_grad_()
    optimizer = torch.optim.SGD([weight], lr=0.5)
    torch.nn.functional.conv2d((weight @ weight)[None, None], torch.ones(1, 1, 3, 3)).sum().backward()
    optimizer.step()
    assert weight.detach().numpy()[0].tolist() == [0, -1, -1], "a training step gave wrong numbers"
    boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2]])
    assert len(torchvision.ops.nms(boxes, torch.ones(2), 0.5)) == 1, "torchvision's operators are wrong"
    flags = torch._C._cuda_getArchFlags() if torch.version.cuda else ""  # noqa: SLF001 (the public call needs a GPU)
    description = {
        "torch": torch.__version__,
        "gpu_architectures": (flags or "").split(),
        "distributions": distributions,
    }
    print("\n" + json.dumps(description))


if __name__ == "__main__":
    del sys.path[0]
    main()
