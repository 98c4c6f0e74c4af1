"""Darknet's file formats.

`cfg.read_cfg` parses a cfg, and `importer.import_cfg` converts it into a `metadata.DarknetModel`:
an IR graph and its Darknet metadata. `weights` loads and saves .weights files. `names`,
`data_file` and `tree` read the auxiliary text files.

To support another cfg section, write its importer in `sections/` and list it in
`importer.SECTION_IMPORTERS`.
"""
