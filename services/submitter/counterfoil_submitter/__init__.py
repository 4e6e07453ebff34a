"""The only way out: intercept, send once, keep the receipt, poll, download."""

import sys

# httpx does without its command line if that cannot be imported. It is an eighth of this service's start.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
