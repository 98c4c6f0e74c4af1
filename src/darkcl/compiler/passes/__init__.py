"""Graph passes: `simplify.simplify_graph`, `fusion.fuse_graph` and `layout.assign_layout`."""
