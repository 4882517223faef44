"""checks.py WORK SCREENSHOTS: run by status-page.sh, where there is only loopback."""

import hashlib
import json
import lzma
import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import changes
import states
from browser import Tab, chromium
from site_under_test import (
    BASE,
    MIB,
    OPS_PORT,
    PORT,
    Answer,
    answers,
    ask_and_never_read,
    cache,
    eventually,
    get,
    start_factory,
)

SCHEMATIC = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515"
DISK, ISO, KERNEL, ABSENT = (
    f"/image/{SCHEMATIC}/v1.13.6/{name}"
    for name in ("openstack-amd64.raw.xz", "metal-amd64.iso", "kernel-amd64", "metal-arm64.iso")
)
INSTALLER = f"/v2/installer/{SCHEMATIC}"
CONFIG = f"sha256:{hashlib.sha256(b'{}').hexdigest()}"
MARKUP = '"><marquee>moving</marquee>'


def stock_factory() -> None:
    noise = random.Random(1).randbytes
    answers[DISK] = Answer(lzma.compress(noise(12 * MIB) + bytes(20 * MIB), preset=0))
    answers[KERNEL] = Answer(noise(19 * MIB), stops=[MIB])
    answers[ISO] = Answer(noise(100 * MIB), stops=[40 * MIB, 70 * MIB], drips=True)
    answers[f"{INSTALLER}/blobs/{CONFIG}"] = Answer(b"{}")
    manifest = json.dumps({"schemaVersion": 2, "config": {"digest": CONFIG, "size": 2}, "layers": []}).encode()
    answers[f"{INSTALLER}/manifests/v1.13.6"] = Answer(manifest, 200, "application/vnd.oci.image.manifest.v1+json")


def await_refresh(tab: Tab) -> None:
    tab.until(f"document.querySelector('#time').innerText != {tab.text('#time')!r}")


def check_work_in_progress(tab: Tab) -> None:
    tab.until_text("#fills", "40.0 MiB of 100.0 MiB")
    assert tab.value("document.querySelector('#fills progress').value") == 40
    tab.until_text(f"#fills [data-key='{ISO}']", "B/s")
    tab.until(r"/127\.0\.0\.21\s+MISS\s+upstream/.test(document.querySelector('#transfers').innerText)")
    assert tab.text("#readiness") == "Ready"
    assert re.search(r"127\.0\.0\.13\s+HIT\s+slow reader\s+interrupted[^@]*?client", tab.text("#recent")), tab.text("#recent")
    assert re.search(r"127\.0\.0\.12\s+MISS.*\n.*\nupstream", tab.text("#recent")), tab.text("#recent")
    print("ok: a held fill, its reader and ended transfers are shown with their bottlenecks")


def check_copying(tab: Tab) -> None:
    disk = f"#objects [data-key='{DISK}']"
    for button, expected in (
        (f"{disk} a:nth-child(1)", BASE + DISK),
        (f"{disk} a:nth-child(2)", f"{BASE}/zstd{DISK}"),
        (f"{disk} a:nth-child(3)", f"{BASE}/qcow2{DISK}"),
        (f"{disk} a:nth-child(4)", BASE + DISK.removesuffix(".xz")),
        ("#objects button", f"cache.example:{PORT}/installer/{SCHEMATIC}:v1.13.6"),
    ):
        tab.click(button)
        tab.value("{ const field = document.querySelector('input'); field.focus(); field.select() }")
        tab.call("Input.dispatchKeyEvent", type="keyDown", commands=["paste"])
        tab.until(f"document.querySelector('input').value == {expected!r}")
        if expected.startswith(BASE):
            assert get(urlsplit(expected).path, Range="bytes=0-0")[0] == 206, expected
        tab.open(BASE)
    print("ok: the buttons put working URLs on the clipboard")


def check_refresh(tab: Tab) -> None:
    address = f"#objects [data-key='{DISK}'] .address"
    tab.click(address)
    place = f"document.querySelector({address!r}).getBoundingClientRect().top"
    top = tab.value(place)
    assert tab.value("scrollY") > 0
    assert get(KERNEL, client=14)[0] == 200  # adds a row above the selection
    answers[ISO].proceed.release()
    tab.until_text("#fills", "70.0 MiB of 100.0 MiB")
    tab.until_text("#recent", "127.0.0.14")
    assert tab.value("getSelection().toString()").strip() == BASE + DISK
    assert abs(tab.value(place) - top) <= 1, "the page moved under the reader"
    print("ok: a refresh keeps the selection and the scroll position")


def check_filter(tab: Tab) -> None:
    tab.click("input")
    tab.call("Input.insertText", text="OPENSTACK v1.13")
    tab.until("document.querySelectorAll('#objects li').length == 1")
    assert "openstack-amd64.raw.xz" in tab.text("#objects")
    tab.call("Input.insertText", text=MARKUP)
    tab.until_text("#objects", "Nothing matches")
    tab.open(tab.value("location.href"))
    assert tab.value("document.querySelector('input').value") == "OPENSTACK v1.13" + MARKUP
    assert not tab.value("document.querySelector('marquee') != null")
    print("ok: the filter narrows the page while it is typed, and stays text")


