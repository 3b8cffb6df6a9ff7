"""PyTorch in-place autograd bugs: reproduced, fixed and run on every torch release."""
