"""The page when something is empty, waiting, failing, refused or locked."""

import hashlib
import json
import lzma
import os
import random
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

from browser import Tab
from site_under_test import (
    BASE,
    FACTORY_PORT,
    MIB,
    PORT,
    TLS_PORT,
    Answer,
    answers,
    ask_and_never_read,
    cache,
    eventually,
    get,
)

BODY = b"""customization:
    systemExtensions:
        officialExtensions:
            - siderolabs/drbd
            - siderolabs/zfs
"""
SCHEMATIC = hashlib.sha256(BODY).hexdigest()
OLD, NEW = (f"/image/{SCHEMATIC}/{version}/kernel-amd64" for version in ("v1.13.1", "v1.13.10"))
DISK, BUILT, QUEUED, BROKEN, FLAKY = (
    f"/image/{SCHEMATIC}/v1.13.6/{name}"
    for name in ("nocloud-amd64.raw.xz", "metal-amd64.iso", "kernel-arm64", "metal-arm64.iso", "kernel-amd64")
)
KUBELET = "/v2/ghcr.io/siderolabs/kubelet"
MIRROR = ("--registry", f"ghcr.io=http://127.0.0.1:{FACTORY_PORT}")
# The password is "secret".
HASH = "$2y$04$2AF3bFzV.1PAQ1jre.7j4O2zmycm1BXibUmEVdX58kJvegUurkCUu"
noise = random.Random(2).randbytes


def row(section: str, path: str) -> str:
    return f"#{section} [data-key='{path}']"


def empty(tab: Tab, data: Path, screenshots: Path) -> None:
    answers["/versions"] = Answer(b'["v1.13.6"]', content_type="application/json")
    with cache(data):
        tab.open(BASE)
        _, _, example, seed = hints = tab.each("#objects code")
        assert hints[0] == BASE and shlex.split(seed)[-2:] == ["--data-dir", str(data)], hints
        tab.check_looks(screenshots, "empty")
        assert get(example.removeprefix(f"curl {BASE}"))[0] == 200, example
    print("ok: the empty page gives its address and an example that works")


def waiting(tab: Tab, data: Path, screenshots: Path) -> None:
    answers[BUILT] = Answer(noise(MIB), is_building=True)
    answers[DISK] = Answer(lzma.compress(noise(2 * MIB), preset=0), stops=[MIB])
    answers[QUEUED] = Answer(noise(MIB))
    with ThreadPoolExecutor(27) as clients, cache(data, "--max-fills", "2"):
        tab.open(BASE)
        requests = []
        for path, client, awaited in (
            (BUILT, 31, "the factory to build it"),
            (f"/qcow2{DISK}", 32, "more of its download"),
            (QUEUED, 33, "other downloads to end"),
        ):
            requests.append(clients.submit(get, path, client))
            tab.until_text(row("waiting", path), awaited)
        requests += [clients.submit(get, BUILT, client) for client in range(101, 125)]
        tab.until_text(row("waiting", BUILT), "and 22 more")
        top = "document.querySelector({!r}).offsetTop"
        assert tab.value(top.format("#fills")) < tab.value(top.format("#waiting")), "the crowd hides the build"
        assert len(tab.each("#waiting li")) == 3 and "Nothing is being sent" not in tab.text("#transfers")
        tab.check_looks(screenshots, "waiting")
        answers[BUILT].proceed.release()
        answers[DISK].proceed.release()
        assert [request.result()[0] for request in requests] == [200] * 27
        tab.until("!document.querySelector('#waiting')")
    print("ok: clients that wait for a build, a view's download or a turn are shown until they are answered")


def failing(tab: Tab, data: Path, screenshots: Path) -> None:
    answers[BROKEN] = Answer(b"out of order", 500)
    answers[FLAKY] = breaking = Answer(noise(2 * MIB), stops=[MIB], breaks=True)
    with cache(data, "--give-up-after", "1s"):
        assert get(BROKEN)[0] == 502
        tab.open(BASE)
        assert "answered 500" in tab.text(row("failures", BROKEN) + " .cause"), tab.text("#failures")
        with ask_and_never_read(FLAKY):
            tab.until_text("#fills", "1.0 MiB of 2.0 MiB")
            answers[FLAKY] = Answer(b"down", 503)
            breaking.proceed.release()
            tab.until(f"document.querySelector({row('failures', FLAKY) + ' .cause'!r}).innerText")
        mistyped = BROKEN.replace("v1.13.6", "v1.13")
        assert get(mistyped)[0] == 400
        tab.until_text(row("failures", mistyped), "s ago")
        tab.check_looks(screenshots, "failures")
    print("ok: a 502, a fill that gave up and a mistyped URL are shown with their causes")


