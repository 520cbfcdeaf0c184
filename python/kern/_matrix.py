"""Transposes and matrix products."""

from __future__ import annotations

import operator
from enum import Enum
from mmap import ACCESS_READ, mmap
from os import SEEK_END, PathLike
from types import SimpleNamespace
from typing import Any, Literal, Self, SupportsFloat, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from kern import _native
from kern._errors import wrong_type
from kern._gptq_groups import import_gptq
from kern._libraries import is_on_host, require_unmasked, torch_of
from kern._openblas import prefer_packaged_openblas
from kern._types import Activation, Array, DType, Kind

_LINE = 64

prefer_packaged_openblas()


def transpose(x: Kind, *, out: Kind | None = None) -> Kind:
    """A transposed copy of a matrix whose elements have 1, 2, 4 or 8 bytes."""
    return _native.transpose(x, out)


def gemm(
    a: Kind,
    b: Array,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    dtype: DType | None = None,
    out: Kind | None = None,
) -> Kind:
    """alpha * a @ b + beta * out, by OpenBLAS for float32 on the CPU, or by cuBLAS for any float type.

    Transposed views are not copied. OpenBLAS is the file that the variable KERN_OPENBLAS names, or else that
    of the package scipy-openblas32, or else the system's. Without a library it raises NotImplementedError.

    Args:
        dtype: Of the result: that of `a`, which None means, or float32.
    """
    return _native.gemm(a, b, alpha, beta, dtype, out)


