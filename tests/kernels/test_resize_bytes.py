import numpy as np

from darkcl.kernels.preprocess.resize_bytes import build_resize_bytes
from darkcl.kernels.tensor import Storage
from darkcl.runtime.program import Program, Workspace


def test_resize_bytes_interpolates_into_planes(device):
    image = np.array([[[0, 10], [100, 30]], [[40, 50], [60, 70]]], np.uint8)
    # One output pixel, halfway between both rows and both columns.
    table = np.array([[1, 1, 0, 0], [0, 4, 1024, 1024], [0, 2, 1024, 1024]], np.int32)
    workspace, target = Workspace(device), Storage(2, persistent=True)
    launch = build_resize_bytes(
        device.capabilities, 2, Storage.from_array(table), Storage.from_array(image), target
    )
    Program(workspace, [launch]).enqueue_kernels()
    assert workspace.read_storage(target).tolist() == [50, 40]
