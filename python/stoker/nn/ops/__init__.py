"""The layers' kernels as `torch.library` operations, with their shapes and gradients."""
