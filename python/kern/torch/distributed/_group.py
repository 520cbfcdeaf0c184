"""A process group's collectives. Only those that both gloo and NCCL have are used."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.distributed.device_mesh import DeviceMesh

from kern import OutOfRangeError

T = TypeVar("T")

# A failure is raised as the same class on every rank, so that all take the same `except` branch.
SHARED_ERRORS = (OutOfRangeError, NotImplementedError, MemoryError, TypeError, ValueError)

# For each default group, a group that has only this process.
_SINGLE_RANK_GROUPS: WeakKeyDictionary[Any, dist.ProcessGroup] = WeakKeyDictionary()


class Group:
    def __init__(self, process_group: dist.ProcessGroup | None) -> None:
        if not dist.is_initialized():
            raise RuntimeError("sharding needs a process group: call torch.distributed.init_process_group()")
        self.process_group = process_group
        self.rank, self.size = dist.get_rank(process_group), dist.get_world_size(process_group)
        if self.rank < 0:
            raise ValueError("this process is not a member of process_group")

    def global_rank(self, rank: int) -> int:
        return rank if self.process_group is None else dist.get_global_rank(self.process_group, rank)

    def mesh(self, device_type: str) -> DeviceMesh:
        return DeviceMesh.from_group(self.process_group or dist.group.WORLD, device_type)  # type: ignore[arg-type]

    def prepare_meshes_of_one(self) -> None:
        """Lets mesh_of_one() broadcast, as distribute_tensor() does. Every process must call it."""
        if self.size == dist.get_world_size() and dist.group.WORLD not in _SINGLE_RANK_GROUPS:
            _SINGLE_RANK_GROUPS[dist.group.WORLD], _ = dist.new_subgroups(1)  # type: ignore[no-untyped-call]

    def mesh_of_one(self, rank: int, device_type: str) -> DeviceMesh:
        if rank == self.rank and dist.group.WORLD in _SINGLE_RANK_GROUPS:
            return DeviceMesh.from_group(_SINGLE_RANK_GROUPS[dist.group.WORLD], device_type)
        return DeviceMesh(device_type, [self.global_rank(rank)], _init_backend=False)

    def _sendable(self, values: Tensor) -> Tensor:
        """Makes a tensor contiguous, and moves it to the GPU for NCCL, which cannot send host memory."""
        is_stranded = values.is_cpu and dist.get_backend(self.process_group) == "nccl"
        return (values.cuda() if is_stranded else values).contiguous()

    def broadcast(self, values: Tensor, source: int) -> Tensor:
        """The other ranks give a tensor of the same shape, which may be overwritten."""
        dist.broadcast(message := self._sendable(values), self.global_rank(source), self.process_group)
        return message.to(values.device)

    def send(self, values: Tensor, rank: int) -> None:
        dist.send(self._sendable(values), self.global_rank(rank), self.process_group)

    def receive(self, shape: Sequence[int], dtype: torch.dtype, rank: int) -> Tensor:
        message = self._sendable(torch.empty(shape, dtype=dtype, device="cpu"))
        dist.recv(message, self.global_rank(rank), self.process_group)
        return message

    def gather(self, value: T) -> list[T]:
        """Each rank's value. It pickles, and is too slow for the normal path of a training step."""
        values = [value] * self.size
        dist.all_gather_object(values, value, self.process_group)
        return values

    def raise_together(self, error: Exception | None) -> None:
        """If any rank gives an error, every rank raises the error of the lowest such rank."""
        kind = next((kind for kind in SHARED_ERRORS if isinstance(error, kind)), RuntimeError)
        for rank, (its_kind, message) in enumerate(
            self.gather((kind, None if error is None else str(error)))
        ):
            if message is not None:
                raise its_kind(f"rank {rank}: {message}") from error

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.raise_together(error)
        self.raise_together(None)

    def all_to_all(self, values: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        """Sends the next sent[r] rows of `values` to each rank r, and takes received[r] rows from it."""
        result = values.new_empty(sum(received), *values.shape[1:])
        dist.all_to_all_single(result, values.contiguous(), list(received), list(sent), self.process_group)
        return result

    def differentiable_all_to_all(
        self, values: Tensor, sent: Sequence[int], received: Sequence[int], scale: float
    ) -> Tensor:
        """all_to_all(), whose gradient travels back the same way, times `scale`."""
        result: Tensor = DifferentiableAllToAll.apply(values, self, sent, received, scale)  # type: ignore[no-untyped-call]
        return result


class DifferentiableAllToAll(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, group: Group, sent: Sequence[int], received: Sequence[int], scale: float
    ) -> Tensor:
        ctx.way_back = group, sent, received, scale
        return group.all_to_all(values, sent, received)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        group, sent, received, scale = ctx.way_back
        return group.all_to_all(gradient, received, sent).mul_(scale), None, None, None, None


def require_same(name: str, values: Sequence[object]) -> None:
    """Raises unless `values`, one from each rank, are all equal."""
    for rank, value in enumerate(values):
        if value != values[0]:
            raise ValueError(f"ranks disagree on {name}: {values[0]} on rank 0, but {value} on rank {rank}")
