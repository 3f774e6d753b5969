"""Downloads, against a stand-in for the hub on this computer."""

import hashlib
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

NAME = "timm/mobilenetv3_small_050.pets"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, name := self.path.rpartition("/")[2]))
        if not self.path.startswith(f"/{NAME}/resolve/"):
            return self.send_error(404)
        data = (self.server.folder / name).read_bytes()
        self.send_response(200)
        self.send_header("X-Repo-Commit", "1" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return data

    def do_GET(self):
        data = self.do_HEAD() or b""
        fault = self.server.fault if self.path.endswith("safetensors") else None
        if fault == "stall":
            self.wfile.write(data[: len(data) // 2])
            self.server.stalled.set()
            self.server.released.wait()
        else:
            self.wfile.write(data[:-1] + bytes([data[-1] ^ 1]) if fault == "garble" else data)

    def log_message(self, *arguments):
        pass


def point_at(port, folder, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("HF_HOME", str(folder / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def hub(pets, folder, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.fault, server.requests = pets, None, []
        server.stalled, server.released = threading.Event(), threading.Event()
        point_at(server.server_port, folder, monkeypatch)
        (thread := threading.Thread(target=server.serve_forever, args=(0.01,))).start()
        yield server
        server.released.set()
        server.shutdown()
        thread.join()


CLASSIFY = ("classify", "a.png", "--json", "--network", NAME, "--target", "reference")


def test_first_use_downloads_and_later_ones_make_no_request(hub, spawn, quick, nodelens):
    first = spawn(*CLASSIFY)
    assert "Downloading mobilenetv3_small_050.pets" in first.err
    assert first.records[0]["top"] == quick("classify", "a.png", "--json").records[0]["top"]
    assert {name for _, name in hub.requests} == {"config.json", "model.safetensors"}
    hub.requests.clear()
    assert nodelens(*CLASSIFY).out == first.out
    assert nodelens("download", NAME).status == 0
    assert hub.requests == []


def test_a_killed_download_leaves_nothing_that_passes_for_weights(hub, start, spawn, folder):
    hub.fault = "stall"
    process = start("download", NAME)
    assert hub.stalled.wait(120)
    process.kill()
    process.wait()
    assert not list(folder.rglob("*.safetensors"))
    for part in folder.rglob("*.incomplete"):
        os.utime(part, (0, 0))
    hub.fault = None
    assert spawn(*CLASSIFY).status == 0
    assert not list(folder.rglob("*.incomplete"))


def test_damage_on_the_way_is_refused_and_damage_on_disk_is_mended(hub, spawn, folder, pets):
    hub.fault = "garble"
    outcome = spawn("download", NAME, "timm/resnet18.absent", "--json")
    assert outcome.status == 1
    assert "damaged on the way" in outcome.records[0]["error"] and "HTTP 404" in outcome.records[1]["error"]
    hub.fault = None
    assert spawn("download", NAME).status == 0
    (weights,) = folder.rglob("*.safetensors")
    weights.chmod(0o600)
    weights.write_bytes(weights.read_bytes()[:9999])
    assert spawn(*CLASSIFY).status == 0
    assert weights.read_bytes() == (pets / "model.safetensors").read_bytes()


def test_a_cache_that_cannot_be_written_is_named(hub, spawn, folder):
    outcome = spawn("download", NAME, env={"HF_HOME": str(folder / "a.png")})
    assert outcome.status == 1 and "cannot store" in outcome.err and "Traceback" not in outcome.err


@pytest.mark.parametrize("listens", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["refused", "silent"])
def test_with_no_network_the_message_names_both_remedies(spawn, folder, monkeypatch, listens):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        if listens:
            nobody.listen()
        point_at(nobody.getsockname()[1], folder, monkeypatch)
        outcome = spawn("classify", "a.png")
    assert (outcome.status, outcome.out) == (1, "")
    assert "nodelens download" in outcome.err and "--data" in outcome.err and "Retrying" not in outcome.err
