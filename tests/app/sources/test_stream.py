"""Streams on loopback: how they are paced, and how often they are tried."""

import socket
import threading
import time
from itertools import pairwise

import numpy as np
import pytest

from app.sources import stream as streams
from app.sources.base import Pacer
from app.sources.stream import NetworkStream
from tests.app.colour_net import painted
from tests.app.sources.test_video import COUNT, H264, KINDS, number_of, numbered
from tests.app.sources.watching import watching
from tests.streams import FileServer, Loopback, MjpegServer, write_video


def test_a_stream_that_turns_portrait_keeps_its_shape():
    with MjpegServer([painted("red", size=(240, 180))]) as server, watching(NetworkStream(server.url)) as watcher:
        assert watcher.frame().size == (240, 180)
        server.show([painted("red", size=(180, 320))])
        watcher.wait(lambda: watcher.frame().size == (180, 320))


def test_h264_that_turns_portrait_keeps_its_shape(tmp_path):
    sizes = (96, 64), (64, 96)
    parts = [write_video(tmp_path / "a.ts", [painted("red", size=size)] * 9, **H264).read_bytes() for size in sizes]
    with (
        FileServer({"a.ts": b"".join(parts)}) as server,
        watching(NetworkStream(f"http://{server.host}/a.ts")) as watcher,
    ):
        assert [watcher.frame().size for _ in range(18)] == [sizes[0]] * 9 + [sizes[1]] * 9


@pytest.fixture
def dues(monkeypatch):
    """When each frame was due, and when it was due at the earliest: the pace, whatever the machine's load."""
    found, due = [], Pacer.due
    monkeypatch.setattr(Pacer, "due", lambda *given: found.append(due(*given)) or found[-1])
    return found


def test_live_hls_is_played_at_its_own_pace(tmp_path, dues):
    pictures = [np.full((48, 64, 3), 8 * (number % COUNT) + 8, np.uint8) for number in range(250)]
    muxer = {"hls_time": "2", "hls_list_size": "0"}
    write_video(tmp_path / "live.m3u8", pictures, 25, "libx264", muxer=muxer, gop_size=25)
    files, started = {path.name: path.read_bytes() for path in tmp_path.glob("*.ts")}, time.monotonic()

    def playlist():
        ready = min(2 + int((time.monotonic() - started) / 2), len(files))
        entries = "".join(f"#EXTINF:2.0,\nlive{number}.ts\n" for number in range(ready))
        return f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n{entries}".encode()

    with FileServer(files | {"live.m3u8": playlist}) as server:
        with watching(NetworkStream(f"http://{server.host}/live.m3u8")) as watcher:
            numbers = [number_of(watcher.frame().pixels) for _ in range(130)]
            assert not any(watcher.problems)
        server.files.clear()
    assert numbers == [number % COUNT for number in range(130)]
    assert np.diff(dues).min() >= 1 / 25 - 1e-6 and time.monotonic() - started > 5


@pytest.mark.parametrize("name", ["clip.mkv", "no-index.webm"])
def test_a_whole_file_at_an_address_is_paced_and_loops(tmp_path, name, dues):
    files = {name: numbered(tmp_path / name, **KINDS[name]).read_bytes()}
    with FileServer(files) as server, watching(NetworkStream(f"http://{server.host}/{name}")) as watcher:
        assert [number_of(watcher.frame().pixels) for _ in range(COUNT + 2)] == [*range(COUNT), 0, 1]
    assert len(dues) >= COUNT and np.diff(dues).min() >= 1 / 50 - 1e-6


def test_a_wrong_password_is_tried_once_until_the_user_asks_again():
    with MjpegServer([painted("red")], login=b"ann:right") as server:
        source = NetworkStream(server.url.replace("://", "://ann:s3cret@"))
        with watching(source) as watcher:
            assert "s3cret" not in watcher.is_told("refused the user or the password")
            time.sleep(3 * streams.FIRST_WAIT_S)
            assert source.gave_up and server.failed_logins == 1
            server.login = b"ann:s3cret"
            source.retry()
            assert watcher.frame() and not source.gave_up


def test_an_rtsp_camera_gets_a_wrong_password_once():
    logins = []

    def serve(listener):
        with listener.accept()[0] as connection, connection.makefile("rb") as lines:
            while request := b"".join(iter(lambda: lines.readline().strip(b"\r\n"), b"")):
                logins.append(b"Authorization" in request)
                challenge = b'WWW-Authenticate: Digest realm="camera", nonce="1"'
                connection.sendall(b"RTSP/1.0 401 Unauthorized\r\nCSeq: %d\r\n%b\r\n\r\n" % (len(logins), challenge))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve, args=(listener,))).start()
        with watching(NetworkStream(f"rtsp://ann:wrong@127.0.0.1:{listener.getsockname()[1]}/live")) as watcher:
            watcher.is_told("refused the user or the password")
        thread.join()
    assert sum(logins) == 1 and watcher.source.gave_up


def test_a_stream_that_never_opened_is_tried_twice():
    class Missing(Loopback):
        requests = 0

        def answer(self, request):
            self.requests += 1
            request.send_error(404)

    with Missing() as server, watching(NetworkStream(f"http://{server.host}/live")) as watcher:
        watcher.is_told("no stream at that path")
        time.sleep(3 * streams.FIRST_WAIT_S)
        assert server.requests == 2 and watcher.source.gave_up


def test_a_lost_stream_backs_off_and_stops_when_its_password_is_refused(monkeypatch):
    monkeypatch.setattr(streams, "FIRST_WAIT_S", 0.05)
    with (
        MjpegServer([painted("red")]) as server,
        watching(NetworkStream(server.url.replace("://", "://a:b@"))) as watcher,
    ):
        watcher.frame()
        server.mode = "down"
        watcher.wait(lambda: len(server.connections) >= 6)
        waits = [later - earlier for earlier, later in pairwise(server.connections[1:6])]
        assert all(wait >= 0.1 * 2**number for number, wait in enumerate(waits)) and not watcher.source.gave_up
        server.login = b"a:changed"
        watcher.is_told("refused")
        assert server.failed_logins == 1