def outage(tab: Tab, data: Path, screenshots: Path) -> None:
    body = noise(8 * MIB)
    answers[FLAKY] = breaking = Answer(body, stops=[2 * MIB], breaks=True)
    with ThreadPoolExecutor() as clients, cache(data):
        request = clients.submit(get, FLAKY, 41)
        tab.open(BASE)
        tab.until_text("#fills", "2.0 MiB of 8.0 MiB")
        answers[FLAKY] = Answer(b"down", 503)
        breaking.proceed.release()
        tab.until_text("#fills .cause", "answered 503")
        tab.until_text("#fills", "no byte for")
        assert "retry" in tab.text("#fills .bad") and "B/s" not in tab.text("#fills"), tab.text("#fills")
        tab.check_looks(screenshots, "outage")
        answers[FLAKY] = Answer(body, stops=[6 * MIB])
        tab.until_text("#fills", "6.0 MiB of 8.0 MiB")
        assert not tab.each("#fills .bad, #fills .cause"), tab.text("#fills")
        answers[FLAKY].proceed.release()
        assert request.result() == (200, body)
    print("ok: an outage shows its reason and no rate, and the red mark goes with it")


def stock_image() -> list[str]:
    """Returns the paths of its parts."""
    parts = {f"sha256:{hashlib.sha256(part).hexdigest()}": part for part in (b"{}", noise(MIB))}
    config, layer = ({"digest": digest, "size": len(part)} for digest, part in parts.items())
    manifest = json.dumps({"schemaVersion": 2, "config": config, "layers": [layer]}).encode()
    at_source = KUBELET.replace("/ghcr.io", "")
    answers[f"{at_source}/manifests/v1.35.6"] = Answer(manifest, 200, "application/vnd.oci.image.manifest.v1+json")
    answers.update({f"{at_source}/blobs/{digest}": Answer(part) for digest, part in parts.items()})
    return [f"{KUBELET}/blobs/{digest}" for digest in parts]


def check_found(tab: Tab, query: str, *expected: str) -> None:
    tab.open(f"{BASE}/?q={quote(query)}")
    shown = tab.each("#objects li", "dataset.key")
    assert sorted(shown) == sorted(expected), f"{query!r} finds {shown}"
    (link,) = tab.each("nav a[href^='status.json']", "href")
    listed = json.loads(get(link.removeprefix(BASE))[1])["objects"]
    assert len(listed) == len(expected), f"{link} lists {listed}"


def stored(tab: Tab, data: Path, screenshots: Path) -> None:
    parts, image, schematic = stock_image(), f"{KUBELET}/manifests/v1.35.6", f"/schematics/{SCHEMATIC}"
    answers.update({OLD: Answer(noise(MIB)), NEW: Answer(noise(MIB))})
    answers[DISK] = Answer(answers[DISK].body)
    answers[schematic] = Answer(BODY, content_type="application/yaml")
    with cache(data, *MIRROR, "--seed", OLD):
        eventually("the seed", lambda: get("/readyz")[0] == 200)
        for path in (schematic, NEW, DISK, image):
            assert get(path)[0] == 200, path
        tab.open(BASE)
        tab.until_text(row("objects", image), "incomplete")
        assert tab.text(row("objects", NEW) + " .extensions") == "drbd, zfs"
        tab.check_looks(screenshots, "stored")
        check_found(tab, "incomplete", image)
        assert all(get(part)[0] == 200 for part in parts)
        tab.open(BASE)
        tab.until("!document.querySelector('#objects .bad')")
        print("ok: a schematic's extensions are shown, and an image is incomplete until its layers are stored")

        own = [
            (path, query)
            for path in (image, DISK)
            for query in tab.each(row("objects", path) + " [data-copy]", "dataset.copy || e.href")
            + tab.each(row("objects", path) + " b")
        ]
        assert len(own) == 8, own
        for path, query in own:
            check_found(tab, query, path)
        check_found(tab, "kubelet:v1.35.6", image)
        check_found(tab, "pinned kernel", OLD)
        check_found(tab, "v1.13.1", OLD)
        check_found(tab, "v1.13.10", NEW)
        check_found(tab, "zfs kernel", OLD, NEW)
        tab.open(BASE)
        check_found(tab, tab.text(row("objects", NEW) + " .name"), NEW)
        print("ok: the filter finds titles, copied names, marks, extensions and whole versions, and so does its JSON")

        assert get(OLD, 51)[0] == 200
        for start in range(60):
            assert get(NEW, 52, Range=f"bytes={start << 14}-{(start + 1 << 14) - 1}")[0] == 206
        tab.open(BASE)
        assert {"127.0.0.51", "127.0.0.52"} <= set(tab.each("#recent .client-address")), tab.text("#recent")
        print("ok: sixty ranges from one client leave other transfers in sight")


