"""Runs the practice provider as a real process, and steers it through its control API."""

import os
import subprocess
import sys

import httpx


class Practice:
    """`with Practice(key="sk-test") as practice:` serves at `practice.url` until the block ends."""

    def __init__(self, *, key=None, bill=None, faults=None, task_seconds=0.05, link_seconds=None, port=0):
        options = {
            "--port": port,
            "--key-env": "PRACTICE_KEY" if key else None,
            "--bill": bill,
            "--faults": faults,
            "--task-seconds": task_seconds,
            "--link-seconds": link_seconds,
        }
        self.key = key
        self._arguments = [f"{name}={value}" for name, value in options.items() if value is not None]

    def __enter__(self):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "counterfoil_practice.provider", *self._arguments],
            env=os.environ | {"PRACTICE_KEY": self.key or ""},
            stdout=subprocess.PIPE,
            text=True,
        )
        with self.process.stdout as output:
            self.url = output.readline().strip()
        if not self.url:
            raise RuntimeError(f"The practice provider exited with status {self.process.wait()}.")
        self._control = httpx.Client(base_url=f"{self.url}/_practice/", trust_env=False, timeout=None)
        return self

    @classmethod
    def at(cls, url):
        """One that is already running, and takes any key."""
        found = cls(key="sk-any-5d0c7e19b3a2f648")
        found.url, found._control = (
            url,
            httpx.Client(base_url=f"{url}/_practice/", trust_env=False, timeout=None),
        )
        return found

    def __exit__(self, *_):
        self._control.close()
        self.process.terminate()
        self.process.wait()

    def bill(self):
        return self._ask("GET", "bill")

    def model_calls(self):
        return self._ask("GET", "model-calls")

    def requests(self, on=None):
        return [request for request in self._ask("GET", "requests") if on in (None, request["on"])]

    def fault(self, **rule):
        self._ask("POST", "faults", json=rule)

    def rate(self, **rate):
        self._ask("POST", "tariff", json=rate)

    def clear_faults(self):
        self._ask("DELETE", "faults")

    def release(self):
        """Frees the replies that are held and the tasks that are stalled. Their rules stay."""
        self._ask("POST", "release")

    def expire_links(self):
        self._ask("POST", "expire-links")

    def reset(self):
        self._ask("POST", "reset")

    def wait_for(self, on="create", count=1, timeout=60):
        """Returns once `count` such requests have arrived since the start or the last reset."""
        self._ask("GET", "wait", params={"on": on, "count": count, "timeout": timeout})

    def _ask(self, method, path, **options):
        response = self._control.request(method, path, **options)
        assert response.is_success, response.text
        return response.json()
