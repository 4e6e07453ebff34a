"""How a profile describes the free calls that show whether a key works and what its account offers."""

from collections.abc import Callable
from typing import Self

from pydantic import Field, model_validator

from counterfoil.documents.document import Document, Value
from counterfoil.providers.patterns import HostPattern, PathTemplate, placeholders_in
from counterfoil.providers.selectors import Selector, Sources


class ProbeCall(Document):
    """A GET that costs nothing."""

    path: PathTemplate
    host: HostPattern | None = None
    """By default, the first of the profile's `hosts`."""
    query: dict[str, str] = Field(default_factory=dict)


class ListCall(ProbeCall):
    ids: Sources
    partial: bool = False
    """The account can have models that this does not list, so one that is missing is not known to be."""


class SchemaPlace(Document):
    at: Selector
    """Where the reply has an OpenAPI document."""
    name: str = "Input"
    """The one of its `components.schemas` that describes the input. `*` matches any characters."""
    fields_at: Selector = "body"
    """Where a purchase has the fields that it describes."""


class ModelProbeCall(ProbeCall):
    """`{model}` in its path or query is the model. It is passed over for one that does not fit the path."""

    found: Selector = "body"
    """A reply with nothing here says, as a 404 does, that there is no such model."""
    version: Sources = Field(default_factory=list)
    openapi: SchemaPlace | None = None


class Probe(Document):
    key: ProbeCall
    """A call that fails without a good key."""
    rejected_statuses: list[int] = Field(default_factory=lambda: [401, 402])
    """These, and the `account_codes` of `errors`, say that it is no good. A 403 may be about this call."""
    headers: dict[str, str] = Field(default_factory=dict)
    listing: ListCall | None = None
    model: list[ModelProbeCall] = Field(default_factory=list)
    """Tried in order, until one finds the model. With none, the listing says what is offered."""

    @model_validator(mode="after")
    def _paths_can_be_filled(self) -> Self:
        for call in self.calls:
            if unknown := placeholders_in(call.path) - (
                {"model"} if isinstance(call, ModelProbeCall) else set()
            ):
                raise ValueError(f"nothing stands for {{{min(unknown)}}} in {call.path}")
        return self

    @property
    def calls(self) -> list[ProbeCall]:
        return [self.key, *([self.listing] if self.listing else []), *self.model]

    def with_paths(self, change: Callable[[str], str]) -> Self:
        def moved(call: ProbeCall) -> ProbeCall:
            return call.model_copy(update={"path": change(call.path)})

        listing = self.listing and moved(self.listing)
        return self.model_copy(
            update={"key": moved(self.key), "listing": listing, "model": list(map(moved, self.model))}
        )


class LiveRequest(Document):
    """The cheapest request of its kind, which `doctor --live` really buys."""

    url: str
    """The host, or `{host}`, and the path. Here and in the body, `{model}` stands for the model."""
    model: str
    headers: dict[str, str] = Field(default_factory=dict)
    body: dict[str, Value]
    """`{id}` in a text is new each time, so that no earlier purchase answers it."""
