"""`report` on a long log."""

import hashlib
import json
import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import fixtures, programs
from ..bench import MIB, Bench, expect
from ..programs import Cost
from ..table import Row

PROGRAMS = ("time",)
SHORT, LONG = 100_000, 1_000_000
NODES, LAYERS_A_BOOT = 1000, 9


def run(bench: Bench) -> Iterator[Row]:
    logs = fixtures.kept(bench, "logs", _make_logs)
    short, long, as_json = bench.interleave(
        "report", partial(_drawn, bench, logs, SHORT), partial(_drawn, bench, logs, LONG), partial(_json, bench, logs)
    )
    peer = f"{SHORT:,} lines"
    yield Row("`report` on a million lines", "s", _seconds(long), peer, _seconds(short))
    yield Row("Peak memory, `report` on a million lines", "MiB", _peaks(long), peer, _peaks(short))
    yield Row("`report --json` on a million lines", "s", _seconds(as_json))
    yield Row("Peak memory, `report --json` on a million lines", "MiB", _peaks(as_json))


def _seconds(costs: list[Cost]) -> list[float]:
    return [cost.seconds for cost in costs]


def _peaks(costs: list[Cost]) -> list[int]:
    return [cost.peak_memory for cost in costs]


def _drawn(bench: Bench, logs: Path, lines: int) -> Cost:
    cost = programs.cost([bench.binary, "report", logs / f"{lines}.log"])
    counted = re.findall(r"^Transfers: +([\d,]+)", cost.output, re.MULTILINE)
    expect([int(count.replace(",", "")) for count in counted], [lines // 2], "the report's count of transfers")
    return cost


def _json(bench: Bench, logs: Path) -> Cost:
    cost = programs.cost([bench.binary, "report", "--json", logs / f"{LONG}.log"])
    # The hook keeps one key of each object, and so little memory.
    transfers = json.loads(cost.output, object_hook=lambda fields: fields.get("transfers"))
    expect(len(transfers), LONG // 2, "transfers in the JSON")
    return cost


def _make_logs(directory: Path) -> None:
    for lines in (SHORT, LONG):
        with (directory / f"{lines}.log").open("w") as log:
            log.writelines(map(_transfer, range(lines // 2)))


def _transfer(number: int) -> str:
    """Two lines. Nodes boot in turn, each taking a disk and then layers, and the clock passes midnight."""
    boot, step = divmod(number, 1 + LAYERS_A_BOOT)
    node = boot % NODES
    layer = f"/v2/installer/{fixtures.SCHEMATIC}/blobs/sha256:{hashlib.sha256(bytes([step])).hexdigest()}"
    path, size = (layer, 8 * MIB) if step else (fixtures.DISK_PATH, 201 * MIB)
    lead = f"{time.strftime('%H:%M:%S', time.gmtime(number // 5))} 10.244.{node // 250}.{node % 250 + 1}"
    return (
        f'{lead} "GET {path} HTTP/1.1" 200 cache=HIT ttfb=0.001s id={number:08x}\n'
        f"{lead} transfer-finished status=complete path={path} range=full requested={size} sent={size} "
        f"duration=0.180s cache=HIT upstream_wait=0.000s client_wait=0.170s id={number:08x}\n"
    )
