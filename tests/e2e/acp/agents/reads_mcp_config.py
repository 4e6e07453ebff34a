"""A command agent that prints where its MCP servers are described, and how."""

import json
import os
from pathlib import Path

path = Path(os.environ["COUNTERFOIL_MCP_CONFIG"])
((name, server),) = json.loads(path.read_text())["mcpServers"].items()
differing = [name for name, value in server["env"].items() if os.environ.get(name) != value]
found = {"name": name, "env": sorted(server["env"]), "differing": differing}
print(json.dumps(server | found | {"is_in_workspace": path.resolve().is_relative_to(Path.cwd())}))
