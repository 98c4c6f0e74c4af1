"""The columns of a candidate array, which holds one decoded box per row before NMS.

A row is center x, center y, width, height, objectness, and then one score per class.
"""

import numpy as np
from numpy.typing import NDArray

BOX_COLUMNS = slice(0, 4)
OBJECTNESS_COLUMN = 4
FIRST_SCORE_COLUMN = 5
SCORE_COLUMNS = slice(FIRST_SCORE_COLUMN, None)


def keep_best_classes(candidates: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return a copy in which each row's scores are zero, except for its best."""
    rows = np.arange(len(candidates))
    best_columns = FIRST_SCORE_COLUMN + candidates[:, SCORE_COLUMNS].argmax(axis=1)
    result = candidates.copy()
    result[:, SCORE_COLUMNS] = 0
    result[rows, best_columns] = candidates[rows, best_columns]
    return result
