import numpy as np
import pytest
from support.networks import simulate_gpu

from darkcl.kernels.tensor import Storage
from darkcl.runtime.program import Workspace
from darkcl.runtime.staging import RING_SLOT_COUNT, StagedUploader


@pytest.mark.parametrize("is_pinned", [False, True])
def test_staged_uploads_arrive_in_order_after_ring_wraps(device, is_pinned):
    workspace = Workspace(simulate_gpu(device) if is_pinned else device)
    storage = Storage(8, persistent=True)
    uploader = StagedUploader(workspace, storage, np.int32)
    downloads = np.zeros((2 * RING_SLOT_COUNT + 1, 2), np.int32)
    events = []
    for index, download in enumerate(downloads):
        with uploader.stage_upload() as values:
            values[:] = index, -index
        events.append(workspace.queue.start_read(workspace.get_buffer(storage), download))
    workspace.queue.finish()
    assert downloads.tolist() == [[index, -index] for index in range(len(downloads))]
