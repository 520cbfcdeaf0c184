"""Kernels' names, as profilers give them and as tables show them."""

import re

# The kernel of Card.delay(), as PyTorch names it. Profiles are cut into calls where it runs.
DELAY_KERNEL = "spin_kernel"


def short_name(signature: str) -> str:
    """The short name of "void kerni::(anonymous namespace)::sum_kernel<float, 4>(int)" is "sum"."""
    name = re.sub(r"\(anonymous namespace\)|<unnamed>|unnamed>", "", signature)
    name = re.split(r"[<(]", name)[0].strip().removeprefix("void ").rpartition("::")[2]
    return re.sub(r"^Device|_kernel$|Kernel$", "", name) or signature[:30]
