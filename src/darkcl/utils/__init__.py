"""General helpers that depend on no other stage: files, text, URLs, threads, timing and MPI.

Each module is independent of networks and video, and is imported by its own name.
"""
