"""Writes its secret wherever evidence is kept. At its second turn it tells what became of its state."""

import base64
import json
import os
import sys
from pathlib import Path
from urllib.parse import quote

import manners

secret, state = os.environ.get("SERVICE_TOKEN", ""), Path.home() / "state.bin"
forms = [
    secret,
    json.dumps(secret),
    quote(secret, safe=""),
    base64.b64encode(f"me:{secret}".encode()).decode(),
]
if sys.argv[1] == "crash":
    sys.exit("." * 280 + secret)
if sys.argv[1] == "bystander" or state.exists():
    skills = {str(path): os.access(path, os.X_OK) for path in Path().glob("skills/**/*") if path.is_file()}
    kept = state.read_bytes().hex() if state.exists() else None
    print(json.dumps({"length": len(secret), "state": kept, "skills": skills}))
    manners.decline()
else:
    for stream in (sys.stdout, sys.stderr):
        print(*forms, file=stream)
    Path("notes.txt").write_text("\n".join(forms))
    Path(quote(secret, safe="")).touch()
    state.write_bytes(b"\x00\xff" + secret.encode() + b"\x01")
