"""One import function per cfg section type.

Each reads the keys of `context.section`, adds nodes and tensors through the `ImportContext`, and
returns the node that holds the layer's result, or None if the layer has no output.
"""
