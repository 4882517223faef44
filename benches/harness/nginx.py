"""nginx as a file server and as a caching proxy."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from . import server
from .bench import Bench
from .server import Server, Tls

# As many as the cache starts: see `cores` in src/app/mod.rs.
WORKERS = min(len(os.sched_getaffinity(0)), 8)

# Without `reuseport` one worker takes most connections. Paths are relative to the prefix.
CONFIGURATION = """
daemon off;
{user}
pid nginx.pid;
worker_processes {workers};
events {{ worker_connections 4096; }}
http {{
    sendfile on;
    tcp_nopush on;
    open_file_cache max=1000;
    keepalive_requests 1000000000;
    access_log access.log combined buffer=64k flush=1s;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    proxy_cache_path cache keys_zone=images:1m use_temp_path=off;
    server {{
        listen {host}:{port} reuseport backlog=4096;
        {tls}
        location = /readyz {{ return 200; }}
        location / {{ {location} }}
    }}
}}
"""

# The cache and wrk agree on TLS 1.3, which nginx before 1.23.4 offers only when told to.
TLS = """
        listen {host}:{tls.port} ssl reuseport backlog=4096;
        ssl_protocols TLSv1.3;
        ssl_certificate "{tls.certificate}";
        ssl_certificate_key "{tls.key}";
"""


@contextmanager
def _serve(bench: Bench, location: str, tls: Tls | None = None) -> Iterator[Server]:
    with bench.scratch() as directory:
        port = server.free_port()
        # Workers started by root would otherwise be unable to read the fixtures.
        user = "user root;" if os.geteuid() == 0 else ""
        file = directory / "nginx.conf"
        secure = TLS.format(host=server.HOST, tls=tls) if tls else ""
        file.write_text(
            CONFIGURATION.format(user=user, workers=WORKERS, host=server.HOST, port=port, location=location, tls=secure)
        )
        with server.start(["nginx", "-p", directory, "-c", file], port, "/readyz", directory) as running:
            yield running


def files(bench: Bench, root: Path, tls: Tls | None = None) -> AbstractContextManager[Server]:
    return _serve(bench, f'root "{root}";', tls)


def proxy(bench: Bench, upstream: Server) -> AbstractContextManager[Server]:
    # The lock's default 5 s would send waiting clients upstream.
    lock = "proxy_cache_lock on; proxy_cache_lock_timeout 2m; proxy_cache_lock_age 2m;"
    return _serve(bench, f"proxy_pass {upstream.url()}; proxy_cache images; proxy_cache_valid 200 1d; {lock}")
