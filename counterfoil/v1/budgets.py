"""The words for a budget: a project's, a person's, or an evaluation's own."""

import re
import shlex

from counterfoil.v1.ledger_pb2 import Budget

PROJECT, PERSON = "project", "person"
DAY, MONTH, IN_ALL = "day", "month", ""
ALERT_PERCENT = 80
_ADJECTIVES = {DAY: "daily", MONTH: "monthly", IN_ALL: "overall"}


def describe_budget(budget: Budget) -> str:
    """As in "the monthly budget of project ads"."""
    return f"the {_ADJECTIVES[budget.per]} budget of {budget.owner.replace(':', ' ', 1)}"


def how_to_raise(budget: Budget) -> str:
    per = f" --per {budget.per}" if budget.per else ""
    return f"Have it raised with: counterfoil budget set {shlex.quote(budget.owner)} --total AMOUNT{per}"


def evaluation_name_in(subject: str) -> str:
    """What a run's own budget is for, from "run:<file> <date> <time> [review again] <key>"."""
    found = re.fullmatch(r"run:(.*?) \d{4}-\d\d-\d\d \d\d:\d\d( review again)? .*", subject, re.DOTALL)
    if found is None:
        return subject.removeprefix("run:")
    return f"{found[1]}, reviewed again" if found[2] else found[1]
