"""Pickles whose large arrays stay in the file, which is mapped into memory copy-on-write.

A step pays only for the rows that it reads, jobs share one copy of them, and the system can take
that memory back. What a step writes stays its own.
"""

import mmap
import pickle
from io import BytesIO
from typing import IO, Any

import cloudpickle
import torch

LARGE = 2**20
"""Bytes from which an array is mapped. Each mapping holds a file open."""
ALIGNMENT = 64
"""That of torch's own tensors. The rounding of a matrix product can depend on it."""


class _Pickler(cloudpickle.Pickler):
    """torch copies a tensor's bytes into the pickle; NumPy can leave them out."""

    def reducer_override(self, value: Any) -> Any:
        plain = type(value) is torch.Tensor and value.dtype in (torch.float32, torch.int64)
        dense = plain and value.is_cpu and value.layout == torch.strided and value.is_contiguous()
        if dense and value.nbytes >= LARGE and not (value.requires_grad or vars(value)):
            return torch.from_numpy, (value.numpy(),)
        return super().reducer_override(value)


def dump(value: Any, file: IO[bytes]) -> None:
    body, arrays = BytesIO(), []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if large := buffer.raw().nbytes >= LARGE:
            arrays.append(buffer.raw())
        return not large

    _Pickler(body, protocol=5, buffer_callback=stays_inside).dump(value)
    pickle.dump((body.getvalue(), [len(array) for array in arrays]), file)
    for array in arrays:
        file.write(bytes(-file.tell() % ALIGNMENT))
        file.write(array)


def load(file: IO[bytes]) -> Any:
    body, sizes = pickle.load(file)
    end, arrays = file.tell(), []
    whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if sizes else b"")
    for size in sizes:
        start = end + -end % ALIGNMENT
        arrays.append(whole[start : (end := start + size)])
    return pickle.loads(body, buffers=arrays)
