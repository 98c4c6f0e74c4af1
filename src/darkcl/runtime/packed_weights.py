"""Load the results of a network's setup launches from the disk cache, in place of running them."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np

from darkcl.device.array_cache import ArrayCache
from darkcl.kernels.launch import Launch
from darkcl.kernels.tensor import Storage
from darkcl.runtime.memory_plan import list_storages
from darkcl.runtime.program import Workspace

MIN_CACHED_BYTES = 1 << 20
_HASH_THREAD_COUNT = 2  # each holds one layer's weights


class PackedWeights:
    """The storages that `setup_stages` fill for `run_launches`, as one entry of the cache.

    The entry's name is a digest of all that determines them: the driver, and each setup launch's
    source, sizes and arguments, including the weights' values.
    """

    def __init__(
        self,
        workspace: Workspace,
        setup_stages: Sequence[Sequence[Launch]],
        run_launches: Sequence[Launch],
    ) -> None:
        self._workspace, self._cache = workspace, ArrayCache()
        launches, used_storages = list(chain(*setup_stages)), set(list_storages(run_launches))
        storages = list_storages(launches)
        self._storages = [s for s in storages if s in used_storages and not s.has_data]
        self._sizes = [storage.size for storage in self._storages]
        self._name = None
        if sum(self._sizes) >= MIN_CACHED_BYTES:
            self._name = self._compute_name(launches, storages)

    def load_from_cache(self) -> bool:
        """Give the workspace the storages' buffers. Return False if they are not in the cache."""
        arrays = self._cache.map_entry(self._name, self._sizes) if self._name else None
        if arrays is None:
            return False
        for storage, array in zip(self._storages, arrays, strict=True):
            self._workspace.adopt_array(storage, array)
        return True

    def save_to_cache(self) -> None:
        """Store the storages' contents, after the setup launches have run."""
        if self._name:
            arrays = map(self._workspace.read_storage, self._storages)
            self._cache.write_entry(self._name, self._sizes, arrays)

    def _compute_name(self, launches: Sequence[Launch], storages: Sequence[Storage]) -> str:
        indices = {storage: index for index, storage in enumerate(storages)}
        driver_key = self._workspace.device.cache.directory.name
        digest = hashlib.sha256(repr((driver_key, [indices[s] for s in self._storages])).encode())
        for launch in launches:
            arguments = [
                indices[value] if isinstance(value, Storage) else (value.dtype.str, value.item())
                for value in launch.arguments
            ]
            description = launch.entry, launch.global_size, launch.local_size, arguments
            digest.update(f"{description}{launch.source}".encode())
        with ThreadPoolExecutor(_HASH_THREAD_COUNT) as pool:
            digest.update(repr(list(pool.map(_describe_storage, storages))).encode())
        return digest.hexdigest()[:32]


def _describe_storage(storage: Storage) -> tuple[int, str]:
    data = storage.get_data()
    content = b"" if data is None else np.ascontiguousarray(data).data
    return storage.size, hashlib.sha256(content).hexdigest()