def offline(tab: Tab, data: Path, screenshots: Path) -> None:
    downloads, unmirrored = data.with_name("downloads"), "/v2/quay.io/cilium/cilium/manifests/v1.18.0"
    with cache(data, "--offline", *MIRROR):
        assert get(unmirrored)[0] >= 400
        tab.open(BASE)
        assert tab.text(row("failures", unmirrored) + " .cause") and "found all" not in tab.text("#missed")
        missed = [BUILT, f"{KUBELET}/manifests/v1.35.7"]
        assert [get(path)[0] for path in missed] == [404, 404]
        missed.append(unmirrored)
        tab.open(BASE)
        tab.check_looks(screenshots, "refusals")
        tab.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(downloads))
        tab.click("#missed a[download]")
        eventually("the download", (downloads / "missed.txt").exists)
        downloaded = (downloads / "missed.txt").read_text()
        assert sorted(downloaded.split()) == missed, downloaded
        hint = [os.environ["CACHE_BIN"], *shlex.split(tab.each("#missed h2 code")[-1])]
        eventually("the hint's list", lambda: sorted(subprocess.check_output(hint, text=True).split()) == missed)
    print("ok: offline refusals are shown, and both the download and the hinted command give the missed names")


def behind_a_password(tab: Tab, data: Path, screenshots: Path) -> None:
    users, certificate, key = (str(data.with_name(name)) for name in ("htpasswd", "cert.pem", "key.pem"))
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=cache.example"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    flags = ["--offline", "--auth-file", users]
    tls = ["--tls-listen", f"127.0.0.1:{TLS_PORT}", "--tls-cert", certificate, "--tls-key", key]
    secure = f"https://cache.example:{TLS_PORT}"

    Path(users).write_text(f"operator:{HASH}\n")
    with tab.answering_challenges(username="operator", password="secret"):
        with cache(data, *flags, *tls):
            assert (get("/"), get("/status")[0], get("/status.json")[0]) == ((200, b""), 401, 401)
            for base in (secure, BASE):
                challenges = len(tab.seen("Fetch.authRequired"))
                tab.open(base)
                assert len(tab.seen("Fetch.authRequired")) > challenges, f"{base} asked for no password"
                links = tab.each("#objects a[data-copy]", "href")
                assert secure + DISK in links and all(link.startswith(secure) for link in links), links
        print("ok: a browser is asked for the password at /, and gets URLs with TLS")

        tab.login = {}
        Path(users).write_text(f"successor:{HASH}\n")
        with cache(data, *flags):
            tab.until_text("#lost", "wants a password")
            assert tab.text("#readiness") == "Unknown" and not tab.value("document.querySelector('#lost').hidden")
            tab.check_looks(screenshots, "locked-out")
        print("ok: a 401 is told from a cache that does not answer")

    with cache(data, *flags):
        tab.open(f"http://successor:secret@cache.example:{PORT}/status")
        tab.until(f"document.querySelector('#time').innerText != {tab.text('#time')!r}")
        assert "secret" not in tab.value("document.body.innerHTML")
    print("ok: with a password in its URL the page refreshes, and does not show it")


def check_all(tab: Tab, work: Path, screenshots: Path) -> None:
    for state in (empty, waiting, failing, outage, stored, offline):
        state(tab, work / state.__name__, screenshots)
    behind_a_password(tab, work / "stored", screenshots)
