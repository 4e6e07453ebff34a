"""Leads the commands that a message suggests to the records that its reader is working on."""

import re
import shlex

# These read records, and take --home, --server and --project.
_COMMANDS = (
    "authorize|baseline|budget|cancel|compare|decide|eval|ledger|prune|rank|rejudge|repair|report|"
    "rerun-failed|resume|review|run|runs|ui|watch"
)
# A suggestion follows a colon, and ends its line with no full stop.
_SUGGESTION = re.compile(rf"(?<=: )counterfoil (?:{_COMMANDS})(?: .*[^.\n])?$", re.MULTILINE)


def with_missing_flags(command: str, flags: str) -> str:
    """A flag that the command already has stands."""
    words = shlex.split(flags)
    given = zip(words[::2], words[1::2], strict=True)
    return command + "".join(
        f" {name} {shlex.quote(value)}" for name, value in given if f" {name} " not in command
    )


def with_flags(text: str, flags: str) -> str:
    """A service cannot know how its caller reached it."""
    return _SUGGESTION.sub(lambda found: with_missing_flags(found[0], flags), text)
