"""Why a GPU or the CPU of this system is not an OpenCL device.

`diagnosis.diagnose_unusable_gpus` and `diagnosis.diagnose_cpu_runtime` give reasons and fixes.
"""
