"""The user's environment variables, with those of an --env-file."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dotenv import dotenv_values

from counterfoil.errors import InputError

_MAX_ENV_FILE = 256 << 10


@dataclass(frozen=True)
class Variables:
    """The user's variables, real keys included."""

    inherited: Mapping[str, str]
    from_file: Mapping[str, str]

    @classmethod
    def read(cls, env_file: Path | None) -> "Variables":
        if env_file is None:
            return cls(dict(os.environ), {})
        try:
            with env_file.open(encoding="utf-8-sig") as file:
                text = file.read(_MAX_ENV_FILE + 1)
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "It is not UTF-8 text"
            raise InputError(f"{env_file} cannot be read: {cause}. Check --env-file.") from None
        if len(text) > _MAX_ENV_FILE:
            raise InputError(f"{env_file} is larger than {_MAX_ENV_FILE >> 10} KiB. Check --env-file.")
        given = dotenv_values(stream=io.StringIO(text))
        found = {name: value for name, value in given.items() if value is not None}
        if any("=" in name or "\0" in name + value for name, value in found.items()):
            raise InputError(f"{env_file} is not lines of NAME=value. Check --env-file.")
        return cls(dict(os.environ), found)

    @property
    def merged(self) -> dict[str, str]:
        """As dotenv has it, a variable that is already set stands."""
        unset = {name: value for name, value in self.from_file.items() if not self.inherited.get(name)}
        return {**self.inherited, **unset}
