"""The output policy, which every command and the Python API follow.

A result is written in a staging area and takes its name when it ends. It replaces only

- what the same command wrote for the same source, if nobody has changed that since, or
- a file that the user named,

and never a camera's results, or a complete result by a partial one. Otherwise it takes a free
name. An output that is an input is refused before any work.

Entry points: `session.OutputSession` with `group.OutputGroup` and `named.NamedOutput` for jobs,
`single.save_named_file` and `single.save_result_file` for one file, and
`validation.validate_output_paths`.
"""
