"""Digests of weights, which every call compares with those that its library holds.

A tensor's version counter misses writes through `.data`, and inference tensors have none. So a
storage is marked copy-on-write with no second owner. Any write clears the mark and copies nothing,
and only then is the storage read again.
"""

import ctypes
import weakref
from collections.abc import Sequence

import torch
import xxhash

# A module may replace a tensor before every call, and the old ones must not pile up.
MOST_FROZEN_SETS = 16

# By the id of a marked storage, and then by a tensor's offset, shape and strides in it.
_known: dict[int, dict[tuple[object, ...], bytes]] = {}
# It is replaced whenever a storage is marked.
_era = object()


class Watch:
    """Gives the digests of a graph's weights, quickly while they are those of the last call."""

    def __init__(self, is_frozen: bool) -> None:
        self._is_frozen = is_frozen
        self._last: tuple[object, tuple[bytes, ...]] = None, ()
        # The tensors are kept, so that their ids cannot pass to others.
        self._frozen: dict[tuple[int, ...], tuple[object, tuple[bytes, ...]]] = {}

    def digests(self, tensors: Sequence[torch.Tensor]) -> tuple[bytes, ...]:
        if self._is_frozen:
            key = tuple(map(id, tensors))
            if not (found := self._frozen.get(key)):
                found = tensors, tuple(map(digest, tensors))
                kept = self._frozen if len(self._frozen) < MOST_FROZEN_SETS else {}
                self._frozen = kept | {key: found}
            return found[1]
        if not all(map(torch._C._is_cow_tensor, tensors)):
            return tuple(map(digest, tensors))
        # TorchDynamo has checked their shapes and strides.
        starts = map(torch._C._data_address, tensors), map(torch.Tensor.storage_offset, tensors)
        seen, last = (_era, *map(list, starts)), self._last
        if seen != last[0]:
            self._last = last = seen, tuple(map(digest, tensors))
        return last[1]


def digest(tensor: torch.Tensor) -> bytes:
    global _era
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
    _era = object()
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
