"""Traffic measurements from tracks: line crossings, zone visits and their reliability.

An `events.Analyzer` turns each frame's `TrackUpdate` into events, which `counts.Counts` collects.
`counter.Counter` connects a tracker to the analyzers of `line_crossing`, `zone_occupancy` and
`reliability`. `aggregation` bins the crossings by time, and `geometry` defines `Line` and `Zone`.
"""
