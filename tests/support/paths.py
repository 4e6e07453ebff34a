"""Where things are in the source tree."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
SUPPORT = ROOT / "tests" / "support"
RELEASES = sorted(ROOT.glob("tests/stored/*.tar.gz"))
