import numpy as np
import pytest

from darkcl.reports.row_format import TextColumn, format_rows

TEMPLATE = "100%% \udce9,%d,%s,%.6f,%.1f\n"
SPECIAL_VALUES = [0.0, -0.0, -1e-9, 0.25, 0.75, 0.15, 9.96, 2.5e-6, 0.9999996, 1e30, np.inf, np.nan]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_equal_percent_formatting(dtype):
    for seed, special_value in enumerate(SPECIAL_VALUES):
        rng, row_count = np.random.default_rng(seed), 500
        values = (rng.normal(size=row_count) * 10 ** rng.uniform(-7, 3, row_count)).astype(dtype)
        values[0] = special_value
        integers = rng.integers(-5, 2000, row_count)
        names = TextColumn(["car", "", "vélo\0"], rng.integers(0, 3, row_count))
        rows = zip(integers, names.tolist(), values.tolist(), values.tolist(), strict=True)
        expected = "".join(TEMPLATE % row for row in rows)
        assert format_rows(TEMPLATE, [integers, names, values, values], row_count) == expected
