"""kern's functions on PyTorch's tensors, with autograd, and for torch.compile and torch.export.

Each family of functions has a file here, which makes its operators with _function.define_function().
"""

__all__: list[str] = []
