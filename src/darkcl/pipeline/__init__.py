"""Jobs over many sources, with no argument parsing and no printing.

Build a `config.JobConfig`, and run it with `job.Job`. `counting.count` is `darkcl.count`.

    JobConfig -> plan (output paths, MPI shard, resume) -> frame loop -> sinks -> JobResult

A task (`tasks/`) says what is computed for each frame and which files hold it. A sink (`sinks/`)
consumes the frames' results: to add an output, write a `sinks.base.Sink`.
"""
