"""A stand-in factory.

It serves files and, like the real one, ignores Range. The only schematic that it takes is the empty one.
"""

import argparse
import base64
import hashlib
import itertools
import json
import ssl
import time
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

EMPTY_SCHEMATIC = "customization: {}\n"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory")
parser.add_argument("url", type=urlsplit, help="where to listen")
parser.add_argument("--registry", help="the URL that /v2/ redirects to")
parser.add_argument("--login", type=Path, help="a file with the user:password to demand, read at every request")
parser.add_argument("--tls", help="serve HTTPS with the files TLS.crt and TLS.key")
parser.add_argument("--rebuild", action="store_true", help="take a second over each ISO, and never give the same one twice")
options = parser.parse_args()
builds = itertools.count()


class Factory(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.diverted():
            return
        file = Path(self.translate_path(self.path))
        if options.rebuild and file.suffix == ".iso" and file.is_file():
            self.send_new_build(file)
        else:
            super().do_GET()

    def do_HEAD(self) -> None:
        if not self.diverted():
            super().do_HEAD()

    def send_new_build(self, file: Path) -> None:
        """Both ends carry the build's number, so a file that is joined from two builds equals neither."""
        stamp = next(builds).to_bytes(8, "big")
        body = stamp + file.read_bytes()[len(stamp) :] + stamp
        time.sleep(1)
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def diverted(self) -> bool:
        """Answers a request that gets no file."""
        if not self.logged_in():
            self.send_response(HTTPStatus.UNAUTHORIZED)
            self.send_header("WWW-Authenticate", 'Basic realm="factory"')
        elif options.registry and self.path.startswith("/v2/"):
            self.send_response(HTTPStatus.TEMPORARY_REDIRECT)
            self.send_header("Location", options.registry + self.path)
        else:
            return False
        self.send_header("Content-Length", "0")
        self.end_headers()
        return True

    def logged_in(self) -> bool:
        if options.login is None:
            return True
        expected = base64.b64encode(options.login.read_bytes().strip()).decode()
        return self.headers.get("Authorization") == f"Basic {expected}"

    def do_POST(self) -> None:
        posted = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/schematics" or posted.decode() != EMPTY_SCHEMATIC:
            self.send_error(400)
            return
        body = json.dumps({"id": hashlib.sha256(posted).hexdigest(), "schematic": EMPTY_SCHEMATIC}).encode()
        self.send_response(201)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    address = (options.url.hostname, options.url.port)
    server = ThreadingHTTPServer(address, lambda *request: Factory(*request, directory=options.directory))
    if options.tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(f"{options.tls}.crt", f"{options.tls}.key")
        server.socket = context.wrap_socket(server.socket, server_side=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
