import numpy as np
import pytest

from darkcl.vision.boxes import (
    compute_containment_matrix,
    compute_diou_penalty,
    compute_elementwise_iou,
    compute_iou_matrix,
    convert_cxcywh_to_xyxy,
    convert_xyxy_to_cxcywh,
)

# A box, one inside it, one that overlaps half of it, a disjoint one and an empty one.
XYXY = np.array([[0, 0, 4, 4], [1, 1, 3, 3], [2, 0, 6, 4], [9, 9, 11, 12], [2, 2, 2, 2]], float)
CXCYWH = np.array([[2, 2, 4, 4], [2, 2, 2, 2], [4, 2, 4, 4], [10, 10.5, 2, 3], [2, 2, 0, 0]])


def test_format_conversions_are_inverse():
    np.testing.assert_array_equal(convert_xyxy_to_cxcywh(XYXY), CXCYWH)
    np.testing.assert_array_equal(convert_cxcywh_to_xyxy(CXCYWH), XYXY)


def test_pairwise_and_elementwise_iou_are_equal():
    matrix = compute_iou_matrix(CXCYWH, CXCYWH)
    assert matrix[0] == pytest.approx([1, 1 / 4, 1 / 3, 0, 0])
    assert compute_elementwise_iou(XYXY[:, None], XYXY) == pytest.approx(matrix)
    assert matrix[-1, -1] == 0


def test_containment_is_relative_to_the_smaller_box():
    assert compute_containment_matrix(CXCYWH[:1], CXCYWH).tolist() == [[1, 1, 0.5, 0, 0]]


def test_diou_penalty_is_the_squared_distance_over_the_squared_diagonal():
    assert compute_diou_penalty(3, 4, 6, 8) == 0.25
