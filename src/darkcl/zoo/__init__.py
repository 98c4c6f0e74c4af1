"""Resolve a model's name or path to its files, and load them.

`loading.load_model_definition` is the entry point. `locate` finds the files, `catalog` lists the
named models, `download` fetches their weights, and `architectures` generates cfg text. The
built-in model is in `traffic/`.
"""
