"""A camera on loopback, which sends MJPEG or MPEG-TS over HTTP, or H.264 over RTSP."""

import base64
import io
import itertools
import socketserver
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import av
import numpy as np
from PIL import Image

PASSWORD = "s3cret-pw"
_LOGIN = b"Basic " + base64.b64encode(f"admin:{PASSWORD}".encode())
_SDP = (
    b"v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
    b"a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:video\r\n"
)


class Camera(socketserver.ThreadingTCPServer):
    """`scene(n)` is each connection's nth image. `send_times` has their times."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, scene, kind="mjpeg", rate=25, port=0, tls_context=None):
        super().__init__(("127.0.0.1", port), _Session)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.scene, self.kind, self.rate, self.send_times = scene, kind, rate, []
        self.stopped, self.port = threading.Event(), self.server_address[1]
        scheme = "rtsp" if kind == "rtsp" else "http"
        if tls_context:
            scheme += "s"
        self.url = f"{scheme}://admin:{PASSWORD}@127.0.0.1:{self.port}/camera"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def server_close(self):
        self.stopped.set()
        self.shutdown()
        super().server_close()

    def generate_images(self):
        for index in itertools.count():
            if self.stopped.wait(1 / self.rate):
                return
            image = self.scene(index)
            self.send_times.append(time.monotonic())
            yield index, image


class _Session(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError, av.FFmpegError):
            while request := b"".join(iter(lambda: self.rfile.readline().strip(), b"")):
                if self._answer_request(request):
                    return

    def _answer_request(self, request):
        kind, send = self.server.kind, self.wfile.write
        sequence = itertools.takewhile(str.isdigit, request.decode().partition("CSeq: ")[2])
        head = b"RTSP/1.0 %s\r\nCSeq: " + "".join(sequence).encode() + b"\r\nSession: 1\r\n"
        head = head if kind == "rtsp" else b"HTTP/1.0 %s\r\nConnection: close\r\n"
        if _LOGIN not in request:
            send(head % b"401 Unauthorized" + b'WWW-Authenticate: Basic realm="camera"\r\n\r\n')
            return kind != "rtsp"
        send(head % b"200 OK")
        if request.startswith(b"DESCRIBE"):
            send(b"Content-Length: %d\r\n\r\n%s" % (len(_SDP), _SDP))
        elif request.startswith(b"SETUP"):
            send(b"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n")
        elif request.startswith(b"OPTIONS"):
            send(b"\r\n")
        elif kind == "mjpeg":
            send(b"Content-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
            self._send_jpegs()
        else:
            send(b"\r\n")
            if kind == "rtsp":
                self._send_h264("rtp", self._send_interleaved)
            else:
                self._send_h264(kind, send)
        return request.startswith((b"GET", b"PLAY"))

    def _send_jpegs(self):
        for _, image in self.server.generate_images():
            Image.fromarray(image).save(jpeg := io.BytesIO(), "JPEG", quality=90)
            part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
            self.wfile.write(part % (jpeg.tell(), jpeg.getvalue()))

    def _send_interleaved(self, packet):
        is_control = 200 <= packet[1] <= 204
        self.wfile.write(b"$%c%s%s" % (is_control, len(packet).to_bytes(2), packet))

    def _send_h264(self, container_format, write):
        options = {"flush_packets": "1", "max_delay": "0"}
        sink = SimpleNamespace(write=write)
        with av.open(
            sink, "w", container_format, container_options=options, buffer_size=1400
        ) as out:
            settings = {
                "tune": "zerolatency",
                "preset": "ultrafast",
                "x264-params": "repeat-headers=1",
            }
            stream = out.add_stream("libx264", self.server.rate, settings)
            codec = stream.codec_context
            codec.height, codec.width = self.server.scene(0).shape[:2]
            for index, image in self.server.generate_images():
                frame = av.VideoFrame.from_ndarray(image, "rgb24")
                frame.pts = index
                out.mux(stream.encode(frame))


def render_frame_index(index, size=64):
    """Render the low eight bits of `index` as stripes."""
    bits = 255 * np.unpackbits(np.uint8(index % 256))
    return np.tile(bits.repeat(size // 8)[:, None], (size, 1, 3))


def read_frame_index(frame):
    return int(np.packbits(frame.rgb[32, 4::8, 0] > 128)[0])


def wait_until(condition, seconds=60):
    """Return the condition's first true value. Until then, files that it reads may be missing."""
    for _ in range(seconds * 50):
        with suppress(FileNotFoundError):
            if result := condition():
                return result
        time.sleep(0.02)
    raise TimeoutError
