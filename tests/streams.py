"""Stand-ins for a camera and for the model hub, on loopback, and small videos."""

import base64
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from app.sources.frames import cv2


class Loopback:
    """An HTTP server whose subclass gives `answer(request)`. Leaving the block ends all its threads."""

    def __init__(self):
        self.ended = threading.Event()
        owner = self

        class Handler(BaseHTTPRequestHandler):
            timeout = 5

            def do_GET(self):
                with suppress(OSError):
                    owner.answer(self)

            do_HEAD = do_GET

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = False
        self.host = f"127.0.0.1:{self._server.server_port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.02,))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self.ended.set()
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()


class MjpegServer(Loopback):
    """Sends its pictures in turn. `mode` is "up", "stalled" (connected but silent) or "down"."""

    def __init__(self, pictures, rate=30, login=None):
        super().__init__()
        self.url, self.mode = f"http://{self.host}/live.mjpg", "up"
        self._rate, self._login = rate, login
        self.show(pictures)

    def show(self, pictures):
        self._jpegs = [cv2.imencode(".jpg", picture[..., ::-1])[1].tobytes() for picture in pictures]

    def answer(self, request):
        if self._login and request.headers["Authorization"] != "Basic " + base64.b64encode(self._login).decode():
            request.send_response(401)
            request.send_header("WWW-Authenticate", 'Basic realm="camera"')
            request.end_headers()
            return
        if self.mode == "down":
            return
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        sent, due = 0, time.perf_counter()
        while self.mode != "down" and not self.ended.wait((due := due + 1 / self._rate) - time.perf_counter()):
            if self.mode == "up":
                jpegs, sent = self._jpegs, sent + 1
                jpeg = jpegs[sent % len(jpegs)]
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                request.wfile.write(head + jpeg + b"\r\n")


class SlowHub(Loopback):
    """Offers any network, and never finishes sending its weights. With `status`, it refuses instead."""

    def __init__(self, status=200):
        super().__init__()
        self.status, self.sending = status, threading.Event()

    def environment(self, folder):
        return {"HF_ENDPOINT": f"http://{self.host}", "HF_HUB_CACHE": str(folder), "HF_HUB_OFFLINE": "0"}

    def answer(self, request):
        config, weights = b'{"architecture": "resnet18"}', request.path.endswith(".safetensors")
        request.send_response(self.status)
        request.send_header("X-Repo-Commit", "a" * 40)
        request.send_header("ETag", '"weights"' if weights else '"config"')
        request.send_header("Content-Length", str(47 * 10**6 if weights else len(config)))
        request.end_headers()
        if request.command == "GET":
            request.wfile.write(bytes(11 * 2**20) if weights else config)
            if weights:
                self.sending.set()
                self.ended.wait()


def write_video(path, pictures, rate=30, codec="MJPG"):
    writer = None
    for picture in pictures:
        writer = writer or cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), rate, picture.shape[1::-1])
        writer.write(np.ascontiguousarray(picture[..., ::-1]))
    writer.release()
    return path


def panning(picture, count, size=(1280, 720)):
    """Frames of a camera that sways over the picture and comes back to where it began."""
    width, height = size
    large = cv2.resize(picture, (width * 5 // 4, height * 5 // 4), interpolation=cv2.INTER_CUBIC)
    for turn in np.linspace(0, 2 * np.pi, count, endpoint=False):
        left, top = int(width / 8 * (1 + np.sin(turn))), int(height / 8 * (1 + np.cos(turn)))
        yield large[top : top + height, left : left + width]
