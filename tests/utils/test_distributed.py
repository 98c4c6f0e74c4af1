import numpy as np
import pytest

from darkcl.utils.distributed import get_communicator, run_in_threads


def run_collectives(communicator):
    values = np.arange(5, dtype=np.float32) * (communicator.rank + 1)
    communicator.all_reduce(values)
    communicator.wait_for_ranks()
    return {
        "sum": values.tolist(),
        "ranks": communicator.all_gather(communicator.rank),
        "root": communicator.broadcast(communicator.rank),
        "local_rank": communicator.compute_local_rank(),
    }


def test_single_process_collectives_return_their_input():
    expected = {"sum": [0, 1, 2, 3, 4], "ranks": [0], "root": 0, "local_rank": 0}
    assert run_collectives(get_communicator()) == expected


def test_thread_collectives_combine_all_ranks():
    expected = {"sum": [0, 6, 12, 18, 24], "ranks": [0, 1, 2], "root": 0}
    assert run_in_threads(3, run_collectives) == [expected | {"local_rank": i} for i in range(3)]


@pytest.mark.parametrize("failing_rank", [0, 1])
def test_error_on_one_thread_ends_the_others(failing_rank):
    def run_rank(communicator):
        if communicator.rank == failing_rank:
            raise OSError("device lost")
        communicator.wait_for_ranks()

    with pytest.raises(OSError, match="device lost"):
        run_in_threads(2, run_rank)
