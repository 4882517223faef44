"""Stands in for CoreDNS: keeps a hosts file of dnsmasq's in step with the Services, headless ones too.

Usage: names.py API_URL CA_FILE TOKEN HOSTS_FILE DNSMASQ_PID
"""

import json
import os
import signal
import ssl
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

API, CA_FILE, TOKEN, HOSTS_FILE, DNSMASQ_PID = sys.argv[1:]
TRUST = ssl.create_default_context(cafile=CA_FILE)


def listing(path: str) -> Any:
    request = Request(API + path, headers={"Authorization": f"Bearer {TOKEN}"})
    with urlopen(request, context=TRUST, timeout=30) as response:
        return json.load(response)["items"]


def record(address: str, service: str, namespace: str) -> str:
    name = f"{service}.{namespace}.svc"
    return f"{address} {name}.cluster.local {name}\n"


def records() -> Iterator[str]:
    for service in listing("/api/v1/services"):
        address = service["spec"].get("clusterIP", "None")
        if address != "None":
            yield record(address, service["metadata"]["name"], service["metadata"]["namespace"])
    for group in listing("/apis/discovery.k8s.io/v1/endpointslices?labelSelector=service.kubernetes.io/headless"):
        name = group["metadata"]["labels"]["kubernetes.io/service-name"]
        for endpoint in group["endpoints"] or []:
            if endpoint["conditions"].get("ready"):
                yield record(endpoint["addresses"][0], name, group["metadata"]["namespace"])


def main() -> None:
    written = ""
    while True:
        time.sleep(0.5)
        try:
            hosts = "".join(records())
        except OSError as error:
            print(f"keeping the last names: {error}", flush=True)
            continue
        if hosts != written:
            # dnsmasq must never read half a file, and skips one whose name ends in a tilde.
            draft = Path(f"{HOSTS_FILE}~")
            draft.write_text(hosts)
            draft.rename(HOSTS_FILE)
            os.kill(int(DNSMASQ_PID), signal.SIGHUP)
            written = hosts


if __name__ == "__main__":
    main()
