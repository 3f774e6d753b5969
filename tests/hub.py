"""A stand-in for huggingface.co on loopback, for the real client and the real Xet client with their defaults."""

import hashlib
import json
import os
import re
import struct
import threading
import time

import hf_xet

from tests.streams import Loopback

COMMIT = "c0ffee" + "0" * 34
XET_FROM = 100_000
"""Bytes. The hub keeps small files in Git."""
_CHUNK = 2**16


def client_environment(endpoint, home):
    """Changes to the environment that leave the client its defaults. None takes a variable away."""
    ours = {"HF_ENDPOINT": endpoint, "HF_HOME": str(home)}
    return {name: None for name in os.environ if name.startswith("HF_") or "proxy" in name.lower()} | ours


class Hub(Loopback):
    """Each repository whose name lacks "absent" holds the files of `folder`.

    `refusals` are the statuses and error codes of its next answers. `fault` is what happens to the large files:
    "garble", "stall", or a number for a Xet server that answers with that status. `xet_url` moves that server.
    """

    def __init__(self, folder, xet=True):
        super().__init__()
        self.url = self.xet_url = f"http://{self.host}"
        self.folder, self.xet = folder, xet
        self.refusals, self.fault, self.requests = [], None, []
        self.stalled = threading.Event()
        self._by_hash = {}

    def answer(self, request):
        route, _, name = request.path.partition("?")[0].rpartition("/")
        self.requests.append((request.command, route, name))
        if "/resolve/" in route:
            self._resolve(request, self.folder / name, "absent" in route)
        elif name == "token":
            access = {"casUrl": self.xet_url, "accessToken": "anonymous", "exp": int(time.time()) + 900}
            names = ("X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration")
            _send(request, 200, json.dumps(access).encode(), dict(zip(names, access.values(), strict=True)))
        elif name in self._by_hash and isinstance(self.fault, int):
            _send(request, self.fault)
        elif route.startswith("/v1/reconstruction"):
            self._reconstruct(request, name)
        elif route == "/xorbs":
            body = _xorb(self._large(self._by_hash[name]))
            self._send_large(request, 206, body, {"Content-Range": f"bytes 0-{len(body) - 1}/{len(body)}"})
        else:
            _send(request, 404)

    def _resolve(self, request, path, absent):
        headers = {"X-Repo-Commit": COMMIT}
        if self.refusals:
            status, code = self.refusals.pop(0)
            return _send(request, status, headers={"Retry-After": 0, "X-Error-Code": code})
        if absent or not path.exists():
            return _send(request, 404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        data = path.read_bytes()
        if len(data) < XET_FROM:
            git_hash = hashlib.sha1(f"blob {len(data)}\0".encode() + data).hexdigest()
            return _send(request, 200, data, headers | {"ETag": f'"{git_hash}"'})
        headers |= {"X-Linked-ETag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Linked-Size": len(data)}
        if self.xet:
            self._by_hash[xet_hash := hf_xet.hash_files([str(path)])[0].hash] = path
            headers |= {"X-Xet-Hash": xet_hash, "X-Xet-Refresh-Route": f"{self.url}/token"}
        return self._send_large(request, 200, self._large(path), headers)

    def _reconstruct(self, request, xet_hash):
        data = self._by_hash[xet_hash].read_bytes()
        start = int(re.search(r"\d+", request.headers.get("Range", "0"))[0])
        if start >= len(data):
            return _send(request, 416)
        chunks = {"start": 0, "end": -(-len(data) // _CHUNK)}
        source = {"url": f"{self.url}/xorbs/{xet_hash}", "url_range": {"start": 0, "end": len(_xorb(data)) - 1}}
        plan = {
            "offset_into_first_range": start,
            "terms": [{"hash": xet_hash, "range": chunks, "unpacked_length": len(data)}],
            "fetch_info": {xet_hash: [source | {"range": chunks}]},
        }
        return _send(request, 200, json.dumps(plan).encode(), {"Content-Type": "application/json"})

    def _large(self, path):
        data = path.read_bytes()
        return data[:-1] + bytes([data[-1] ^ 1]) if self.fault == "garble" else data

    def _send_large(self, request, status, body, headers):
        if self.fault != "stall" or request.command == "HEAD":
            return _send(request, status, body, headers)
        _send(request, status, body[: len(body) // 2], headers | {"Content-Length": len(body)})
        self.stalled.set()
        return self.ended.wait()


def _xorb(data):
    """Uncompressed chunks, each after a header with its stored and its plain length in 24 bits."""
    chunks = [data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK)]
    return b"".join(struct.pack("<2I", len(chunk) << 8, len(chunk) << 8) + chunk for chunk in chunks)


def _send(request, status, body=b"", headers=()):
    request.send_response(status)
    for name, value in ({"Content-Length": len(body), "Connection": "close"} | dict(headers)).items():
        request.send_header(name, str(value))
    request.end_headers()
    if request.command != "HEAD":
        request.wfile.write(body)
