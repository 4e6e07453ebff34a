"""`check` in an assertion."""

from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from counterfoil.documents.document import Document
from counterfoil.formats.analysis import OUTPUT_FACTS
from counterfoil.formats.checks import on_answers, on_files, on_items, on_purchases, on_steps
from counterfoil.formats.checks.base import BaseCheck
from counterfoil.formats.checks.plugins import Plugin, PluginCall, find_plugin


class Check(Document):
    """Exactly one of these."""

    file: on_files.FileCheck | None = None
    log: on_files.LogCheck | None = None
    number: on_files.NumberCheck | None = None
    json_: on_files.JsonCheck | None = Field(None, alias="json")
    delivered: on_files.DeliveredCheck | None = None
    self_assessment: on_files.SelfAssessmentCheck | None = None
    purchases: on_purchases.PurchasesCheck | None = None
    refused: on_purchases.RefusedCheck | None = None
    request: on_purchases.RequestCheck | None = None
    order: on_purchases.OrderCheck | None = None
    resumed: on_purchases.ResumedCheck | None = None
    usage: on_purchases.UsageCheck | None = None
    media: on_items.MediaCheck | None = None
    plan: on_items.PlanCheck | None = None
    review: on_items.ReviewCheck | None = None
    reached: on_steps.ReachedCheck | None = None
    declined: on_steps.DeclinedCheck | None = None
    said: on_steps.SaidCheck | None = None
    queried: on_steps.QueriedCheck | None = None
    sources: on_steps.SourcesCheck | None = None
    regression: on_steps.RegressionCheck | None = None
    subject: on_answers.SubjectCheck | None = None
    evidence_refs: on_answers.EvidenceRefsCheck | None = None
    output_fact: on_answers.OutputFactCheck | None = None
    events: on_answers.EventsCheck | None = None
    track: on_answers.TrackCheck | None = None
    offset: on_answers.OffsetCheck | None = None
    plugin: PluginCall | None = None

    @cached_property
    def _given(self) -> list[tuple[str, BaseCheck]]:
        given = ((name.rstrip("_"), getattr(self, name)) for name in self.model_fields_set)
        return [(name, check) for name, check in given if check is not None]

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if len(self._given) != 1:
            raise ValueError("give exactly one check. One with no settings is written like `subject: {}`")
        return self

    @property
    def name(self) -> str:
        return self._given[0][0]

    @property
    def body(self) -> BaseCheck:
        return self.plugin.check if self.plugin else self._given[0][1]

    @property
    def plugged_in(self) -> Plugin | None:
        """The outside code that it runs."""
        if self.output_fact and self.output_fact.name not in OUTPUT_FACTS:
            return find_plugin("fact", self.output_fact.name)
        return find_plugin("check", self.plugin.name) if self.plugin else None
