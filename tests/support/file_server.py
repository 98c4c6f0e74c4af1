"""A web server on loopback for the files of one directory."""

import http.server
import re
import threading
from contextlib import contextmanager, suppress


@contextmanager
def serve_directory(directory, supports_range=True, tls_context=None):
    """Yield the base URL."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            data = (directory / self.path.partition("?")[0].lstrip("/")).read_bytes()
            requested = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
            offset = int(requested[1]) if requested and supports_range else None
            self.send_response(200 if offset is None else 206)
            if offset is not None:
                self.send_header("Content-Range", f"bytes {offset}-{len(data) - 1}/{len(data)}")
            self.send_header("Content-Length", str(len(data[offset:])))
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(data[offset:])

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            scheme = "https" if tls_context else "http"
            yield f"{scheme}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
