"""Buys nothing. It delivers its argument as its answer, with a page and a drawing that have scripts."""

import sys
from pathlib import Path

SCRIPT = "<script>document.documentElement.setAttribute('data-ran', 'yes')</script>"

Path("answer.md").write_text(f"{sys.argv[1]} 产品 {SCRIPT}\x1b[2J", encoding="utf-8")
Path("page.html").write_text(f"<!doctype html><p>Hello</p>{SCRIPT}")
Path("drawing.svg").write_text(f'<svg xmlns="http://www.w3.org/2000/svg">{SCRIPT}</svg>')
print(f"Done. {SCRIPT}")
