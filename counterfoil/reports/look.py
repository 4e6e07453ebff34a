"""The stylesheet and the templates that report.html and the console share."""

from functools import partial
from importlib.resources import files

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from jinja2.bccache import Bucket, BytecodeCache
from markupsafe import Markup

from counterfoil.clock import spell_time
from counterfoil.identity import short
from counterfoil.money import format_amount
from counterfoil.reports import exhibits, outside_help, reviews, totals, usage, wording
from counterfoil.reports.submissions import refusal_json, submission_json
from counterfoil.reports.text import printable_lines, shortened
from counterfoil.v1.review_pb2 import ReviewStatus
from counterfoil.v1.run_pb2 import Ending, Phase

_MOST_CHARACTERS = 4000


def stylesheet() -> str:
    return files("counterfoil.reports").joinpath("templates/counterfoil.css").read_text(encoding="utf-8")


def _as_text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable_lines(shortened(value, _MOST_CHARACTERS))
    return value


class _Compiled(BytecodeCache):
    """Each page has an environment of its own, and compiling takes longer than a small page does."""

    def __init__(self) -> None:
        self._kept: dict[str, bytes] = {}

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.bytecode_from_string(self._kept.get(bucket.key, b""))

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._kept[bucket.key] = bucket.bytecode_to_string()


_COMPILED = _Compiled()


def compile_templates() -> None:
    environment = templates()
    for name in environment.list_templates(["html"]):
        environment.get_template(name)


def templates(*others: BaseLoader) -> Environment:
    """Whatever a template writes is escaped, and has its control characters spelled out.

    The caller adds the globals `shown` and `excerpt`, which say where a file is, and `small`.
    """
    environment = Environment(
        loader=ChoiceLoader([*others, PackageLoader("counterfoil.reports")]),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        bytecode_cache=_COMPILED,
    )
    environment.globals.update(
        totals=totals,
        usage=usage,
        wording=wording,
        exhibits=exhibits,
        reviewing=reviews,
        outside_help=outside_help,
    )
    environment.filters.update(
        amount=format_amount,
        score=wording.spell_score,
        seconds=wording.spell_seconds,
        verdict=wording.verdict_word,
        status=wording.status_word,
        owner=wording.spell_owner,
        counted=wording.counted,
        time=spell_time,
        short=short,
        submission_row=submission_json,
        refusal_row=refusal_json,
        phase=partial(wording.spell_enum, Phase),
        ending=partial(wording.spell_enum, Ending),
        review_status=partial(wording.spell_enum, ReviewStatus),
    )
    return environment
