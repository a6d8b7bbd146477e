"""Headless Chromium, driven by the DevTools protocol over a pair of pipes."""

import base64
import contextlib
import json
import os
import select
import signal
import subprocess

from tests.support.servers import program
from tests.support.waiting import TIMEOUT, until

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-extensions"),
    *("--disable-crash-reporter", "--no-proxy-server", "--hide-scrollbars"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
    # These spare it seconds of CPU, for parts of a window that nobody sees.
    *("--no-startup-window", "--disable-software-rasterizer"),
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,InitialWebUI,"
    "WebUIReloadButton,SpareRendererForSitePerProcess",
)
_KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "ArrowLeft": 37}


class Browser:
    """One tab. It notes every request, and whatever reaches the console."""

    def __init__(self, directory):
        self.requests, self.complaints, self.dialogs = [], [], []
        self._id, self._session, self._unread = 0, None, b""
        command = [program("chromium", "chromium"), *_FLAGS, f"--user-data-dir={directory}"]
        command += ["--no-sandbox"] * (os.geteuid() == 0)
        # Chromium reads descriptor 3, and writes to 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)["sessionId"]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.look()

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def look(self, width=1000, height=100, scheme="light", scale=1):
        """Low by default, since painting is most of what a test costs."""
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call(
            "Emulation.setEmulatedMedia",
            features=[{"name": "prefers-color-scheme", "value": scheme}],
        )

    def open(self, url):
        self.call("Page.navigate", url=url)

    def go(self, fragment):
        self.run(f"location.hash = {json.dumps(fragment)}")

    def reload(self):
        self.run("window.isOld = true")
        self.call("Page.reload")
        until(lambda: not self.run("window.isOld"))

    def forget(self):
        self.look()
        self.requests, self.complaints, self.dialogs = [], [], []

    def run(self, script):
        reply = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply["exceptionDetails"]
        return reply["result"].get("value")

    @contextlib.contextmanager
    def in_frame(self):
        """Addresses the tab's sandboxed frame, which has a process of its own."""

        def frames():
            targets = self.call("Target.getTargets")["targetInfos"]
            return [each for each in targets if each["type"] == "iframe" and each["url"]]

        target = {"targetId": until(frames)[0]["targetId"], "flatten": True}
        tab, self._session = (
            self._session,
            self.call("Target.attachToTarget", **target)["sessionId"],
        )
        try:
            yield
        finally:
            self._session = tab

    def texts(self, selector):
        return self.run(f"{_all(selector)}.map((each) => each.innerText)")

    def rows(self, within="body"):
        cells = "[...row.cells].map((cell) => cell.innerText.trim())"
        return self.run(f"{_all(f'{within} tbody tr')}.map((row) => {cells})")

    def row(self, heading):
        """Waits for the first row that starts with it."""
        return until(lambda: [row for row in self.rows() if row[0].startswith(heading)])[0]

    def keys(self, within):
        """The figures in the charts' captions, by label."""
        pair = "[key.childNodes[1].data, key.lastChild.textContent]"
        return dict(self.run(f"{_all(f'{within} .key')}.map((key) => {pair})"))

    def shows(self, text, selector="body"):
        """Waits for it."""
        try:
            until(lambda: any(text in each for each in self.texts(selector)))
        except AssertionError:
            raise AssertionError(f"{text!r} is not in {self.texts(selector)}") from None

    def focus(self, selector, text=""):
        found = f"{_all(selector)}.find((each) => each.textContent.includes({json.dumps(text)}))"
        focus = "(node) => (node?.focus(), node === document.activeElement)"
        until(lambda: self.run(f"({focus})({found})"))

    def use(self, selector, text=""):
        """By the keyboard, as all of the page must work."""
        self.focus(selector, text)
        self.press("Enter")

    def press(self, key):
        text = {"Enter": "\r"}.get(key, key if len(key) == 1 else "")
        event = {"key": key, "windowsVirtualKeyCode": _KEY_CODES.get(key, 0)}
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def type(self, text):
        self.call("Input.insertText", text=text)

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def call(self, method, **parameters):
        id = self._send(method, parameters)
        while (message := self._read()).get("id") != id:
            self._hear(message.get("method"), message.get("params"))
        assert "error" not in message, message
        return message["result"]

    def _send(self, method, parameters):
        self._id += 1
        message = {"id": self._id, "method": method, "params": parameters}
        message |= {"sessionId": self._session} if self._session else {}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        return self._id

    def _read(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], TIMEOUT)[0], "Chromium hangs"
            chunk = self._process.stdout.read(2**16)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def _hear(self, method, news):
        if method == "Network.requestWillBeSent":
            self.requests.append(news["request"]["url"])
        elif method in ("Runtime.exceptionThrown", "Runtime.consoleAPICalled"):
            self.complaints.append(json.dumps(news))
        elif method == "Log.entryAdded" and news["entry"]["level"] in ("warning", "error"):
            self.complaints.append(f"{news['entry']['text']} {news['entry'].get('url')}")
        elif method == "Page.javascriptDialogOpening":
            self.dialogs.append(news["message"])
            self._send("Page.handleJavaScriptDialog", {"accept": True})


def _all(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})]"
