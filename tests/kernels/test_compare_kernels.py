"""tools/compare_kernels.py must ignore renaming, and must report every other change."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("cpp"), reason="needs cpp")

ROOT = Path(__file__).resolve().parents[2]
SOURCE = """
typedef struct { int low, high; } Range;
static int twice(int value) { return 2 * value; }
__kernel void run(__global int* values, __global const Range* range) {
  const int first = range->low, second = range->high;
  values[8] = twice(first) - second;
}
"""


@pytest.mark.parametrize(
    ("old_text", "new_text", "is_equivalent"),
    [
        ("first", "start", True),
        ("twice", "double_value", True),
        ("low", "minimum", True),
        ("values[8]", "// comment\n#define SIZE (32 / 4)\nvalues[SIZE]", True),
        ("static", "static int unused(int x) { return x; }\nstatic", True),
        ("values[8]", "values[9]", False),
        ("2 * value", "3 * value", False),
        ("twice(first) - second", "twice(second) - first", False),
        ("int low, high", "int high, low", False),
        ("const int first", "const uint first", False),
    ],
)
def test_normal_form_changes_only_with_the_code(monkeypatch, old_text, new_text, is_equivalent):
    monkeypatch.syspath_prepend(ROOT / "tools")
    normalize_source = importlib.import_module("kernel_comparison.normalize").normalize_source
    edited_form = normalize_source(SOURCE.replace(old_text, new_text), "run")
    assert (edited_form == normalize_source(SOURCE, "run")) == is_equivalent


def test_comparison_reports_only_the_changed_kernel(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("*.weights"))
    template_path = tmp_path / "src/darkcl/kernels/postprocess/decode_anchored.cl"
    template_path.write_text(template_path.read_text().replace("0.5f", "0.25f"))
    prelude_path = tmp_path / "src/darkcl/kernels/include/prelude.cl"
    prelude_path.write_text("// A comment changes no kernel.\n" + prelude_path.read_text())
    command = [sys.executable, ROOT / "tools/compare_kernels.py", ROOT, tmp_path, "--normalize"]
    options = ["--device", "sm90", "--model", "region"]
    result = subprocess.run([*command, *options], capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    changes = {
        line.split()[1] for line in result.stdout.splitlines() if line.startswith("  changed")
    }
    assert changes == {"decode"}
