"""Rows of samples, their targets, and the Markdown that shows them."""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .bench import GIB, MIB

# Samples are in bytes and seconds, and are divided by these to be shown.
SCALES = {"MiB": MIB, "MiB/s": MIB, "GiB/s": GIB, "s/GiB": 1 / GIB, "ms": 1e-3}


@dataclass(frozen=True)
class AtMost:
    """A bound on the ratio to the peer, or else on our own figure in the row's unit."""

    bound: float
    of_peer: bool = True


@dataclass(frozen=True)
class AtLeast:
    bound: float
    of_peer: bool = True


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    ours: Sequence[float]
    peer: str = ""
    theirs: Sequence[float] = ()
    target: AtMost | AtLeast | None = None

    def cells(self) -> list[str]:
        ours = median(self.ours)
        ratio = ours / median(self.theirs) if self.theirs and median(self.theirs) else None
        theirs = f"{self._shown(median(self.theirs))} ({self.peer})" if self.theirs else ""
        target = verdict = ""
        if self.target:
            figure = ratio if self.target.of_peer else ours / SCALES.get(self.unit, 1)
            sign, direction = ("≤", 1) if isinstance(self.target, AtMost) else ("≥", -1)
            target = f"{sign} {self.target.bound:g}{'x' if self.target.of_peer else ' ' + self.unit}".rstrip()
            met = figure is not None and direction * figure <= direction * self.target.bound
            verdict = "met" if met else "**missed**"
        return [self.work, self._shown(ours), theirs, "" if ratio is None else f"{_number(ratio)}x", target, verdict]

    def samples(self) -> str:
        ours, theirs = (", ".join(map(self._shown, side)) for side in (self.ours, self.theirs))
        return f"{self.work}: {ours}" + (f"; {self.peer}: {theirs}" if theirs else "")

    def _shown(self, sample: float) -> str:
        return f"{_number(sample / SCALES.get(self.unit, 1))} {self.unit}".rstrip()


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:#.3g}"


def markdown(rows: Sequence[Row]) -> str:
    lines = [["Work", "Ours", "Peer", "Ratio", "Target", "Result"], ["---"] * 6, *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def hardware() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    processor = model[1] if model else platform.machine()
    # BBR paces packets even on loopback.
    tcp = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return f"{processor}, {len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB, Linux {platform.release()}, TCP {tcp}"
