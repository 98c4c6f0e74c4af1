"""Bind launches to compiled kernels and device buffers, and replay them.

Entry points: `program.Workspace`, `program.Program`, `staging.StagingRing` and
`work_groups.retry_with_smaller_work_groups`.
"""
