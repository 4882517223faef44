"""A stand-in factory on loopback: factory.py DIRECTORY PORT

It serves files and, like the real one, ignores Range. The only schematic that it takes is the empty one.
"""

import functools
import hashlib
import json
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

EMPTY_SCHEMATIC = "customization: {}\n"


class Factory(SimpleHTTPRequestHandler):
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


if __name__ == "__main__":
    handler = functools.partial(Factory, directory=sys.argv[1])
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), handler).serve_forever()
