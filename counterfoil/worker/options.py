"""The options of a run. The Python API, the command line and the admin API all take them from here."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, SkipValidation, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from counterfoil.errors import InputError
from counterfoil.money import AmountLike
from counterfoil.v1.run_terms import AGENT_NATIVE, LIVE_DIAGNOSTIC

_WEEK_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Flag:
    """How the command line spells an option. One with no flag is not offered there."""

    name: str
    metavar: str | None = None


class BudgetOptions(TypedDict, total=False):
    budget: Annotated[
        AmountLike | None,
        Field(None, description="The most that an evaluation's run may spend, in all."),
        # It is read as an amount later, exactly. Here True would become 1.
        SkipValidation(),
        Flag("--budget", "AMOUNT"),
    ]
    by: Annotated[
        str | None, Field(None, description="Who decides. Default: your login."), Flag("--by", "NAME")
    ]


class DetachOption(TypedDict, total=False):
    detach: Annotated[
        bool,
        Field(
            False, description="Leave the run to a worker, and return. Follow it with `counterfoil watch`."
        ),
        Flag("--detach"),
    ]


class ResumeOptions(BudgetOptions, DetachOption, total=False):
    pass


class CommonOptions(DetachOption, total=False):
    agents: Annotated[list[str], Field([], description="Only these agents."), Flag("--agent", "ID")]
    cases: Annotated[
        list[str],
        Field([], description="Only these cases or samples, with those that they take inputs from."),
        Flag("--case", "ID"),
    ]
    dry_run: Annotated[
        bool,
        Field(
            False, description="Show the cost, the reviews and the checks. Start nothing, and buy nothing."
        ),
        Flag("--dry-run"),
    ]
    owner: Annotated[str, Field("eval@localhost", description="Whom the run is listed under.")]
    idempotency_key: Annotated[
        str, Field("", description="A repeat with the same key creates no second run.")
    ]


class PartialOption(TypedDict, total=False):
    partial: Annotated[
        bool, Field(False, description="Start though the authorization may fall short."), Flag("--partial")
    ]


class ModeOptions(TypedDict, total=False):
    mode: Annotated[
        str,
        Field(
            AGENT_NATIVE,
            description="Who makes the paid calls: agent_native or host_controlled_repair. With the second, "
            "Counterfoil sends the agents' plans, so it is not for plain agents or the profile "
            "full.",
        ),
        Flag("--mode", "M"),
    ]
    profile: Annotated[
        str,
        Field(
            LIVE_DIAGNOSTIC,
            description="full refuses to start unless all is ready; live_diagnostic runs what is.",
        ),
        Flag("--profile", "P"),
    ]


class GateOptions(TypedDict, total=False):
    min_pass_rate: Annotated[
        float | None,
        Field(None, description="Gate: each agent must pass this share of its trials."),
        Flag("--min-pass-rate", "SHARE"),
    ]
    margin: Annotated[
        float | None,
        Field(None, description="How far below the baseline's a pass rate may be, as in 0.05."),
        Flag("--margin", "SHARE"),
    ]
    min_rating: Annotated[
        float | str | dict[str, float] | None,
        Field(None, description="Gate: each agent's least mean rating, as in 3.5 or appeal=3.5,clarity=4."),
        Flag("--min-rating", "MEAN"),
    ]
    rating_margin: Annotated[
        float | str | dict[str, float] | None,
        Field(
            None, description="How far below the baseline's a mean rating may be, as in 0.5 or appeal=0.5."
        ),
        Flag("--rating-margin", "POINTS"),
    ]
    inconclusive: Annotated[
        Literal["pass", "fail"] | None,
        Field(None, description="What an inconclusive gate counts as. Default: neither, and it exits 3."),
        Flag("--inconclusive"),
    ]
    shared_cases: Annotated[
        bool,
        Field(
            False,
            description="Compare only the cases that are the same in both runs. The suite's quotas may then "
            "differ too.",
        ),
        Flag("--shared-cases"),
    ]


class NewRunOptions(CommonOptions, GateOptions, total=False):
    # The command line has --project on every command.
    project: Annotated[
        str | None,
        Field(None, description="The project that the run belongs to. Default: the client's, or the file's."),
    ]
    reuse: Annotated[
        str | os.PathLike[str] | None,
        Field(
            None,
            description="Answer unchanged requests for nothing from this run: an id, a folder or last. The "
            "word last means the newest finished run of the same evaluation or suite that has one of the "
            "agents, passing over repairs and reruns. The profile full refuses reuse.",
        ),
        Flag("--reuse", "RUN"),
    ]
    offline: Annotated[
        bool,
        Field(
            False,
            description="With --reuse: send nothing. A trial that asks for anything new is invalid. Uploads "
            "are answered in the provider's place, and other free requests, such as for a list "
            "of models, count as new.",
        ),
        Flag("--offline"),
    ]
    baseline: Annotated[
        str | os.PathLike[str] | None,
        Field(None, description="Gate against this run: an id or a folder."),
        Flag("--baseline", "RUN"),
    ]
    until_decided: Annotated[
        bool,
        Field(
            False,
            description="Stop once one agent is better than or level with each of the others, or once the "
            "baseline's margin is decided. It goes by pass rates alone. Trials that are under "
            "way are finished. A run that stops early cannot become a baseline.",
        ),
        Flag("--until-decided"),
    ]
    seed: Annotated[
        int,
        Field(0, ge=0, lt=2**63, description="Gives the order of the cases under --until-decided."),
        Flag("--seed", "N"),
    ]
    repeat: Annotated[
        int,
        Field(
            1,
            ge=1,
            le=100_000,
            description="Repetitions of each case. In a suite, an agent finishes every case before it "
            "repeats one.",
        ),
        Flag("--repeat", "N"),
    ]
    trigger: Annotated[
        Literal["manual", "manual_suite", "manual_case", "scheduled"],
        Field(
            "manual",
            description="What started the run. A scheduled one is compared with its baseline, and its "
            "comparison_status is pending, or unbaselined if there is none. That of any other "
            "is review_only.",
        ),
        Flag("--trigger"),
    ]


class EvaluationOptions(BudgetOptions, NewRunOptions, total=False):
    limit: Annotated[
        int | None, Field(None, ge=1, description="Only the first N samples."), Flag("--limit", "N")
    ]
    concurrency: Annotated[
        int | None,
        Field(None, ge=1, le=1000, description="The most trials at once. Default: the file's, or 20."),
        Flag("--concurrency", "N"),
    ]


class SuiteOptions(NewRunOptions, ModeOptions, PartialOption, total=False):
    timeout: Annotated[
        float,
        Field(900, ge=0.1, le=_WEEK_SECONDS, description="Seconds for one turn."),
        Flag("--timeout", "S"),
    ]
    idle_timeout: Annotated[
        float,
        Field(300, ge=0.1, le=_WEEK_SECONDS, description="Seconds of silence that end a turn."),
        Flag("--idle-timeout", "S"),
    ]


class RerunOptions(BudgetOptions, CommonOptions, PartialOption, total=False):
    pass


class RepairOptions(CommonOptions, ModeOptions, PartialOption, total=False):
    kind: Annotated[
        Literal["repair_delta", "comparable_baseline"],
        Field(
            "repair_delta", description="Run what is left, or start everyone again from the original inputs."
        ),
        Flag("--kind"),
    ]
    reason: Annotated[str, Field("", description="Why, for the change manifest."), Flag("--reason", "TEXT")]
    golden: Annotated[
        bool,
        Field(
            False,
            description="Test steps alone, on the suite's golden inputs. A later repair still runs their "
            "cases.",
        ),
        Flag("--golden"),
    ]
    allot: Annotated[
        dict[str, Annotated[int, Field(ge=0, lt=10**7)]],
        Field(
            {},
            description="How many tries of this kind each agent gets in each repetition, from what is left "
            "of the quota and its reserve. Default: the slots of items that were never tried.",
        ),
        Flag("--allot", "KIND=N"),
    ]


class RunOptions(EvaluationOptions, SuiteOptions, RepairOptions, total=False):
    """Every option. `read_options` fills in the defaults, so each key is there."""


@cache
def _validator() -> TypeAdapter[RunOptions]:
    return TypeAdapter(RunOptions)


def read_options(allowed: type, given: Mapping[str, Any]) -> RunOptions:
    """`allowed` is one of the classes above. An option that is None counts as not given."""
    if unknown := sorted(given.keys() - allowed.__annotations__.keys()):
        known = ", ".join(sorted(allowed.__annotations__))
        raise InputError(f"There is no option {unknown[0]!r} here. There are: {known}.")
    try:
        return _validator().validate_python(
            {name: value for name, value in given.items() if value is not None}
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{first['loc'][0]}={first['input']!r}: {first['msg']}.") from None
