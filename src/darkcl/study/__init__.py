"""A traffic study: its site file, its database, and the results of each camera.

`site` reads a site file, and `recordings` finds the order and the clock of video files.
`database.StudyDatabase` stores each `recording.Recording`, and `results.Study` reads them back.
"""
