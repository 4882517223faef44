"""A registry in which every repository has one tiny image. They share a configuration, and each has its own layer."""

import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import server
from .bench import BENCHES, Bench
from .registry import MANIFEST_TYPE
from .server import Server

# A tag, a manifest, a configuration and a layer.
NAMES_IN_IMAGE = 4
CONFIG = b'{"architecture":"amd64","os":"linux"}'
BLOB_TYPE = "application/octet-stream"


@contextmanager
def serve(bench: Bench) -> Iterator[Server]:
    with bench.scratch() as directory:
        port = server.free_port()
        command = ["env", f"PYTHONPATH={BENCHES}", sys.executable, "-m", __name__, str(port)]
        with server.start(command, port, "/v2/ready/manifests/v1", directory) as running:
            yield running


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _files(repository: str) -> dict[str, bytes]:
    layer = f"the layer of {repository}".encode()
    config, *layers = ({"mediaType": BLOB_TYPE, "digest": _digest(blob), "size": len(blob)} for blob in (CONFIG, layer))
    manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers}).encode()
    return {
        "manifests/v1": manifest,
        f"manifests/{_digest(manifest)}": manifest,
        f"blobs/{_digest(CONFIG)}": CONFIG,
        f"blobs/{_digest(layer)}": layer,
    }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        repository, _, name = self.path.removeprefix("/v2/").partition("/")
        body = _files(repository).get(name, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", MANIFEST_TYPE if name.startswith("manifests/") else BLOB_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class _Registry(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    _Registry((server.HOST, int(sys.argv[1])), _Handler).serve_forever()
