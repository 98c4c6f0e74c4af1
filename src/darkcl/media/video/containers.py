"""Opening files, network addresses and webcams as FFmpeg containers."""

import errno
import itertools
import sys
import warnings
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer

from darkcl.errors import FormatError
from darkcl.media.sources import Source
from darkcl.media.video.timeline import MAX_LEAD_IN_SECONDS
from darkcl.utils.urls import is_url

MAX_FRAME_PIXELS = 16384 * 8704  # twice 8K each way
OPEN_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS = 10.0, 5.0

# FFmpeg would render a text file as an image, and follow a playlist to other files.
_NON_VIDEO_FORMATS = {"tty", "bin", "xbin", "adf", "idf", "concat"}
_IMAGE_FORMATS = {"mpjpeg", "mjpeg", "image2"}  # and each NAME_pipe
# Some cameras announce an endless stream with one of these as its Content-Length.
_UNKNOWN_SIZES = {None, 0, 2**30, 2**31 - 1, 2**32 - 1, 2**63 - 1}
_DEMUXER_OPTIONS = {
    "resync_size": str(2**31 - 1),  # By default, MPEG-TS ends at 64 KiB of damaged data.
    "correct_ts_overflow": "0",  # It would turn a restart of the clock into a jump of hours.
}
# Without `file`, so that a playlist from the network cannot name local files.
_PROTOCOLS = "http,https,httpproxy,tcp,tls,udp,rtp,srtp,crypto"

# AVFoundation needs an exact mode. Given no size, it takes the last, which is portrait or square.
_WEBCAM_SIZES = "1280x720", "1920x1080", "640x480", "640x360", "320x240"
_WEBCAM_RATES = "30", "30000/1001", "25", "24", "60", "50", "20", "15", "10", "7.5", "5"


def open_file(source: Source) -> InputContainer:
    """Open a local video file. Raises FormatError if it is none."""
    try:
        # The prefix keeps FFmpeg from reading a name such as `cam:1.mp4` as a protocol.
        container = _open_container(f"file:{source.path}", {})
    except (OSError, av.FFmpegError) as error:
        # FFmpeg's unspecific error, -1, reads as EPERM.
        if isinstance(error, OSError) and error.errno != errno.EPERM:
            raise FormatError(f"cannot read {source.path}: {error.strerror}") from error
        raise FormatError(f"{source.path} is not an image or a video, or it is cut off") from error
    if container.format.name in _NON_VIDEO_FORMATS or not _list_video_streams(container):
        container.close()
        raise FormatError(f"{source.path} is not an image or a video")
    return container


def open_address(source: Source) -> InputContainer:
    """Connect to a URL or a webcam. FFmpeg's errors hold the address, so never print them as is."""
    if not is_url(source.address):
        return _open_webcam(source.address)
    scheme, _, remainder = source.address.partition("://")
    scheme = scheme.lower()
    options = {
        "protocol_whitelist": f"{_PROTOCOLS},{scheme}",
        "analyzeduration": "100000",  # microseconds; the default holds the first frames for 5 s
        "fpsprobesize": "0",
    }
    if scheme.startswith("rtsp"):  # Over UDP, lost packets smear the image.
        options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
    address, timeout = f"{scheme}://{remainder}", (OPEN_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS)
    # Deferred, because ssl and requests are slow to import and local files need neither.
    from darkcl.media.video import tls

    try:
        if scheme == "https" and ".m3u8" in address.lower():
            from darkcl.media.video.hls import HlsDownloader

            downloader = HlsDownloader(not source.insecure and tls.find_ca_file(), timeout)
            playlist_url = downloader.resolve_playlist(address)
            options |= {"http_persistent": "0", "http_multiple": "0"}
            return _open_container(
                playlist_url, options, timeout=timeout, io_open=downloader.download_segment
            )
        options |= tls.get_ffmpeg_options(verify=not source.insecure)
        return _open_container(address, options, timeout=timeout)
    except OSError as error:
        if error.errno == errno.EIO and not source.insecure:  # the error of any TLS failure
            tls.verify_certificate(address)
        raise


