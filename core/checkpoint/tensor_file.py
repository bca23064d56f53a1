"""Writes safetensors in pieces, so that one pass writes and checksums, without a second copy."""

import json
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from motet.utils.distributed.sharded_weight import is_sharded
from motet.utils.files import CHUNK_BYTES

DTYPES = {
    torch.bool: "BOOL",
    torch.uint8: "U8",
    torch.int8: "I8",
    torch.int16: "I16",
    torch.uint16: "U16",
    torch.int32: "I32",
    torch.uint32: "U32",
    torch.int64: "I64",
    torch.uint64: "U64",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float32: "F32",
    torch.float64: "F64",
    torch.complex64: "C64",
}


def safetensors_pieces(
    tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None
) -> Iterator[Any]:
    """The bytes of a file. A tensor is brought from its device or its rank only in its turn."""
    # Widest first keeps every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    offset = 0
    for key, tensor in ordered:
        span = [offset, offset := offset + tensor.numel() * tensor.element_size()]
        header[key] = {"dtype": DTYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for _, tensor in ordered:
        data = bytes_of(tensor)
        for start in range(0, len(data), CHUNK_BYTES):
            yield data[start : start + CHUNK_BYTES]


def bytes_of(tensor: Tensor) -> memoryview:
    if not tensor.numel():
        return memoryview(b"")
    values = tensor.detach().cpu().contiguous()
    return values.as_strided([values.numel()], [1]).view(torch.uint8).numpy().data


def memory_of(tensor: Tensor) -> Hashable:
    """Equal for tied weights."""
    if is_sharded(tensor):
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
