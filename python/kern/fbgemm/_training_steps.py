"""When fused tables step: once in a backward pass, as soon as the pass is done with all their lookups.

TorchRec's optimizer does not tell the tables of its step(), so their gradient cannot wait for it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from weakref import WeakMethod, ref

import torch
from torch import Tensor

from kern.torch._batches import BatchGradient
from kern.torch._guards import replicating_wrapper, watch_scalers
from kern.torch._passes import at_end_of_pass, is_in_pass, running_pass


class Stepper:
    """Gathers a module's batches, and gives them to `step` when autograd reaches the module's anchor.

    Autograd reaches the anchor right after the last lookup, and only in a pass that is after the tables. So
    the update overlaps the collectives of the rest of the pass.
    """

    def __init__(self, step: Callable[[list[BatchGradient]], None]) -> None:
        watch_scalers()
        self._step = WeakMethod(step)
        self._anchor: ref[Tensor] | None = None
        # Reentrant checkpointing looks up without a graph, and does so again at any time in the pass.
        self._may_be_recomputed = False

    def before_lookup(self, anchor: Tensor, trains: bool) -> None:
        if is_in_pass():
            running_pass().enclose(self)
            self._may_be_recomputed = True
        elif not trains:
            self._may_be_recomputed = True
        elif (ddp := replicating_wrapper(anchor)) and ddp.process_group.size() > 1:
            raise ValueError(
                "each rank of DistributedDataParallel would train its own copy of fused tables, and the "
                "copies would drift apart: shard them, or use DenseTableBatchedEmbeddingBagsCodegen"
            )

    def offer(self, batch: BatchGradient, anchor: Tensor) -> None:
        """Called by a lookup's backward, which must then give the anchor a gradient."""
        if not anchor.requires_grad:  # the module has been frozen since the lookup
            return
        if self._anchor is None or self._anchor() is not anchor:
            self._anchor = ref(anchor)
            anchor.register_post_accumulate_grad_hook(self._take_offers)  # type: ignore[no-untyped-call]
        running_pass().offered.setdefault(self, []).append(batch)

    def _take_offers(self, anchor: Tensor) -> None:
        anchor.grad = None  # it is empty, and PyTorch cannot take every norm of that
        running = running_pass()
        if self._may_be_recomputed:
            running.take(self)
        elif batches := running.offered.pop(self, None):
            self.receive(batches, running.scaler)

    def receive(self, batches: list[BatchGradient], scaler: torch.GradScaler | None) -> None:
        self._may_be_recomputed = False
        try:
            if scaler:
                raise RuntimeError(
                    "the loss was scaled by a GradScaler, which cannot reach TorchRec's fused tables, since "
                    "they step in the backward: use bfloat16 without a scaler, or the dense compute kernel"
                )
            if step := self._step():
                step(batches)
        except (RuntimeError, ValueError) as error:
            raise_after_pass(error)


def raise_after_pass(error: Exception) -> None:
    """Other ranks wait for this pass's collectives, and DistributedDataParallel for its last action."""
    at_end_of_pass(partial(at_end_of_pass, partial(_raise, error)))


def _raise(error: Exception) -> None:
    raise error
