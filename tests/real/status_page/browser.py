"""One tab of headless Chromium, driven over its debugging pipe so that no driver is needed."""

import base64
import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
    # A page under a name is no secure context, like most caches and unlike 127.0.0.1.
    "--host-resolver-rules=MAP cache.example 127.0.0.1, MAP * ~NOTFOUND",
    "--no-proxy-server",
    # The cache's certificate is made for the run.
    "--ignore-certificate-errors",
]

FILTER_IS_UNCOVERED = """{
    scrollTo(0, 0);
    const field = document.querySelector('input');
    const box = field?.getBoundingClientRect();
    !field || [box.top + 2, box.bottom - 2].every(y => document.elementFromPoint(box.x + box.width / 2, y) === field)
}"""


class Tab:
    def __init__(self, commands: IO[bytes], answers: IO[bytes]) -> None:
        self.commands, self.answers, self.unread = commands, answers, b""
        self.events: list[Any] = []
        self.sent = 0
        self.login: dict[str, str] = {}
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def receive(self) -> Any:
        while b"\0" not in self.unread:
            more = os.read(self.answers.fileno(), 1 << 20)
            assert more, "Chromium has ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def send(self, method: str, **params: Any) -> int:
        self.sent += 1
        command = {"id": self.sent, "method": method, "params": params, **self.session}
        self.commands.write(json.dumps(command).encode() + b"\0")
        self.commands.flush()
        return self.sent

    def call(self, method: str, **params: Any) -> Any:
        number = self.send(method, **params)
        while (message := self.receive()).get("id") != number:
            if "method" in message:
                self.events.append(message)
                self.react(message["method"], message["params"])
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def react(self, event: str, params: Any) -> None:
        if event == "Fetch.requestPaused":
            self.send("Fetch.continueRequest", requestId=params["requestId"])
        elif event == "Fetch.authRequired":
            answer = {"response": "ProvideCredentials", **self.login} if self.login else {"response": "CancelAuth"}
            self.send("Fetch.continueWithAuth", requestId=params["requestId"], authChallengeResponse=answer)

    @contextmanager
    def answering_challenges(self, **login: str) -> Iterator[None]:
        """Fills in the password dialog, or cancels it while `self.login` is empty."""
        self.login = login
        self.call("Fetch.enable", handleAuthRequests=True)
        yield
        self.call("Fetch.disable")

    def seen(self, event: str) -> list[Any]:
        return [message["params"] for message in self.events if message["method"] == event]

    def value(self, expression: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        if "exceptionDetails" in answer:
            raise RuntimeError(f"{expression}: {answer['result'].get('description')}")
        return answer["result"].get("value")

    def text(self, selector: str) -> str:
        return str(self.value(f"document.querySelector({selector!r}).innerText"))

    def each(self, selector: str, field: str = "innerText") -> list[str]:
        return list(self.value(f"[...document.querySelectorAll({selector!r})].map(e => e.{field})"))

    def until(self, expression: str) -> None:
        deadline, failure = time.monotonic() + 60, "it stayed false"
        while time.monotonic() < deadline:
            try:
                if self.value(f"Boolean({expression})"):
                    return
            except RuntimeError as error:  # between two documents
                failure = str(error)
            time.sleep(0.1)
        raise AssertionError(f"gave up waiting for {expression}: {failure}\n{self.text('body')}")

    def until_text(self, selector: str, text: str) -> None:
        self.until(f"document.querySelector({selector!r}).innerText.includes({text!r})")

    def open(self, url: str) -> None:
        self.value("window.isLeft = true")
        self.call("Page.navigate", url=url)
        self.until("!window.isLeft && document.readyState == 'complete' && document.querySelector('main')")

    def click(self, selector: str) -> None:
        x, y = self.value(
            f"{{ const e = document.querySelector({selector!r}); e.scrollIntoView({{block: 'center'}});"
            "const box = e.getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2] }"
        )
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def emulate(self, width: int, height: int, scheme: str) -> None:
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=width < 500
        )
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def screenshot(self, path: Path) -> None:
        width, height = self.value("[innerWidth, document.body.scrollHeight]")
        whole = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
        image = self.call("Page.captureScreenshot", clip=whole, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(image["data"]))

    def check_looks(self, screenshots: Path, state: str) -> None:
        """Light, dark and at the width of the narrowest phone."""
        grounds = set()
        for name, width, scheme in (("dark", 1200, "dark"), ("phone", 320, "light"), ("light", 1200, "light")):
            self.emulate(width, 500, scheme)
            self.screenshot(screenshots / f"{state}-{name}.png")
            assert self.value("document.documentElement.scrollWidth") <= width, f"{state}-{name} scrolls sideways"
            heights = [float(height) for height in self.each(".copies > *", "offsetHeight")]
            assert all(height < 36 for height in heights), f"{state}-{name} breaks a button's word"
            assert self.value(FILTER_IS_UNCOVERED), f"{state}-{name} covers the filter"
            grounds.add(self.value("getComputedStyle(document.body).backgroundColor"))
        assert len(grounds) == 2, grounds


@contextmanager
def chromium(work: Path) -> Iterator[Tab]:
    flags = [*FLAGS, f"--user-data-dir={work / 'profile'}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    # Chromium takes commands on descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh", *flags]
    with (
        (work / "chromium.log").open("wb") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        assert process.stdin and process.stdout
        try:
            yield Tab(process.stdin, process.stdout)
        finally:
            process.terminate()
