"""factory.py ROOT PORT REGISTRY: a stand-in Image Factory on loopback that serves the files under ROOT.

Like the real one, it ignores Range, sends no validator, and redirects /v2/ to a registry.
A posted schematic is taken as canonical. While ROOT/hold exists, every body stops halfway. Each request is printed as it arrives.
"""

import hashlib
import json
import sys
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT, PORT, REGISTRY = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]


class Factory(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        file = ROOT / self.path.lstrip("/")
        if self.path.startswith("/v2/"):
            self.send_response(HTTPStatus.TEMPORARY_REDIRECT)
            self.send_header("Location", REGISTRY + self.path)
            self.send_header("Content-Length", "0")
            self.end_headers()
        elif file.is_file():
            self.send_file(file)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_POST(self) -> None:
        schematic = self.rfile.read(int(self.headers["Content-Length"]))
        file = ROOT / "schematics" / hashlib.sha256(schematic).hexdigest()
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(schematic)
        answer = json.dumps({"id": file.name, "schematic": schematic.decode()}).encode()
        self.send_response(HTTPStatus.CREATED)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def send_file(self, file: Path) -> None:
        size = file.stat().st_size
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Length", str(size))
        self.end_headers()
        if self.command == "HEAD":
            return
        with file.open("rb") as body:
            half = self.connection.sendfile(body, 0, size // 2 + 1)
            while (ROOT / "hold").exists():
                time.sleep(0.02)
            self.connection.sendfile(body, half)


ThreadingHTTPServer(("127.0.0.1", PORT), Factory).serve_forever()
