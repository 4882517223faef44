"""What every suite is given, and the interleaving of its runs."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
BENCHES = Path(__file__).resolve().parent.parent

T = TypeVar("T")


class Failure(Exception):
    """A run that cannot be trusted, and so gives no figure."""


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise Failure(f"{what}: expected {wanted}, got {found}")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Bench:
    binary: Path
    directory: Path
    rounds: int
    seconds: int

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty directory on the fixtures' disk, since /tmp may be memory."""
        path = Path(tempfile.mkdtemp(prefix="scratch-", dir=self.directory))
        try:
            yield path
        finally:
            shutil.rmtree(path)

    def interleave(self, what: str, *runs: Callable[[], T]) -> list[list[T]]:
        """Each run's results. The order turns every round, so that none always goes first."""
        say(f"  {what}")
        results: list[list[T]] = [[] for _ in runs]
        for number in range(self.rounds):
            for turn in range(len(runs)):
                index = (number + turn) % len(runs)
                results[index].append(runs[index]())
        return results
