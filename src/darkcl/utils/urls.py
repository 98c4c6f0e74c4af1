"""Names for network addresses that are safe to print and to store.

Cameras take credentials in the login, the path and the query, under any key or none. So a name
keeps only the parts that are known to be harmless, and has `*` for each of the others.
"""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from darkcl.errors import UsageError

MASK = "*"

_URL = re.compile(r"([a-z][a-z0-9+.-]+)://(.*)", re.IGNORECASE | re.DOTALL)
# Also an address with a mistyped scheme or none, or one that has been through `pathlib`.
_URL_LIKE = re.compile(
    r"""[\s'"]*(?:
        [a-z][a-z0-9+.-]+:[/\\]  # a scheme, and not a drive letter
        | (?:rtsp|rtmp|http)s?[:;/\\]{2}
        | (?![a-z]:[/\\])[^:]*:.*@  # a login
        | .*[?&/_;](?:pass(?:word|wd)?|pwd?|psw|auth|token)=
    )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_AUTHORITY = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?(?=[/?#]|$)")

# The words that are common in the stream paths of cameras and recorders.
_PATH_WORDS = """
    action amp api av avc axis back bin cam camera cameras cgi ch channel channels chn clip clips
    data default door driveway east entrance exit extra feed file files flv front garage garden gate
    h264 h265 hd hevc high hls image img index isapi jpeg jpg junction lane left live low m3u8 main
    major media minor mjpeg mjpg monitor mp4 mpeg north onvif parking picture play playlist preview
    profile real recording recordings right road rtsp sd sdp smp snap snapshot south stream
    streaming street sub test track tracks traffic ts unicast video videos west yard
"""
# Such words and numbers of up to three digits, in any order.
_HARMLESS_TEXT = re.compile(rf"(?:{'|'.join(_PATH_WORDS.split())}|\d{{1,3}}(?!\d)|[-_.])*", re.I)
_MAX_HARMLESS_LENGTH = 40
_VIDEO_FILE_NAME = re.compile(r"[\w.%-]+\.(?:mp4|m4v|mov|mkv|webm|avi|ts|mts|mpg|gif)", re.I)
_CREDENTIAL_WORD = re.compile(r"user|usr|login|pass|pw|psw|auth|token|key|secret", re.IGNORECASE)
_SELECTOR_KEYS = (
    "action cam camera ch channel chn codec id monitor profile resolution src stream subtype"
)
_SELECTOR = re.compile(rf"({_SELECTOR_KEYS.replace(' ', '|')})=(.+)", re.IGNORECASE)


class RedactedUrl(NamedTuple):
    """`is_complete` is true if `name` lacks only the login, and so identifies the resource."""

    name: str
    is_complete: bool


def is_url(text: str) -> bool:
    return _URL.fullmatch(text) is not None


def resembles_url(text: str) -> bool:
    """Return whether `text` is no existing path, and may be an address, well formed or not."""
    return _URL_LIKE.match(text) is not None and not os.path.lexists(text)


def redact_url(text: str) -> RedactedUrl:
    """Return the scheme, the host, the port, and the harmless parts of the path and the query."""
    if not (url := _URL.fullmatch(text)):
        return RedactedUrl(MASK, False)
    scheme, remainder = url.groups()
    # A password may hold any character, so a login runs to the last @ that is not in a query.
    login, at_sign, after_login = remainder.rpartition("@")
    if at_sign and "=" in login.partition("/")[2]:
        first_login, _, _ = remainder.partition("/")[0].rpartition("@")
        after_login = remainder.removeprefix(f"{first_login}@") if first_login else remainder
    elif at_sign and "/" in login and not re.search(r"[/.]|:\d+$", after_login):
        after_login = ""  # The @ may be inside a password in the path.
    if not (authority := _AUTHORITY.match(after_login)):
        return RedactedUrl(f"{scheme}://{MASK}", False)
    resource = after_login[authority.end() :]
    path, _, query = resource.partition("?")
    *directories, file_name = path.split("/")
    segments = [*map(_redact_segment, directories), _redact_segment(file_name, is_last=True)]
    selectors = "&".join(filter(_is_harmless_selector, query.split("&")))
    safe_resource = "/".join(segments)
    if selectors:
        safe_resource += f"?{selectors}"
    return RedactedUrl(f"{scheme}://{authority[0]}{safe_resource}", safe_resource == resource)


def redact_arguments(message: str, arguments: Iterable[str]) -> str:
    """Return `message` with each of `arguments` that resembles a URL in its redacted form."""
    for argument in sorted(arguments, key=len, reverse=True):
        value = argument.partition("=")[2] if argument.startswith("-") else argument
        if resembles_url(value):
            for form in value, repr(value)[1:-1]:
                message = message.replace(form, redact_url(value).name)
    return message


def reject_urls(*paths: object) -> None:
    """Raise UsageError, without the credentials, if a value meant as a path resembles a URL."""
    for path in paths:
        if isinstance(path, str | os.PathLike) and resembles_url(text := os.fspath(path)):
            name = f" ({redact_url(text).name})" if is_url(text) else ""
            raise UsageError(f"expected the path of a local file or directory, got a URL{name}")


def _redact_segment(segment: str, *, is_last: bool = False) -> str:
    is_file_name = is_last and _VIDEO_FILE_NAME.fullmatch(segment)
    if _is_harmless(segment) or (is_file_name and not _CREDENTIAL_WORD.search(segment)):
        return segment
    # Some cameras have their query in the path: user=a_password=b_channel=1_stream=0.sdp
    selectors = filter(_is_harmless_selector, re.split(r"[&_;]|\.sdp", segment))
    return "_".join([MASK, *selectors])


def _is_harmless(text: str) -> bool:
    return len(text) <= _MAX_HARMLESS_LENGTH and _HARMLESS_TEXT.fullmatch(text) is not None


def _is_harmless_selector(parameter: str) -> bool:
    selector = _SELECTOR.fullmatch(parameter)
    return selector is not None and _is_harmless(selector[2])