def is_recording(source: Source, container: InputContainer) -> bool:
    """Return whether an address serves a finite video, and not a camera's stream or snapshot."""
    if not source.address.lower().startswith(("http", "file")):
        return False
    if container.format.name == "hls":
        return bool(container.duration)
    if _is_image_sequence(container):
        return False
    has_duration = bool(container.duration) and has_timestamps(container)
    return has_duration or container.size not in _UNKNOWN_SIZES


def has_timestamps(container: InputContainer) -> bool:
    """Return False for raw streams, to which FFmpeg gives no timestamps or invented ones."""
    is_raw = container.format.flags & av.format.Flags.no_timestamps.value
    return not is_raw and not _is_image_sequence(container)


def select_video_stream(container: InputContainer, source: Source) -> av.VideoStream:
    streams = _list_video_streams(container)
    # An animated AVIF has its cover image as the first stream.
    stream = next((each for each in streams if each.frames != 1), streams[0] if streams else None)
    if stream is None or stream.codec_context is None:
        raise FormatError(f"{source.name} has no video in a codec that FFmpeg can decode")
    validate_frame_size(stream.codec_context.width, stream.codec_context.height, source)
    return stream


def validate_frame_size(width: int, height: int, source: Source) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise FormatError(
            f"{source.name} has frames of {width} x {height} pixels; "
            f"the limit is {MAX_FRAME_PIXELS:,}"
        )


def get_origin(container: InputContainer) -> Fraction:
    """Return the timestamp, in seconds, that is time 0. A broadcast's clock starts anywhere."""
    starts = [
        stream.start_time * to_fraction(stream.time_base)
        for stream in container.streams
        if stream.type in ("video", "audio") and stream.start_time is not None and stream.time_base
    ]
    first = min(starts, default=Fraction(0))
    if not is_broadcast_format(container) and first <= MAX_LEAD_IN_SECONDS:
        return Fraction(0)
    # If one stream starts with an outlier, the video's clock is the one to keep.
    video = next((s for s in _list_video_streams(container) if s.start_time is not None), None)
    video_start = (video.start_time or 0) * to_fraction(video.time_base or 0) if video else first
    return first if video_start - first <= MAX_LEAD_IN_SECONDS else video_start


def is_broadcast_format(container: InputContainer) -> bool:
    """Return whether the timestamps come from a clock that also runs while no frames come."""
    return container.format.name in ("mpegts", "mpeg")


def to_fraction(ratio: Any) -> Fraction:
    """PyAV has a rational type of its own, which overflows where Python's does not."""
    return Fraction(ratio.numerator, ratio.denominator)


def _open_container(address: str, options: dict[str, str], **arguments: Any) -> InputContainer:
    # The format is not known before opening, so each is given the options of all.
    warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)
    container: InputContainer = av.open(
        address, container_options=_DEMUXER_OPTIONS | options, **arguments
    )
    return container


def _is_image_sequence(container: InputContainer) -> bool:
    return container.format.name in _IMAGE_FORMATS or container.format.name.endswith("_pipe")


def _list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    cover_art = av.stream.Disposition.attached_pic
    return [stream for stream in container.streams.video if not stream.disposition & cover_art]


def _open_webcam(address: str) -> InputContainer:
    if sys.platform == "win32":
        from av.device import enumerate_input_devices

        cameras = [d for d in enumerate_input_devices("dshow") if "video" in d.media_types]
        if not address.isdigit() or int(address) >= len(cameras):
            raise FormatError(f"this computer has {len(cameras)} cameras, numbered from 0")
        return av.open(f"video={cameras[int(address)].name}", format="dshow")
    if sys.platform == "darwin":
        return _open_avfoundation(address)
    return av.open(f"/dev/video{address}" if address.isdigit() else address, format="v4l2")


def _open_avfoundation(address: str) -> InputContainer:
    modes = [
        {"framerate": rate, "video_size": size}
        for rate, size in itertools.product(_WEBCAM_RATES, _WEBCAM_SIZES)
    ]
    *preferred_modes, last_mode = modes + [{"framerate": rate} for rate in _WEBCAM_RATES]
    for mode in preferred_modes:
        try:
            return av.open(f"{address}:none", format="avfoundation", options=mode)
        except av.FFmpegError:
            continue
    return av.open(f"{address}:none", format="avfoundation", options=last_mode)
