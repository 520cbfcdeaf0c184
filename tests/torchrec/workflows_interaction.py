"""kern's interaction in the upper order, against TorchRec's InteractionArch."""

import torch
from harness import workflow
from torchrec.models.dlrm import InteractionArch

SHAPES = {"criteo": {"sparse_features": 26, "dim": 16}, "wide": {"sparse_features": 40, "dim": 3}}


def with_gradient(function, sparse_features, dim):
    """Small whole numbers have exact products and sums."""
    x = torch.randint(-3, 4, (5, 1 + sparse_features, dim)).float().requires_grad_()
    output = function(x)
    return output.detach(), torch.autograd.grad(output, x, torch.randint_like(output, -3, 4))


def by_torchrec(sparse_features, dim):
    return with_gradient(lambda x: InteractionArch(sparse_features)(x[:, 0], x[:, 1:]), sparse_features, dim)


@workflow(cases=SHAPES, reference=by_torchrec, control={"order": "lower"})
def interaction(sparse_features, dim, order="upper"):
    from kern.torch.functional import interact

    return with_gradient(lambda x: interact(x.flatten(1), x.shape[1], order=order), sparse_features, dim)
