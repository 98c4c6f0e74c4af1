"""Importers from model formats to the IR, one subpackage per format.

Each builds an `ir.graph.Graph` with `ir.builder.GraphBuilder`, reads the weights, and returns what
the IR does not represent as separate metadata. `zoo.loading.load_model_definition` calls them.
"""
