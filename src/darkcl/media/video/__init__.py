"""Decoding and encoding video through PyAV.

`decoder.read_video_frames` reads a file, and `live_reader.read_stream_batches` reads cameras and
URLs. Both use `decoder.VideoDecoder`, whose stages are `demuxing`, `packet_decoder`, `timeline`,
`gaps` and `filters`. `writer.VideoWriter` encodes H.264, with the source's `audio`.
"""