def check_without_script(tab: Tab) -> None:
    tab.call("Emulation.setScriptExecutionDisabled", value=True)
    tab.open(BASE)
    assert tab.value("document.documentElement.className") == ""
    tab.value("scrollTo(0, 200)")
    answers[ISO].proceed.release()
    tab.until_text("#objects", "metal-amd64.iso")
    tab.until("scrollY > 0")
    tab.call("Emulation.setScriptExecutionDisabled", value=False)
    print("ok: without JavaScript it reloads, and stays scrolled")


def check_nothing_outside(tab: Tab) -> None:
    requested = {urlsplit(event["request"]["url"])[:2] for event in tab.seen("Network.requestWillBeSent")}
    assert requested - {("data", "")} == {urlsplit(BASE)[:2]}, requested
    complaints = [event for event in tab.seen("Log.entryAdded") if event["entry"]["level"] == "error"]
    assert not complaints and not tab.seen("Runtime.exceptionThrown"), complaints
    tab.value("document.head.append(Object.assign(document.createElement('script'), {text: 'window.ran = true'}))")
    assert not tab.value("window.ran"), "the policy lets a foreign script run"
    print("ok: no outside request, no error, and no script but the page's own")


def during_a_held_fill(tab: Tab, work: Path, screenshots: Path) -> None:
    with ThreadPoolExecutor() as clients, cache(work / "held", "--max-size", "256MiB", "--seed", DISK):
        eventually("the seed", lambda: get("/readyz")[0] == 200)
        assert get(f"{INSTALLER}/manifests/v1.13.6")[0] == 200
        assert get(f"{INSTALLER}/blobs/{CONFIG}")[0] == 200
        kernel, iso = clients.submit(get, KERNEL, 12), clients.submit(get, ISO, 21)
        tab.emulate(1200, 500, "light")
        with ask_and_never_read(f"/zstd{DISK}", 13):
            tab.open(BASE)
            tab.until_text("#transfers", "127.0.0.13")
            await_refresh(tab)
        answers[KERNEL].proceed.release()
        assert kernel.result() == (200, answers[KERNEL].body)
        assert get(DISK, 11)[0] == 200
        with ask_and_never_read(DISK, 22):
            tab.until_text("#transfers", "127.0.0.22")
            check_work_in_progress(tab)
            tab.check_looks(screenshots, "fill")
        check_copying(tab)
        check_refresh(tab)
        check_filter(tab)
        check_without_script(tab)
        assert iso.result() == (200, answers[ISO].body)
        tab.open(BASE)
        check_nothing_outside(tab)
    tab.until("!document.querySelector('#lost').hidden")
    assert "did not answer" in tab.text("#lost") and tab.text("#readiness") == "Unknown"
    print("ok: the page says when the cache is gone, and no longer says Ready")


def offline_on_the_operations_port(tab: Tab, work: Path, screenshots: Path) -> None:
    with cache(work / "held", "--offline", "--seed", ABSENT, "--ops-listen", f"127.0.0.1:{OPS_PORT}"):
        assert get(ABSENT)[0] == 404
        tab.open(f"http://cache.example:{OPS_PORT}")
        assert (tab.text("#readiness"), tab.text("#offline")) == ("Not ready", "Offline")
        assert ABSENT in tab.text("#not-ready") and ABSENT in tab.text("#missed")
        assert BASE + DISK in tab.text("#objects")
        tab.screenshot(screenshots / "offline.png")
    print("ok: misses and missing seeds are shown, and the operations port gives the main port's URLs")


def under_a_crowd(tab: Tab, work: Path) -> None:
    folder = work / "many" / "image" / SCHEMATIC / "v1.13.6"
    folder.mkdir(parents=True)
    for number in range(10_000):
        (folder / f"kernel-{number}").write_bytes(b"\0kernel")
    with cache(work / "many", "--offline") as process, ThreadPoolExecutor(200) as crowd:
        eventually("adoption", lambda: get("/readyz")[0] == 200)
        tab.open(BASE)
        assert "9900 more not shown" in tab.text("#objects")
        assert len(get("/")[1]) < 100_000
        assert len(json.loads(get("/status.json")[1])["objects"]) == 10_000
        assert len(json.loads(get("/status.json?q=kernel-999")[1])["objects"]) == 11

        # These send their request 100 times, which fills any socket's buffer.
        stalled = [ask_and_never_read(path, times=100) for path in ["/"] * 200 + ["/status.json"] * 200]
        assert set(crowd.map(lambda _: get("/")[0], range(400))) == {200}
        assert get(f"/image/{SCHEMATIC}/v1.13.6/kernel-7") == (200, b"\0kernel")
        for connection in stalled:
            connection.close()
        eventually("the whole page", lambda: b"9900 more" in get("/")[1])
        assert all(crowd.map(lambda _: get("/status.json")[1].endswith(b"]}\n"), range(20)))
        peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
        assert int(peak) < 96 << 10, f"{peak} KiB resident"
    print(f"ok: 10,000 objects, 200 busy and 400 stalled clients, at most {int(peak) >> 10} MiB resident")


def main() -> None:
    work, screenshots = map(Path, sys.argv[1:])
    stock_factory()
    start_factory()
    with chromium(work) as tab:
        during_a_held_fill(tab, work, screenshots)
        offline_on_the_operations_port(tab, work, screenshots)
        states.check_all(tab, work, screenshots)
        changes.check_all(tab, work, screenshots)
        under_a_crowd(tab, work)


main()
