"""The catalogue of list prices, which stand where the user has given none.

One ships with the product. `counterfoil prices update` keeps a newer one for the user.
"""

import os
from datetime import date, timedelta
from functools import lru_cache
from importlib import resources
from pathlib import Path
from typing import Any, Literal

import platformdirs
from pydantic import BaseModel, Field, ValidationError

from counterfoil import clock
from counterfoil.errors import InputError

CURRENCY = "USD"
_NOTICE = timedelta(days=30)


class CatalogueSource(BaseModel):
    name: str
    url: str
    licence: str | None = None


class Retirement(BaseModel):
    date: date
    successor: str | None = None


class ProviderListing(BaseModel):
    # By model. They stay plain data until one is looked up, since there are thousands.
    prices: dict[str, list[dict[str, Any]]] = Field(default_factory=dict)
    retirements: dict[str, Retirement] = Field(default_factory=dict)


class Catalogue(BaseModel):
    format: Literal[1] = 1
    date: date
    sources: list[CatalogueSource]
    # By the name of the built-in profile.
    providers: dict[str, ProviderListing]
    # The next update asks about them again.
    asked_of_fal: list[str] = Field(default_factory=list)

    def listing(self, profile_name: str) -> ProviderListing:
        return self.providers.get(profile_name) or ProviderListing()


def user_catalogue_path() -> Path:
    given = os.environ.get("COUNTERFOIL_CATALOGUE")
    return Path(given) if given else platformdirs.user_data_path("counterfoil") / "catalogue.json"


def shipped_catalogue_path() -> Path:
    return Path(str(resources.files(__package__) / "catalogue.json"))


@lru_cache(4)
def _read(path: Path, modified_ns: int) -> Catalogue:
    try:
        return Catalogue.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path} is no catalogue of prices: {error.errors()[0]['msg']}. "
            "Delete it, or write it again with: counterfoil prices update"
        ) from None


def read_catalogue(path: Path) -> Catalogue:
    return _read(path, path.stat().st_mtime_ns)


def current_catalogue() -> Catalogue:
    """The user's, unless an upgrade has brought a newer one."""
    paths = [path for path in (user_catalogue_path(), shipped_catalogue_path()) if path.exists()]
    return max(map(read_catalogue, paths), key=lambda catalogue: catalogue.date)


def retirement_notice(profile_name: str, model: str) -> str | None:
    """None unless the model is retired, or will be within a month."""
    retirement, today = current_catalogue().listing(profile_name).retirements.get(model), clock.now().date()
    if retirement is None or retirement.date > today + _NOTICE:
        return None
    verb = "retired" if retirement.date <= today else "retires"
    successor = f" Its successor is {retirement.successor}." if retirement.successor else ""
    return f"{profile_name} {verb} {model} on {retirement.date}.{successor}"
