from itertools import combinations

import numpy as np

from darkcl.kernels.launch import Launch
from darkcl.kernels.tensor import Storage
from darkcl.runtime.memory_plan import plan_memory


def make_launch(*storages):
    return Launch("kernel", "", (1,), None, storages)


def test_buffers_are_reused_only_by_disjoint_lifetimes():
    random = np.random.default_rng(0)
    storages = [Storage(int(size)) for size in random.integers(1, 1000, 60)]
    lifetimes = {s: range(i, i + int(random.integers(2, 7))) for i, s in enumerate(storages)}
    launches = [
        make_launch(*(s for s in storages if index in (lifetimes[s][0], lifetimes[s][-1])))
        for index in range(70)
    ]
    plan = plan_memory(launches)
    indices = plan.buffer_indices
    assert len(plan.buffer_sizes) <= 8
    assert all(plan.buffer_sizes[indices[storage]] >= storage.size for storage in storages)
    for a, b in combinations(storages, 2):
        assert indices[a] != indices[b] or set(lifetimes[a]).isdisjoint(lifetimes[b])


def test_total_counts_persistent_storages_and_reused_buffers_once():
    first, second, third = Storage(100), Storage(60), Storage(80)
    weights = Storage(7, persistent=True)
    plan = plan_memory([make_launch(first, second, weights), make_launch(second, third, weights)])
    assert plan.buffer_indices == {first: 0, third: 0, second: 1}
    assert plan.total_bytes == 100 + 60 + 7
