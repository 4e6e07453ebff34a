"""One guarded command, from the first word about it to its statement."""

import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from counterfoil.cli import output
from counterfoil.cli.options import Target
from counterfoil.errors import CounterfoilError
from counterfoil.guard import process
from counterfoil.guard.environment import check_base_urls, environment_for
from counterfoil.guard.job import Job, Statement, Terms, start
from counterfoil.guard.output import Voice
from counterfoil.guard.providers import Guarded, Variables
from counterfoil.guard.statement import brief_list, statement_json, statement_parts
from counterfoil.money import format_money
from counterfoil.project.binding import bound
from counterfoil.project.key_leaks import holds_key
from counterfoil.providers.paid_hosts import is_paid_host
from counterfoil.rpc.errors import plain_errors
from counterfoil.v1.purchase_pb2 import SUBMISSION_STATE_ACKED

_LOOK_SECONDS = 0.25
# As a shell has them.
_NOT_FOUND, _NOT_RUNNABLE = 127, 126


@dataclass(frozen=True)
class Guard:
    target: Target
    guarded: Guarded
    terms: Terms
    voice: Voice

    def run(self, command: Sequence[str], own: Variables) -> int:
        """Gives the command's exit status."""
        guarded, voice = self.guarded, self.voice
        process.end_at_once_on_ctrl_c()
        check_base_urls(guarded, own.merged)
        with (
            self.target.connect("ledger", "submitter") as connection,
            bound(connection, guarded.providers, guarded.keys, voice.warn, voice.notice) as binding,
            tempfile.TemporaryDirectory(prefix="counterfoil-guard-") as folder,
        ):
            job = start(connection, binding, guarded, self.terms)
            environment = environment_for(guarded, own, job.access, Path(folder))
            self._introduce(command, environment.withheld)
            try:
                ending = process.run(command, environment.variables)
            except OSError as error:
                missing = isinstance(error, FileNotFoundError)
                voice.warn(f"{command[0]}: {'command not found' if missing else error.strerror}")
                ending = process.Ending(_NOT_FOUND if missing else _NOT_RUNNABLE, interrupted=False)
                if not voice.as_json:
                    return ending.status
            self._conclude(job, ending)
        return ending.status

    def _introduce(self, command: Sequence[str], withheld: Sequence[str]) -> None:
        guarded, terms, voice = self.guarded, self.terms, self.voice
        budget = format_money(terms.budget_micros, guarded.providers.setup.currency)
        whose = f" for all runs of job {terms.name}" if terms.policy.resumable else ""
        voice.say(f"Guarding {', '.join(guarded.providers.entries)}, with a budget of {budget}{whose}.")
        for name, variable in guarded.skipped.items():
            voice.warn(f"Skipping {name}: {variable} is not set, so calls to it will be refused.")
        if guarded.unpriced:
            voice.warn(
                f"No price is set for {', '.join(guarded.unpriced)}, so images and videos will be refused.\n"
                "Give their prices, as in --price 0.04 --price video=0.35. Model calls need none."
            )
        if withheld:
            voice.warn(f"Kept from the command, since they hold real keys: {', '.join(withheld)}.")
        if any(holds_key(word, guarded.keys.values()) for word in command):
            voice.warn(
                "The command's arguments hold a real key, and a request with it will be refused.\n"
                "Have it read the variable itself, as in: sh -c 'curl -H \"Authorization: Key $FAL_KEY\" ...'"
            )

    def _drain(self, job: Job, interrupted: bool, leaving: threading.Event) -> None:
        deadline = time.monotonic() + self.guarded.ack_drain_seconds
        if interrupted:
            self.voice.say("Stopped. Draining receipts and downloads.")
        self._await_purchases(job, interrupted, leaving, deadline)
        told = False
        while (
            not leaving.is_set() and time.monotonic() < deadline and (calls := job.open_calls(_LOOK_SECONDS))
        ):
            if not told:
                counted = output.pluralize(len(calls), "model call")
                self.voice.say(f"Waiting for the usage of {counted}. Ctrl-C leaves at once.")
                told = True

    def _await_purchases(
        self, job: Job, interrupted: bool, leaving: threading.Event, deadline: float
    ) -> None:
        """After an interruption it waits for what is on the wire, and not for tasks that still run."""
        told = False
        while (waiting := job.still_open(_LOOK_SECONDS)) and time.monotonic() < deadline:
            only_tasks = all(each.state == SUBMISSION_STATE_ACKED for each in waiting)
            if leaving.is_set() or (interrupted and only_tasks):
                return
            if not told:
                self.voice.say(
                    f"Waiting up to {self.guarded.ack_drain_seconds:g} s for "
                    f"{output.pluralize(len(waiting), 'open purchase')} to drain. Ctrl-C leaves at once.\n"
                    + brief_list(waiting)
                )
                told = True

    def _conclude(self, job: Job, ending: process.Ending) -> None:
        """Whatever goes wrong here is said, and the exit status stays the command's."""
        try:
            with plain_errors(), process.asked_to_leave() as leaving:
                job.end()
                self._drain(job, ending.interrupted, leaving)
                self._report(job, job.statement(), ending.status)
        except CounterfoilError as error:
            self.voice.warn(
                f"What was bought could not be read back: {error}\n"
                f"See it with: counterfoil ledger list --run {self.terms.name}{self.target.flags()}"
            )
            if self.voice.as_json:
                self.voice.report({"job": self.terms.name, "exit_status": ending.status})

    def _report(self, job: Job, statement: Statement, status: int) -> None:
        voice = self.voice
        seen = statement.bought or statement.reused or statement.model_calls or statement.refusals
        if not seen:
            voice.warn(
                "Saw no purchase. If the command did buy something, it went round the proxy\n"
                "with a key of its own, or to a provider that is not guarded."
            )
        if paid := [host for host in statement.unmetered if is_paid_host(host)]:
            voice.warn(
                f"The command reached paid APIs that have no profile: {', '.join(paid)}.\n"
                "What it spent there is not in the budget or the statement. To meter one, give it a profile "
                "in counterfoil.yaml."
            )
        if voice.as_json:
            about = {
                "job": self.terms.name,
                "exit_status": status,
                "guarded": [*self.guarded.providers.entries],
            }
            voice.report(about | statement_json(statement))
        elif seen or statement.unmetered:
            voice.show(*statement_parts(statement, self.target.flags()))
