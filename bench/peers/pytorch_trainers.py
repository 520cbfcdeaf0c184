"""The training cases in fbgemm-gpu-cpu and in PyTorch, on kern-bench's own arrays. pytorch.c runs this."""

import ctypes
import warnings

import torch

warnings.simplefilter("ignore")

SGD, ADAGRAD, ROWWISE_ADAGRAD = range(3)
FBGEMM, PYTORCH = range(2)
SET_UP, FORWARD, BACKWARD = range(3)
RATE, EPSILON = 0.01, 1e-8


class Case(ctypes.Structure):
    """`trainer_case` of pytorch.c."""

    _fields_ = [
        (name, ctypes.c_int64) for name in ("tables", "batch", "index_count", "is_f16", "optimizer")
    ] + [(name, ctypes.c_void_p) for name in ("shapes", "weights", "state", "indices", "offsets", "gradient")]

    def table_shapes(self) -> list[tuple[int, int]]:
        return [(rows, dim) for rows, dim, _ in view(self.shapes, torch.int64, self.tables, 3).tolist()]

    def output_gradient(self) -> torch.Tensor:
        return view(self.gradient, torch.float32, self.batch, sum(dim for _, dim in self.table_shapes()))

    def batch_arrays(self) -> tuple[torch.Tensor, torch.Tensor]:
        offsets = view(self.offsets, torch.int64, self.tables * self.batch + 1)
        return view(self.indices, torch.int64, self.index_count), offsets

    def as_tables(self, address: int) -> list[torch.Tensor]:
        shapes = self.table_shapes()
        sizes = [rows * dim for rows, dim in shapes]
        parts = view(address, torch.float32, sum(sizes)).split_with_sizes(sizes)
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def view(address: int, dtype: torch.dtype, *shape: int) -> torch.Tensor:
    memory = (ctypes.c_char * (torch.Size(shape).numel() * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).view(shape)


class Fbgemm:
    def __init__(self, c: Case) -> None:
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

        kinds = (tbe.OptimType.EXACT_SGD, tbe.OptimType.EXACT_ADAGRAD, tbe.OptimType.EXACT_ROWWISE_ADAGRAD)
        self.module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
            [(*shape, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU) for shape in c.table_shapes()],
            weights_precision=tbe.SparseType.FP16 if c.is_f16 else tbe.SparseType.FP32,
            optimizer=kinds[c.optimizer],
            learning_rate=RATE,
            eps=EPSILON,
        )
        weights = self.module.weights_host
        weights.data = view(c.weights, weights.dtype, weights.numel())
        if c.optimizer != SGD:
            state = self.module.momentum1_host
            state.data = view(c.state, torch.float32, state.numel())
        self.gradient = c.output_gradient()

    def forward(self, c: Case) -> None:
        self.out = self.module(*c.batch_arrays())

    def backward(self) -> None:
        self.out.backward(self.gradient)


class PyTorch:
    """Sparse gradients and torch.optim, which has no row-wise Adagrad and runs the plain one for it."""

    def __init__(self, c: Case) -> None:
        self.tables = [torch.nn.Parameter(table) for table in c.as_tables(c.weights)]
        self.optimizer: torch.optim.Optimizer = torch.optim.SGD(self.tables, lr=RATE)
        if c.optimizer != SGD:
            self.optimizer = torch.optim.Adagrad(self.tables, lr=RATE, eps=EPSILON)
            for table, state in zip(self.tables, c.as_tables(c.state), strict=True):
                self.optimizer.state[table]["sum"] = state
        self.gradients = c.output_gradient().split_with_sizes([dim for _, dim in c.table_shapes()], 1)

    def forward(self, c: Case) -> None:
        self.optimizer.zero_grad()
        indices, offsets = c.batch_arrays()
        starts = offsets[:: c.batch].tolist()
        self.outs = [
            torch.nn.functional.embedding_bag(indices[start:end], table, own - start, mode="sum", sparse=True)
            for table, own, start, end in zip(
                self.tables, offsets[:-1].view(c.tables, c.batch), starts, starts[1:], strict=False
            )
        ]

    def backward(self) -> None:
        torch.autograd.backward(self.outs, self.gradients)
        self.optimizer.step()


trainers: dict[int, Fbgemm | PyTorch] = {}


def run(action: int, peer: int, address: int) -> int:
    case = Case.from_address(address)
    if action == SET_UP:
        trainers[peer] = Fbgemm(case) if peer == FBGEMM else PyTorch(case)
    elif action == FORWARD:
        trainers[peer].forward(case)
    else:
        trainers[peer].backward()
    return 1


RUN_FROM_C = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_void_p)(run)
