"""The cases that `features.py` times.

`jobs`, `datasets`, `counting_peer`, `startup`, `gpu` and `calls` each have a
`generate_cases(inputs)`. Consecutive cases with the same reference share its timings.
"""
