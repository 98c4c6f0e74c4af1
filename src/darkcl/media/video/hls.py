"""Downloads for HLS over HTTPS: FFmpeg passes no TLS settings to the requests for segments."""

import errno
import io
import warnings
from collections.abc import Mapping

import requests

from darkcl.errors import FormatError


class HlsDownloader:
    """`verify` is the file of root certificates, or False. `timeout` is (connect, read) seconds."""

    def __init__(self, verify: str | bool, timeout: tuple[float, float]) -> None:
        self._session, self._verify, self._timeout = requests.Session(), verify, timeout
        if not verify:
            warnings.filterwarnings("ignore", "Unverified HTTPS request")

    def resolve_playlist(self, url: str) -> str:
        """Return `url` after redirections. The errors do not contain it."""
        try:
            response = self._send_request(url, {})
        except OSError:
            raise OSError(errno.EIO, "the connection failed") from None
        message = f"Server returned {response.status_code} {response.reason}"
        if response.status_code >= requests.codes.internal_server_error:
            raise OSError(errno.EAGAIN, message)
        if not response.ok:
            raise FormatError(message)
        return response.url

    def download_segment(self, url: str, flags: int, options: Mapping[str, str]) -> io.BytesIO:
        """PyAV's `io_open`. A failure gives no data, so FFmpeg skips a segment or stops."""
        headers = {}
        if "end_offset" in options:
            headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
        try:
            response = self._send_request(url, headers)
        except OSError:
            return io.BytesIO()
        return io.BytesIO(response.content if response.ok else b"")

    def _send_request(self, url: str, headers: dict[str, str]) -> requests.Response:
        return self._session.get(url, headers=headers, verify=self._verify, timeout=self._timeout)
