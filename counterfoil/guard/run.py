"""One guarded command, from the first word about it to its statement."""

import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from counterfoil.command_hints import with_flags
from counterfoil.connect import Target
from counterfoil.errors import CounterfoilError
from counterfoil.formats.provider_setup import retirement_notices
from counterfoil.guard import process
from counterfoil.guard.environment import check_base_urls, environment_for
from counterfoil.guard.job import Job, JobOptions, Statement, start
from counterfoil.guard.output import GuardOutput
from counterfoil.guard.providers import GuardedProviders
from counterfoil.guard.statement import brief_list, statement_json, statement_parts
from counterfoil.money import format_money
from counterfoil.project.binding import bind_providers
from counterfoil.project.key_leaks import holds_key
from counterfoil.project.variables import Variables
from counterfoil.providers.paid_hosts import is_paid_host
from counterfoil.reports.safe_text import pluralize
from counterfoil.rpc.errors import plain_errors
from counterfoil.v1.purchase_pb2 import SUBMISSION_STATE_ACKED

_POLL_SECONDS = 0.25
# As a shell has them.
_NOT_FOUND, _NOT_RUNNABLE = 127, 126


@dataclass(frozen=True)
class Guard:
    target: Target
    guarded: GuardedProviders
    job_options: JobOptions
    messages: GuardOutput

    def run(self, command: Sequence[str], own: Variables) -> int:
        """Gives the command's exit status."""
        guarded, messages = self.guarded, self.messages
        process.end_at_once_on_ctrl_c()
        check_base_urls(guarded, own.merged)
        with (
            self.target.connect("ledger", "submitter") as connection,
            bind_providers(
                connection, guarded.providers, guarded.keys, messages.warn, self._notice
            ) as binding,
            tempfile.TemporaryDirectory(prefix="counterfoil-guard-") as folder,
        ):
            job = start(connection, binding, guarded, self.job_options)
            environment = environment_for(guarded, own, job.access, Path(folder))
            self._announce(command, environment.withheld)
            try:
                result = process.run(command, environment.variables, connection.home_lost)
            except OSError as error:
                missing = isinstance(error, FileNotFoundError)
                messages.warn(f"{command[0]}: {'command not found' if missing else error.strerror}")
                result = process.CommandExit(_NOT_FOUND if missing else _NOT_RUNNABLE, interrupted=False)
                if not messages.as_json:
                    return result.status
            self._finish(job, result)
        return result.status

    def _notice(self, text: str) -> None:
        self.messages.notice(with_flags(text, self.target.flags))

    def _announce(self, command: Sequence[str], withheld: Sequence[str]) -> None:
        guarded, job_options, messages = self.guarded, self.job_options, self.messages
        budget = format_money(job_options.budget_micros, guarded.providers.setup.currency)
        whose = f" for all runs of job {job_options.name}" if job_options.policy.resumable else ""
        messages.say(f"Guarding {', '.join(guarded.providers.entries)}, with a budget of {budget}{whose}.")
        for name, variable in guarded.skipped.items():
            messages.warn(f"Skipping {name}: {variable} is not set, so calls to it will be refused.")
        if guarded.unpriced:
            messages.warn(
                f"No price is set for {', '.join(guarded.unpriced)}, so their media will be refused.\n"
                "Give their prices, as in --price 0.04 --price video=0.35. Model calls need none."
            )
        if withheld:
            messages.warn(f"Kept from the command, since they hold real keys: {', '.join(withheld)}.")
        if any(holds_key(word, guarded.keys.values()) for word in command):
            messages.warn(
                "The command's arguments hold a real key, and a request with it will be refused.\n"
                "Have it read the variable itself, as in: sh -c 'curl -H \"Authorization: Key $FAL_KEY\" ...'"
            )

    def _drain(self, job: Job, interrupted: bool, leaving: threading.Event) -> None:
        deadline = time.monotonic() + self.guarded.ack_drain_seconds
        if interrupted:
            self.messages.say("Stopped. Draining receipts and downloads.")
        self._await_purchases(job, interrupted, leaving, deadline)
        told = False
        while (
            not leaving.is_set() and time.monotonic() < deadline and (calls := job.open_calls(_POLL_SECONDS))
        ):
            if not told:
                waiting = pluralize(len(calls), "model call")
                self.messages.say(f"Waiting for the usage of {waiting}. Ctrl-C leaves at once.")
                told = True

    def _await_purchases(
        self, job: Job, interrupted: bool, leaving: threading.Event, deadline: float
    ) -> None:
        """After an interruption it waits for what is on the wire, and not for tasks that still run."""
        told = False
        while (waiting := job.still_open(_POLL_SECONDS)) and time.monotonic() < deadline:
            only_tasks = all(each.state == SUBMISSION_STATE_ACKED for each in waiting)
            if leaving.is_set() or (interrupted and only_tasks):
                return
            if not told:
                self.messages.say(
                    f"Waiting up to {self.guarded.ack_drain_seconds:g} s for "
                    f"{pluralize(len(waiting), 'open purchase')} to drain. Ctrl-C leaves at once.\n"
                    + brief_list(waiting)
                )
                told = True

    def _finish(self, job: Job, result: process.CommandExit) -> None:
        """Whatever goes wrong here is said, and the exit status stays the command's."""
        try:
            with plain_errors(), process.stop_requests() as leaving:
                job.end()
                self._drain(job, result.interrupted, leaving)
                self._report(job, job.statement(), result.status)
        except CounterfoilError as error:
            self.messages.warn(
                f"What was bought could not be read back: {error}\n"
                f"See it with: counterfoil ledger list --run {self.job_options.name}{self.target.flags}"
            )
            if self.messages.as_json:
                self.messages.report({"job": self.job_options.name, "exit_status": result.status})

    def _report(self, job: Job, statement: Statement, status: int) -> None:
        messages = self.messages
        reused = statement.reused or statement.reused_calls
        seen = statement.bought or reused or statement.model_calls or statement.refusals
        if not seen:
            messages.warn(
                "Saw no purchase. If the command did buy something, it went round the proxy\n"
                "with a key of its own, or to a provider that is not guarded."
            )
        requests = [each.request for each in statement.bought] + [each.request for each in statement.refusals]
        named = [(each.provider, each.model) for each in requests]
        named += [(each.provider, each.model) for each in statement.model_calls]
        for notice in retirement_notices(self.guarded.providers.setup, named):
            messages.warn(notice)
        if paid := [host for host in statement.unmetered if is_paid_host(host)]:
            messages.warn(
                f"The command reached paid APIs that have no profile: {', '.join(paid)}.\n"
                "What it spent there is not in the budget or the statement. To meter one, give it a profile "
                "in counterfoil.yaml."
            )
        if messages.as_json:
            about = {
                "job": self.job_options.name,
                "exit_status": status,
                "guarded": [*self.guarded.providers.entries],
            }
            messages.report(about | statement_json(statement))
        elif seen or statement.unmetered:
            messages.show(*statement_parts(statement, self.target.flags))
