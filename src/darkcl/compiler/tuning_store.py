"""Persist the kernels that `darkcl tune` selected, for one device, driver and darkcl version."""

import json

from darkcl.device.cache import DiskCache
from darkcl.kernels.conv.chains import Chain, get_chain_key
from darkcl.kernels.conv.problem import KernelChoice
from darkcl.version import __version__

# A JSON object that maps a chain's key to [algorithm name, kernel config].
_CACHE_ENTRY_NAME = f"tuned-{__version__}.json"


class TuningStore:
    """The tuned algorithm and config of each chain. A single convolution is a chain of one."""

    def __init__(self, cache: DiskCache) -> None:
        self._cache = cache
        self._choices = self._load_choices()

    def get_choice(self, chain: Chain) -> KernelChoice | None:
        return self._choices.get(get_chain_key(chain))

    def set_choice(self, chain: Chain, choice: KernelChoice) -> None:
        """Record a choice in memory only."""
        algorithm_name, config = choice
        self._choices[get_chain_key(chain)] = algorithm_name, dict(config)

    def save_choices(self) -> None:
        """Write the choices to disk, merged with those that other processes have saved."""
        choices = self._load_choices() | self._choices
        self._cache.write_entry(_CACHE_ENTRY_NAME, json.dumps(choices).encode())

    def _load_choices(self) -> dict[str, KernelChoice]:
        entries = json.loads(self._cache.read_entry(_CACHE_ENTRY_NAME) or "{}")
        return {key: (algorithm_name, config) for key, (algorithm_name, config) in entries.items()}
