"""Digests of weights, which every call compares with those that its library holds.

A tensor's version counter misses writes through `.data`, and inference tensors have none. So a
storage is marked copy-on-write with no second owner. Any write clears the mark and copies nothing,
and only then is the storage read again.
"""

import ctypes
import weakref

import torch
import xxhash

# By the id of a marked storage, and then by a tensor's offset, shape and strides in it.
_known: dict[int, dict[tuple[object, ...], bytes]] = {}


def digest(tensor: torch.Tensor) -> bytes:
    storage, place = (
        tensor.untyped_storage(),
        (tensor.storage_offset(), tensor.shape, tensor.stride()),
    )
    if torch._C._is_cow_tensor(tensor) and (found := _known.get(id(storage), {}).get(place)):
        return found
    # Such memory is shared with NumPy, a file or a process, which write without PyTorch's knowing.
    if not storage.resizable() or (tensor.is_cpu and storage.is_shared()):
        return _read(tensor)
    if id(storage) not in _known:
        weakref.finalize(storage, _known.pop, id(storage), None)
    known = _known.get(id(storage), {}) if torch._C._is_cow_tensor(tensor) else {}
    found = _read(tensor)
    _known[id(storage)] = known | {place: found}
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        pass  # Memory from another allocator cannot be marked, and is read for every call.
    return found


def _read(tensor: torch.Tensor) -> bytes:
    dense = tensor.detach().cpu().contiguous()
    # `.numpy()` would mark the storage as shared for good.
    memory = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()) if dense.nbytes else b""
    return bytes(xxhash.xxh3_128_digest(memory))
