"""The `darkcl` command. `main.main` is the entry point.

Each command is a module with `add_arguments(parser)` and `run(args)`, which builds a config, calls
the library and prints. Modules import the library inside `run`, so that `--help` needs no NumPy.
"""
