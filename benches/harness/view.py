"""The zstd view of a disk, checked against that disk."""

import hashlib
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from . import answers, cache, programs
from .bench import KIB, Bench, expect
from .fixtures import DISK_PATH, Disk
from .server import Server

PATH = f"/zstd{DISK_PATH}"

# Decoding and hashing 4 GiB takes seconds, so it is done once for each distinct view.
_decoded_digests: dict[str, str] = {}


def check(server: Server, disk: Disk) -> int:
    """Returns the view's size."""
    view = answers.body(server, PATH)
    # The zstd program would also decode xz.
    expect(view[:4], b"\x28\xb5\x2f\xfd", "the view's first bytes")
    digest = hashlib.sha256(view).hexdigest()
    if digest not in _decoded_digests:
        _decoded_digests[digest] = _decoded_sha256(view)
    expect(_decoded_digests[digest], disk.raw_sha256, "the decoded view's SHA-256")
    return len(view)


def _decoded_sha256(view: bytes) -> str:
    hasher = hashlib.sha256()
    with tempfile.TemporaryFile() as file:
        file.write(view)
        file.seek(0)
        with subprocess.Popen(["zstd", "-dc"], stdin=file, stdout=subprocess.PIPE) as zstd:
            assert zstd.stdout
            while piece := zstd.stdout.read(64 * KIB):
                hasher.update(piece)
    expect(zstd.returncode, 0, "zstd's exit status")
    return hasher.hexdigest()


@contextmanager
def serve(bench: Bench, disk: Disk) -> Iterator[Server]:
    """A cache that holds the disk and its checked view."""
    with bench.scratch() as store:
        programs.output(cache.command(bench, store, "add", disk.xz, "--as", DISK_PATH))
        with cache.serve(bench, store=store) as server:
            answers.check_digest(server, DISK_PATH, disk.xz_sha256)
            check(server, disk)
            yield server
