"""Headless Chromium, through the few WebDriver calls that the tests need."""

import base64
import http.client
import json

from .ports import free_port
from .process import Process
from .waiting import PATIENCE_S, wait_until

# Every name fails to resolve, so that neither the page nor the browser can reach past this machine.
FLAGS = [
    "--headless=new",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, folder, width=1300, height=1000):
        self.port = free_port()
        self.session = ""
        self.driver = Process("chromedriver", folder / "chromedriver.log")
        self.driver.launch(["chromedriver", f"--port={self.port}"])
        wait_until(lambda: "started successfully" in self.driver.log(), "chromedriver listens")
        flags = [*FLAGS, f"--user-data-dir={folder / 'profile'}", f"--window-size={width},{height}"]
        wanted = {"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}}
        self.session = "/" + self._call("POST", "", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def _call(self, method, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        try:
            connection.request(method, f"/session{self.session}{path}", body and json.dumps(body))
            reply = connection.getresponse()
            value = json.load(reply)["value"]
        finally:
            connection.close()
        assert reply.status == 200, value
        return value

    def open(self, url):
        self._call("POST", "/url", {"url": url})

    def run(self, script, *arguments):
        return self._call("POST", "/execute/sync", {"script": script, "args": list(arguments)})

    def texts(self, selector):
        """What a person sees of each match."""
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.run(script + ".map(e => e.innerText)", selector)

    def type(self, selector, text):
        (field,) = self._call("POST", "/element", {"using": "css selector", "value": selector}).values()
        self._call("POST", f"/element/{field}/value", {"text": text})

    def errors(self):
        return [entry["message"] for entry in self._call("POST", "/se/log", {"type": "browser"})]

    def screenshot(self):
        return base64.b64decode(self._call("GET", "/screenshot"))

    def close(self):
        try:
            self._call("DELETE", "")
        finally:
            self.driver.kill()
