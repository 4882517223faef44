"""nodes.py CACHE NAME REGISTRY: 50 nodes pull the same 30 images, none of which is stored, and none may be refused.

CACHE and REGISTRY are HOST:PORT. This script is also the registry, which the cache knows as NAME. Its large layers are
slow on each connection, so the cache fetches them in parallel ranges.
"""

import asyncio
import random
import re
import resource
import sys
import zlib
from collections import Counter
from contextlib import closing, suppress

from load import MANIFEST_TYPE, MIB, digest, manifest

CACHE, NAME, REGISTRY = sys.argv[1:]
NODES, IMAGES, IMAGES_AT_ONCE = 50, 30, 20
# Most nodes then arrive while ranges hold whatever memory they could get.
SECONDS_BETWEEN_NODES = 0.1
# A configuration and three layers. With the manifest, that makes 7,500 pulls.
PART_SIZES = (500, 20_000, 200_000, 6 * MIB)
# 320 KiB a second.
STEP, PAUSE = 64 << 10, 0.2
PATIENCE = 300

objects: dict[str, bytes] = {}
outcomes: Counter[str] = Counter()
ranges: list[str] = []


def publish(image: int) -> list[str]:
    """Returns the image's paths, in the order in which a node asks for them."""
    noise = random.Random(image)
    parts = [noise.randbytes(size) for size in PART_SIZES]
    own = {f"image{image}/manifests/v1": manifest(parts)}
    own |= {f"image{image}/blobs/{digest(part)}": part for part in parts}
    objects.update(own)
    return list(own)


async def answer(head: str, writer: asyncio.StreamWriter) -> None:
    method, target, _ = head.split(maxsplit=2)
    path = target.removeprefix("/v2/")
    body = memoryview(objects.get(path, b""))
    lines = ["HTTP/1.1 200 OK" if body else "HTTP/1.1 404 Not Found"]
    if asked := re.search(r"(?i)\nrange: bytes=(\d+)-(\d*)", head):
        first, last = int(asked[1]), int(asked[2] or len(body) - 1)
        lines = ["HTTP/1.1 206 Partial Content", f"Content-Range: bytes {first}-{last}/{len(body)}"]
        body = body[first : last + 1]
        ranges.append(path)
    media_type = MANIFEST_TYPE if "/manifests/" in path else "application/octet-stream"
    writer.write("\r\n".join([*lines, f"Content-Type: {media_type}", f"Content-Length: {len(body)}", "", ""]).encode())
    if method == "HEAD":
        return
    for offset in range(0, len(body), STEP):
        await asyncio.sleep(PAUSE if offset else 0)
        writer.write(body[offset : offset + STEP])
        await writer.drain()


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
        while True:
            await answer((await reader.readuntil(b"\r\n\r\n")).decode(), writer)


async def pull(path: str, checksum: int) -> str:
    host, port = CACHE.split(":")
    reader, writer = await asyncio.open_connection(host, int(port), limit=MIB)
    with closing(writer):
        writer.write(f"GET /v2/{NAME}/{path} HTTP/1.1\r\nHost: cache\r\nConnection: close\r\n\r\n".encode())
        status = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        if status != "200":
            return f"{status} {(await reader.read(300)).decode(errors='replace')}"
        found = 0
        while chunk := await reader.read(MIB):
            found = zlib.crc32(chunk, found)
        return "whole" if found == checksum else "cut or wrong"


async def node(number: int, images: list[list[str]], checksums: dict[str, int]) -> None:
    wanted = random.Random(number).sample(images, len(images))

    async def pull_images() -> None:
        while wanted:
            for path in wanted.pop():
                try:
                    outcome = await pull(path, checksums[path])
                except (OSError, asyncio.IncompleteReadError) as error:
                    outcome = type(error).__name__
                outcomes[outcome] += 1

    await asyncio.sleep(number * SECONDS_BETWEEN_NODES)
    await asyncio.gather(*(pull_images() for _ in range(IMAGES_AT_ONCE)))


async def main() -> None:
    images = [publish(image) for image in range(IMAGES)]
    checksums = {path: zlib.crc32(content) for path, content in objects.items()}
    host, port = REGISTRY.split(":")
    with closing(await asyncio.start_server(serve, host, int(port), backlog=1024)):
        await asyncio.wait_for(asyncio.gather(*(node(number, images, checksums) for number in range(NODES))), PATIENCE)
    print(f"pulls: {dict(outcomes)}, with {len(ranges)} ranges from the registry")
    if outcomes != {"whole": NODES * len(objects)}:
        sys.exit("some pulls failed")
    if not ranges:
        sys.exit("the cache asked for no range, so this proves nothing")


resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
asyncio.run(main())
