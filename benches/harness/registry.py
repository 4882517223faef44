"""docker-registry, as an upstream that holds one image and as a pull-through cache."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from . import answers, server
from .bench import Bench
from .fixtures import SCHEMATIC
from .server import Server

REPOSITORY = f"/v2/installer/{SCHEMATIC}"
TAG_PATH = f"{REPOSITORY}/manifests/v1.13.6"
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"


@dataclass(frozen=True)
class Image:
    manifest: bytes
    layer_size: int
    layer_sha256: str

    @property
    def manifest_path(self) -> str:
        return f"{REPOSITORY}/manifests/sha256:{hashlib.sha256(self.manifest).hexdigest()}"

    @property
    def layer_path(self) -> str:
        return f"{REPOSITORY}/blobs/sha256:{self.layer_sha256}"


@contextmanager
def serve(bench: Bench, upstream: Server | None = None) -> Iterator[Server]:
    with bench.scratch() as directory:
        port = server.free_port()
        settings = {
            "version": "0.1",
            # The access log stays on. `info` would write a second line for each request.
            "log": {"level": "warn"},
            "storage": {"filesystem": {"rootdirectory": str(directory)}, "cache": {"blobdescriptor": "inmemory"}},
            "http": {"addr": f"{server.HOST}:{port}", "relativeurls": True},
            "proxy": {"remoteurl": upstream.url()} if upstream else {},
        }
        file = directory / "config.yml"
        file.write_text(json.dumps(settings))
        with server.start(["docker-registry", "serve", file], port, "/v2/", directory) as running:
            yield running


def push(registry: Server, layer: bytes) -> Image:
    layer_sha256 = hashlib.sha256(layer).hexdigest()
    config = {
        "architecture": "amd64",
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer_sha256}"]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": _push_blob(registry, "application/vnd.oci.image.config.v1+json", json.dumps(config).encode()),
        "layers": [_push_blob(registry, "application/vnd.oci.image.layer.v1.tar", layer)],
    }
    image = Image(json.dumps(manifest).encode(), len(layer), layer_sha256)
    with answers.ask(registry, "PUT", TAG_PATH, 201, {"Content-Type": MANIFEST_TYPE}, image.manifest):
        return image


def _push_blob(registry: Server, media_type: str, content: bytes) -> dict[str, str | int]:
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    with answers.ask(registry, "POST", f"{REPOSITORY}/blobs/uploads/", 202) as response:
        upload = response.getheader("Location")
    with answers.ask(registry, "PUT", f"{upload}&digest={digest}", 201, content=content):
        return {"mediaType": media_type, "digest": digest, "size": len(content)}


def downloads_of(registry: Server, path: str) -> int:
    return registry.stdout.read_text().count(f'"GET {path} ')