class PackedWeights:
    """A layer's weights in their stored form, which linear() reads as it lies. It is for the CPU.

    The form is the same on every CPU. To store the weights, write `data` or pickle them. Threads may share
    them.

    Args:
        weights: A row for each output, as in torch.nn.Linear, of int8, uint8 or a float type.
        scale, zero_point: Of codes: numbers, or arrays with an entry for each output.
        dtype: The float type that float weights are rounded to. None keeps their type.
        bits: 4 or 8, to quantize float weights in groups, by a search for the least squared error.
        group_size: With `bits`, how many inputs share a scale: a multiple of 32 up to 256. None means 32.
        symmetric: With `bits`, whether to leave out the zero points, which costs some accuracy.
    """

    _borrowed: object = None  # keeps the memory of a form that the handle does not own

    def __init__(
        self,
        weights: Array,
        scale: SupportsFloat | Array | None = None,
        zero_point: SupportsIndex | Array = 0,
        *,
        dtype: DType | None = None,
        bits: int | None = None,
        group_size: int | None = None,
        symmetric: bool = False,
    ) -> None:
        if bits is None:
            if group_size is not None or symmetric:
                raise ValueError("group_size and symmetric need bits=4 or bits=8")
            self._handle = _native.weights_pack(weights, *_scaling(scale, zero_point), dtype)
        elif scale is not None or not isinstance(zero_point, int) or zero_point or dtype is not None:
            raise ValueError("bits chooses the scales and zero points, and takes none of those nor a dtype")
        else:
            size = 32 if group_size is None else group_size
            self._handle = _native.weights_quantize(weights, bits, size, symmetric)

    @classmethod
    def from_onnx(
        cls,
        codes: Array,
        scales: Array,
        zero_points: Array | None = None,
        *,
        inputs: int,
        bits: int,
        group_size: int,
    ) -> Self:
        """Takes the weights of ONNX Runtime's MatMulNBits as they are.

        Args:
            codes, scales, zero_points: Its inputs B, scales and zero_points. The last may be floats.
            inputs, bits, group_size: Its attributes K, bits and block_size.
        """
        return cls._owning(_native.weights_from_onnx(codes, scales, zero_points, inputs, bits, group_size))

    @classmethod
    def from_gguf(cls, data: Array, tensor_type: str | Enum) -> Self:
        """Takes a GGUF matrix as it is, such as the `data` and `tensor_type` of a gguf.GGUFReader's tensor.

        Args:
            data: uint8, with a row of blocks for each output.
            tensor_type: "Q4_0" or "Q8_0", or an enum of that name.
        """
        return cls._owning(_native.weights_from_gguf(data, getattr(tensor_type, "name", tensor_type)))

    @classmethod
    def from_gptq(
        cls,
        qweight: Array,
        scales: Array,
        qzeros: Array | None,
        g_idx: Array | None = None,
        *,
        bits: int,
        group_size: int,
        checkpoint_format: Literal["gptq", "gptq_v2"] = "gptq",
    ) -> Self:
        """Takes a GPTQ layer's tensors as they are. The keywords are those of its quantization_config.

        Args:
            qzeros: None means the middle code for every group.
            g_idx: The group of each input. A checkpoint with desc_act needs it.
            group_size: A multiple of 32, or -1 for one group.
            checkpoint_format: "gptq" stores zero points less one, and "gptq_v2" as they are.
        """
        return cls._owning(import_gptq(qweight, scales, qzeros, g_idx, bits, group_size, checkpoint_format))

    @classmethod
    def _owning(cls, handle: object) -> Self:
        weights = cls.__new__(cls)
        weights._handle = handle
        return weights

    @classmethod
    def from_buffer(cls, data: Array | bytes | bytearray | memoryview | mmap, *, verify: bool = True) -> Self:
        """Opens a stored form in place. The result keeps `data`, which must not change while it is in use.

        Args:
            data: Bytes, a mapped file, or an array of uint8. What follows the form is ignored.
            verify: Whether to read it all and check its checksum. Otherwise only the header is checked, and
                damage to the rest gives wrong results.
        """
        require_unmasked("data", data)
        if isinstance(data, np.ndarray):
            array = data.view()  # which NumPy counts as a reason to refuse a resize()
        elif hasattr(data, "__dlpack__"):
            if not is_on_host(data):
                raise ValueError("data must be in host memory")
            # Once NumPy shares a tensor's memory, PyTorch refuses to resize it.
            array = data.numpy() if torch_of(data) else np.from_dlpack(data)  # type: ignore[arg-type, union-attr]
        else:
            try:
                array = np.frombuffer(data, np.uint8)  # type: ignore[arg-type]
            except TypeError:
                raise wrong_type("data", data, "bytes, a mapped file or an array") from None
        weights = cls.__new__(cls)
        weights._handle, weights._borrowed = _native.weights_open(array, verify), array
        return weights

    @classmethod
    def from_file(cls, path: str | PathLike[str], *, offset: int = 0, verify: bool = True) -> Self:
        """Maps a file that holds a stored form at `offset`. Processes that map one file share its memory."""
        with open(path, "rb") as file:
            size = file.seek(0, SEEK_END)
            if not 0 <= offset <= size:
                raise ValueError(f"offset must lie within the file's {size} bytes, not at {offset}")
            mapped = mmap(file.fileno(), 0, access=ACCESS_READ) if size else b""
        return cls.from_buffer(memoryview(mapped)[offset:], verify=verify)

    @staticmethod
    def size_of(
        shape: tuple[int, int],
        dtype: DType = "float32",
        *,
        bits: int | None = None,
        group_size: int | None = None,
        symmetric: bool = False,
    ) -> int:
        """The bytes of `data` for weights of this shape and type, or with `bits` for floats in groups."""
        if bits is None and (group_size is not None or symmetric):
            raise ValueError("group_size and symmetric need bits=4 or bits=8")
        groups = (0, 0) if bits is None else (bits, 32 if group_size is None else group_size)
        return _native.weights_size(dtype, *shape, *groups, symmetric)

    @property
    def data(self) -> NDArray[np.uint8]:
        """The stored form, read-only and not copied."""
        address, size = self._describe()[:2]
        interface = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, True)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self))

    @property
    def shape(self) -> tuple[int, int]:
        """The outputs and the inputs."""
        return self._describe()[2:4]

    @property
    def dtype(self) -> str:
        """The name of the type of the codes or floats."""
        return self._describe()[4]

    @property
    def bits(self) -> int:
        return self._describe()[5]

    @property
    def group_size(self) -> int | None:
        """How many inputs share a scale, or None if the weights are not in groups."""
        return self._describe()[6] or None

    def unpack(self) -> NDArray[np.float32]:
        """The values that the weights stand for, with a row for each output."""
        values = np.empty(self.shape, np.float32)
        _native.weights_unpack(self._handle, values, None, None)
        return values

    def unpack_codes(self) -> tuple[NDArray[Any], NDArray[np.float32], NDArray[Any]]:
        """The codes, scales and zero points. The last two have an entry for each output or group.

        Zero points are int32, but float32 for groups, where they need not be whole numbers.
        """
        if "int" not in self.dtype:
            raise TypeError(f"weights of {self.dtype} have no codes")
        outputs, inputs = self.shape
        shape = (outputs,) if self.group_size is None else (outputs, -(-inputs // self.group_size))
        codes = np.empty(self.shape, self.dtype)
        scales, zero_points = np.empty(shape, np.float32), np.empty(shape, np.float32)
        _native.weights_unpack(self._handle, codes, scales, zero_points)
        return codes, scales, zero_points if self.group_size else zero_points.astype(np.int32)

    def __getstate__(self) -> bytes:
        return self.data.tobytes()

    def __setstate__(self, data: bytes) -> None:
        # Bytes start in the middle of a cache line, and products are fastest from the start of one.
        memory = np.empty(len(data) + _LINE, np.uint8)
        aligned = memory[-memory.ctypes.data % _LINE :][: len(data)]
        aligned[:] = np.frombuffer(data, np.uint8)
        vars(self).update(vars(self.from_buffer(aligned)))

    def __repr__(self) -> str:
        groups = "" if self.group_size is None else f", {self.bits} bits in groups of {self.group_size}"
        return f"<PackedWeights of {self.shape}, {self.dtype}{groups}>"

    def _describe(self) -> tuple[int, int, int, int, str, int, int]:
        return _native.weights_describe(self._handle)


def linear(
    x: Kind,
    weights: PackedWeights,
    bias: Array | None = None,
    *,
    activation: Activation = "none",
    scale: SupportsFloat | Array | None = None,
    zero_point: SupportsIndex | Array = 0,
    dtype: DType = "float32",
    output_scale: float | None = None,
    output_zero_point: int = 0,
    out: Kind | None = None,
) -> Kind:
    """Applies a layer along the last dimension of `x`. A row's result does not depend on the others.

    With int8 weights, each float32 row is first quantized by its own range, but its outliers stay float32.

    Args:
        x: float32; or for int8 weights, uint8 or int8 codes.
        bias: float32, or int32 for a `dtype` of int32.
        scale, zero_point: Of codes in `x`: numbers, or arrays with an entry for each row.
        dtype: float32; uint8 or int8, with `output_scale`; or int32, for the sums of codes.
    """
    if not isinstance(weights, PackedWeights):
        raise wrong_type("weights", weights, "PackedWeights")
    scaling = _scaling(scale, zero_point)
    return _native.linear(
        x, weights._handle, bias, activation, *scaling, dtype, output_scale, output_zero_point, out
    )


def _scaling(scale: Any, zero_point: Any) -> tuple[object, object]:
    """Turns NumPy scalars and tensors without dimensions into plain numbers."""
    if scale is None and type(zero_point) is int:
        return scale, zero_point
    require_unmasked("scale", scale)
    require_unmasked("zero_point", zero_point)
    if not getattr(scale, "ndim", 0) and hasattr(scale, "__float__"):
        scale = float(scale)
    if not getattr(zero_point, "ndim", 0):
        if not hasattr(zero_point, "__index__"):
            raise wrong_type("zero_point", zero_point, "an integer or an array")
        zero_point = operator.index(zero_point)
    return scale, zero_point
