"""The configurations that docs/acp-agents.md gives."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "acp-agents.md"

# By the heading that each stands under.
PRESETS = dict(re.findall(r"^#+ ([^\n]+)\n(?:(?!^#).)*?^```yaml\n(.*?)^```", PAGE.read_text(), re.M | re.S))
