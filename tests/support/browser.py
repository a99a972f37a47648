"""Headless Chromium, driven over its DevTools pipe."""

import base64
import contextlib
import itertools
import json
import socket

from support.jobs import PATIENCE

# It runs on a host that has only loopback, and so its sandbox, which root cannot have, would add nothing.
_FLAGS = """--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --disable-extensions
    --disable-component-update --disable-crash-reporter --disable-dev-shm-usage --hide-scrollbars
    --remote-debugging-pipe"""


class Browser:
    def __init__(self, host):
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(PATIENCE)
        self._unread = b""
        self._numbers = itertools.count(1)
        self._session = {}
        self._events = []
        flags = [*_FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={host.folder}/profile"]
        with theirs:
            # It takes orders from descriptor 3, and answers on 4.
            self._job = host.spawn("sh", "-c", 'exec chromium "$@" 3<&0 4<&0 </dev/null', "sh", *flags, stdin=theirs)
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.resize(1160, 900)

    def _receive(self):
        while b"\0" not in self._unread:
            data = self._socket.recv(1 << 20)
            assert data, f"Chromium has ended: {self._job!r}"
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\0")
        self._events.append(json.loads(text))
        return self._events[-1]

    def _send(self, method, **params):
        number = next(self._numbers)
        self._socket.sendall(
            json.dumps({"id": number, "method": method, "params": params} | self._session).encode() + b"\0"
        )
        return number

    def _seen(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def call(self, method, **params):
        number = self._send(method, **params)
        while (message := self._receive()).get("id") != number:
            pass
        assert "error" not in message, message
        return message["result"]

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def open(self, path):
        """Fails if the page asks for anything else, or Chromium has a complaint about it."""
        self._events.clear()
        loader = self.call("Page.navigate", url=path.as_uri())["loaderId"]
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        while not any(
            (each["name"], each["loaderId"]) == ("load", loader) for each in self._seen("Page.lifecycleEvent")
        ):
            self._receive()
        assert self.ask("document.compatMode") == "CSS1Compat"
        assert [each["request"]["url"] for each in self._seen("Network.requestWillBeSent")] == [path.as_uri()]
        assert not self._seen("Log.entryAdded")
        return self

    def ask(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """The expression's value for each element `e`."""
        return self.ask(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def texts(self, selector):
        """Of those that are shown, with single spaces."""
        texts = self.each(selector, "e.checkVisibility() ? e.innerText ?? e.textContent : null")
        return [" ".join(text.split()) for text in texts if text is not None]

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self):
        self._session = {}
        with self._socket, contextlib.suppress(BrokenPipeError):
            self._send("Browser.close")
            self._job.finish(None)
