"""Kernels that turn a network's outputs into candidate boxes, and those into final boxes.

`decoders.build_decoders` builds the launches for all heads, and `candidates.CandidateLayout` reads
the buffer that they fill. A new head type needs an entry in `decoders.select_decoder`.
`nms.build_nms` builds the class filter and NMS.
"""
