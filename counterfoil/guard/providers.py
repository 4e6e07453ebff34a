"""Which providers a guarded command buys from, with which keys and at what prices."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dotenv import dotenv_values

from counterfoil.errors import InputError
from counterfoil.formats.config import Config
from counterfoil.guard.prices import with_prices
from counterfoil.home import CONFIG_FILE, nearest_project
from counterfoil.project.binding import Providers
from counterfoil.project.load import Project
from counterfoil.providers.config import Provider
from counterfoil.providers.pricing import Price
from counterfoil.providers.profile import builtin_profiles
from counterfoil.providers.setup import ProviderSetup, Setup

_PLACEHOLDER = "counterfoil-placeholder-"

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


@dataclass(frozen=True)
class Guarded:
    # Its setup keeps the skipped providers, so that a request to one is refused and not let past.
    providers: Providers
    keys: Mapping[str, str]
    # The providers that have no key, and the variable that each lacks.
    skipped: Mapping[str, str]
    ack_drain_seconds: float

    @property
    def unpriced(self) -> list[str]:
        """Those that sell outputs and have no price for any."""
        setups = ((name, self.providers.setup.providers[name]) for name in self.providers.entries)
        return [name for name, each in setups if each.profile.purchases and not each.prices]


def _usual_providers(variables: Mapping[str, str]) -> Providers:
    profiles = {
        name: profile
        for name, profile in builtin_profiles().items()
        if profile.auth and variables.get(profile.auth.key_env, "").strip()
    }
    if not profiles:
        usual = dict.fromkeys(profile.auth.key_env for profile in builtin_profiles().values() if profile.auth)
        raise InputError(
            "There is nothing to guard: no provider's key is set.\n"
            f"Set one of {', '.join(usual)}, or name the file that holds it with --env-file."
        )
    setups = {name: ProviderSetup(profile=profile) for name, profile in profiles.items()}
    entries = {name: Provider(profile=name) for name in profiles}
    return Providers(entries, Setup(currency=Config().currency, providers=setups), Path.cwd())


def choose(variables: Mapping[str, str], prices: Sequence[Price]) -> Guarded:
    """Those of the nearest counterfoil.yaml, or with none, each built-in one whose key is set."""
    root = nearest_project(Path.cwd())
    project = Project.at(root) if root else None
    offered = project.providers if project else _usual_providers(variables)
    keys, skipped = {}, {}
    for name, variable in offered.key_variables().items():
        key = variables.get(variable, "").strip()
        if key.startswith(_PLACEHOLDER):
            raise InputError(f"{variable} is a placeholder, so this is guarded already. Use one guard only.")
        if key:
            keys[name] = key
        else:
            skipped[name] = variable
    entries = {name: entry for name, entry in offered.entries.items() if name not in skipped}
    if not entries:
        advice = f"Set {' or '.join(skipped.values())}, or use --env-file." if skipped else "Add one."
        raise InputError(
            f"There is nothing to guard: {offered.folder / CONFIG_FILE} has no provider"
            f"{' whose key is set' if skipped else ''}. {advice}"
        )
    setup = with_prices(offered.setup, prices)
    config = project.config if project else Config()
    return Guarded(Providers(entries, setup, offered.folder), keys, skipped, config.ack_drain_seconds)
