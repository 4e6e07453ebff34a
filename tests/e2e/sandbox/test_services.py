"""A suite's own service: started for the run, reached through the proxy, logged, and hidden."""

import pytest

from tests.e2e.sandbox.projects import CASE, printed, script

SERVER = """
import os
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

class Logs(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path.startswith("/logs") else 404)
        self.end_headers()
        self.wfile.write((Path("evidence/cluster.log").read_text() + os.environ.get("FAL_KEY", "")).encode())

server = HTTPServer(("127.0.0.1", 0), Logs)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
"""
ASKER = """
import json, os, sys, urllib.error, urllib.request

url = os.environ["COUNTERFOIL_SERVICE_CLUSTER_LOGS"]
found = {"logs": urllib.request.urlopen(url + "/logs?node=c-17").read().decode()}
try:
    urllib.request.urlopen(url + "/metrics")
except urllib.error.HTTPError as error:
    found["metrics"] = error.code
found["readable"] = [os.path.exists(f"{sys.argv[1]}/{name}") for name in ("evidence/cluster.log", "asker.py")]
print(json.dumps(found))
"""


@pytest.fixture
def project(make_project):
    project = make_project(isolation="sandbox")
    root = str(project.root)
    project.configure(agents={"asker": script("asker.py", root, protocol="plain", mounts=[root])})
    project.write("asker.py", ASKER)
    project.write("evidence/serve.py", SERVER)
    project.write("evidence/cluster.log", "disk full")
    project.shape_suite(services={"cluster-logs": {"command": ["$PYTHON", "evidence/serve.py"]}})
    return project


def test_a_sandboxed_agent_asks_the_service_and_cannot_read_its_files(project):
    result = project.run(expect=None)

    assert printed(result, "asker") == {"logs": "disk full", "metrics": 404, "readable": [False, True]}
    visits = [(v["service"], v["path"], v["status"], v["case_id"]) for v in result.bundle("asker")["visits"]]
    assert visits == [("cluster-logs", "/logs?node=c-17", 200, CASE), ("cluster-logs", "/metrics", 404, CASE)]


def test_a_service_that_lacks_its_script_is_named_before_anything_runs(project):
    (project.root / "evidence/serve.py").unlink()
    assert "Service 'cluster-logs' needs evidence/serve.py" in project("validate", expect=2).stderr
