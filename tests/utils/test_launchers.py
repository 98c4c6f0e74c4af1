"""`darkcl detect` in the environments of MPI launchers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from support.toy_models import RED, list_detected_cells, render_patches


@pytest.fixture
def detect_under(detect, monkeypatch):
    def run_detect(assignments):
        monkeypatch.setitem(sys.modules, "mpi4py", None)
        for assignment in assignments.split():
            monkeypatch.setenv(*assignment.split("="))
        Image.fromarray(render_patches({(1, 2): RED})).save("a.png")
        return detect("a.png", "--no-draw", "--json", "result.json")

    return run_detect


@pytest.mark.parametrize(
    "assignments",
    [
        "PMIX_RANK=0",
        "PMIX_RANK=0 SLURM_NTASKS=1",
        "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=1",
        "PMIX_RANK=0 PMIX_NAMESPACE=prterun-host-1@1 SLURM_NTASKS=8",
        "PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=1 SLURM_NTASKS=8",
        "PMI_RANK=0 PMI_SIZE=1",
        "SLURM_NTASKS=8",
    ],
)
def test_single_process_needs_no_mpi4py(detect_under, assignments):
    assert detect_under(assignments) == 0
    [frame] = json.loads(Path("result.json").read_text())
    assert list_detected_cells(frame["objects"]) == [(1, 2, "red")]


@pytest.mark.parametrize(
    "assignments",
    [
        "PMIX_RANK=1",
        "PMIX_RANK=0 SLURM_STEP_NUM_TASKS=2",
        "PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=2 SLURM_STEP_NUM_TASKS=1",
        "PMI_RANK=0 PMI_SIZE=2",
    ],
)
def test_several_processes_need_mpi4py(detect_under, capsys, assignments):
    assert detect_under(assignments) == 1
    assert "pip install mpi4py" in capsys.readouterr().err
    assert not Path("result.json").exists()


def test_one_pmix_task_runs_with_mpi4py_installed(patch_cfg, tmp_path):
    pytest.importorskip("mpi4py")
    Image.fromarray(render_patches({(1, 2): RED})).save(tmp_path / "a.png")
    command = ["-m", "darkcl", "detect", "a.png", "--model", patch_cfg, "--json", "result.json"]
    environment = os.environ | {"PMIX_RANK": "0"}
    subprocess.run([sys.executable, *command], cwd=tmp_path, env=environment, check=True)
    [frame] = json.loads((tmp_path / "result.json").read_text())
    assert list_detected_cells(frame["objects"]) == [(1, 2, "red")]
