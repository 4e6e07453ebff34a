"""The stand-in reviewer, which waits at a gate over a plan that holds a given word."""

import json
import sys
import urllib.request
from pathlib import Path

from counterfoil_practice import reviewer

gate, word = sys.argv[1:]
if word.encode() in Path(json.loads(Path("review.json").read_text())["files"][0]).read_bytes():
    urllib.request.urlopen(f"http://{gate}/reviewer")
reviewer.main()
