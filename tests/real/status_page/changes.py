"""The page after a restart, beside other caches, and while the cache stops."""

import base64
import os
import shlex
import subprocess
from pathlib import Path
from unittest.mock import patch

from browser import Tab
from site_under_test import (
    BASE,
    FACTORY_PORT,
    MIB,
    OPS_PORT,
    PORT,
    Answer,
    answers,
    ask_and_never_read,
    cache,
    eventually,
    get,
)
from states import FLAKY, HASH, NEW, OLD, SCHEMATIC, check_found, noise, row

SILENT_PEER = "127.0.0.2:8080"


def retired(tab: Tab, data: Path, screenshots: Path) -> None:
    answers.update({OLD: Answer(noise(MIB)), NEW: Answer(noise(MIB))})
    with cache(data, "--seed", OLD, "--seed", NEW):
        eventually("the seeds", lambda: get("/readyz")[0] == 200)
    with cache(data, "--seed", NEW):
        tab.open(BASE)
        tab.until_text(row("objects", OLD), "retired")
        assert "pinned" not in tab.text(row("objects", OLD)) and "until a seed needs its room" in tab.text("#objects")
        tab.check_looks(screenshots, "retired")
        check_found(tab, "retired", OLD)
    print("ok: a retired pin is shown as such, explained and found")


def damaged(tab: Tab, data: Path, screenshots: Path) -> None:
    with cache(data):
        assert get(OLD)[0] == 200
        eventually("the stored file", (data / OLD.removeprefix("/")).exists)
        stored = data / OLD.removeprefix("/")
        stored.chmod(0o644)
        with stored.open("r+b") as file:
            file.write(b"rot")
        verify = subprocess.run([os.environ["CACHE_BIN"], "verify", "--data-dir", data], capture_output=True, check=False)
        assert verify.returncode == 1, verify
        tab.open(BASE)
        tab.until_text("#damaged", "no longer matched their checksums")
        tab.check_looks(screenshots, "damaged")
    print("ok: damage is explained")


def resumed(tab: Tab, data: Path, screenshots: Path) -> None:
    body = noise(64 * MIB)
    answers[FLAKY] = Answer(body, stops=[48 * MIB], etag='"one"')
    flags = ("--fill-connections", "1", "--drain-timeout", "1ms")
    with cache(data, *flags) as process, ask_and_never_read(FLAKY):
        tab.open(BASE)
        tab.until_text("#fills", "48.0 MiB of 64.0 MiB")
        process.terminate()
        process.wait()
    answers[FLAKY] = Answer(body, is_building=True, etag='"one"')
    with cache(data, *flags):
        tab.open(BASE)
        assert "kept of unfinished downloads" in tab.text("#disk") and "stored whole yet" in tab.text("#objects")
        tab.check_looks(screenshots, "kept")
        with ask_and_never_read(FLAKY):
            tab.until_text("#fills", "resuming")
            assert "B/s" not in tab.text("#fills"), tab.text("#fills")
            tab.check_looks(screenshots, "resuming")
    print("ok: kept bytes are shown before and while they are resumed, and count for no rate")


def missing_seed(tab: Tab, data: Path, screenshots: Path) -> None:
    site = data.with_suffix(".yaml")
    site.write_text(f"seed: [{{schematic: '{SCHEMATIC}', versions: [v1.14], assets: [metal-amd64.iso]}}]")
    with cache(data, "--offline", "--config", str(site)):
        tab.open(BASE)
        tab.until_text("#missed", "A seed for which nothing is stored")
        assert "No name is missing" not in tab.text("#missed")
        tab.check_looks(screenshots, "missing-seed")
    print("ok: an offline seed of which nothing is stored counts as missed")


def beside_others(tab: Tab, data: Path, screenshots: Path) -> None:
    bucket = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{FACTORY_PORT + 1}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "test",
    }
    others = ("--shared-store", "s3://bucket/talos", "--peers", f"http://127.0.0.1:{PORT},http://{SILENT_PEER}")
    answers[FLAKY] = Answer(noise(32 * MIB))
    with patch.dict(os.environ, bucket), cache(data, *others, "--drain-timeout", "5m") as process:
        assert get(FLAKY)[0] == 200
        tab.open(BASE)
        tab.until_text(row("sources", "bucket"), "Connection refused")
        assert "failing" in tab.text(row("sources", SILENT_PEER)), tab.text("#sources")
        assert "this cache" in tab.text(row("sources", f"127.0.0.1:{PORT}")), tab.text("#sources")
        tab.check_looks(screenshots, "peers")
        with ask_and_never_read(FLAKY, 61):
            tab.until_text("#transfers", "127.0.0.61")
            process.terminate()
            tab.until_text("#readiness", "Draining")
            assert "lets running downloads finish" in tab.text("#draining")
            tab.check_looks(screenshots, "draining")
    print("ok: a failing bucket, a failing peer and a drain are shown")


def on_the_main_port(tab: Tab, data: Path, screenshots: Path) -> None:
    with cache(data, "--ops-listen", f"127.0.0.1:{OPS_PORT}"):
        tab.open(BASE)
        tab.check_looks(screenshots, "main-port")
        tab.click("#elsewhere a")
        tab.until_text("#readiness", "Ready")
    print("ok: the main port leads a browser to the operations port")


def example_with_a_password(tab: Tab, data: Path, screenshots: Path) -> None:
    users = data.with_suffix(".htpasswd")
    users.write_text(f"USER:{HASH}\n")
    with cache(data, "--auth-file", str(users)):
        tab.open(f"http://USER:secret@cache.example:{PORT}/status")
        tab.check_looks(screenshots, "empty-with-password")
        _, flag, user, url = shlex.split(tab.each("#objects code")[2])
        login = base64.b64encode(f"{user}:secret".encode()).decode()
        assert flag == "-u" and get(url.removeprefix(BASE), Authorization=f"Basic {login}")[0] == 200
    print("ok: with a password, the example asks for it")


def check_all(tab: Tab, work: Path, screenshots: Path) -> None:
    for state in (retired, damaged, resumed, missing_seed, beside_others, on_the_main_port, example_with_a_password):
        state(tab, work / state.__name__, screenshots)
