"""Certificate verification for https://, rtsps:// and rtmps:// addresses."""

import os
import socket
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

import certifi

from darkcl.errors import FormatError
from darkcl.utils.urls import redact_url

_DEFAULT_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
_HANDSHAKE_TIMEOUT_SECONDS = 5.0


def get_ffmpeg_options(*, verify: bool) -> dict[str, str]:
    """Return the options for FFmpeg's TLS, whose library finds no root certificates by itself."""
    return {"tls_verify": "1", "ca_file": find_ca_file()} if verify else {"tls_verify": "0"}


def verify_certificate(url: str) -> None:
    """Raise FormatError with the reason, which FFmpeg does not give, if `url` is not trusted.

    This makes a handshake and sends no request.
    """
    ca_file = find_ca_file()
    with suppress(OSError, ValueError):
        parts = urlsplit(redact_url(url).name)
        if parts.scheme not in _DEFAULT_PORTS:
            return
        try:
            context = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise FormatError(f"the root certificates in {ca_file} cannot be loaded") from error
        address = parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]
        with socket.create_connection(address, _HANDSHAKE_TIMEOUT_SECONDS) as connection:
            try:
                context.wrap_socket(connection, server_hostname=parts.hostname).close()
            except ssl.SSLCertVerificationError as error:
                raise FormatError(
                    f"TLS certificate verification failed: {error.verify_message.rstrip('.')}. Set "
                    "SSL_CERT_FILE to the certificate, or pass --insecure to skip verification"
                ) from None


def find_ca_file() -> str:
    """Return the root certificates: those of SSL_CERT_FILE, the system's, or Mozilla's."""
    system_file = ssl.get_default_verify_paths().cafile
    return os.environ.get("SSL_CERT_FILE") or system_file or certifi.where()
