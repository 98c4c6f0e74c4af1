"""FFmpeg's frame threads, configured so that they lose no report of a damaged frame."""

import av

_MAX_THREAD_COUNT = 16  # FFmpeg's own limit when it chooses the number
_MAX_H264_REORDER_DEPTH = 16


def configure_frame_threads(codec: av.VideoCodecContext, thread_count: int) -> None:
    """Set the threads of a decoder that is not open yet.

    With B-frames, one H.264 thread may output a frame that another is still decoding, and copy its
    error flags too early. A frame that is delayed by one packet per thread is complete.
    """
    thread_count = min(thread_count, _MAX_THREAD_COUNT)
    if codec.name == "h264" and codec.reorder_depth:
        thread_count = max(min(thread_count, _MAX_H264_REORDER_DEPTH - codec.reorder_depth), 1)
        codec.reorder_depth += thread_count if thread_count > 1 else 0
    codec.thread_type, codec.thread_count = "AUTO", thread_count
