"""A project whose embedded services stay up, so that tests can buy quickly and then use the real CLI."""

import shlex
from contextlib import ExitStack

import httpx
import yaml

from counterfoil.connect import connect
from counterfoil.home import Home
from counterfoil.providers.profile import builtin_profiles
from counterfoil.rpc import ledger
from counterfoil.v1 import ledger_pb2
from counterfoil.v1.purchase_pb2 import DELIVERY_RESULT, SUBMISSION_STATE_UNKNOWN
from scripts.local_servers import Practice
from tests.support.cli import counterfoil
from tests.support.purchasing import MEDIA_PROVIDERS, PRICES, REAL_KEY, PurchaseServices

KEYS = {builtin_profiles()[name].auth.key_env: REAL_KEY for name in MEDIA_PROVIDERS}
_HEADERS = {"dashscope": {"X-DashScope-Async": "enable"}}


def order(provider, prompt, **more):
    """The URL and body of a small purchase."""
    return {
        "openai": (
            "api.openai.com/v1/images/generations",
            {"model": "gpt-image-1", "prompt": prompt, **more},
        ),
        "fal": ("queue.fal.run/fal-ai/flux/dev", {"prompt": prompt, "num_images": 1, **more}),
        "replicate": (
            "api.replicate.com/v1/models/acme/paint/predictions",
            {"input": {"prompt": prompt, "num_outputs": 1, **more}},
        ),
        "ark": (
            "ark.cn-beijing.volces.com/api/v3/contents/generations/tasks",
            {"model": "seedance", "content": [{"type": "text", "text": prompt}], "duration": 1, **more},
        ),
        "dashscope": (
            "dashscope.aliyuncs.com/api/v1/services/aigc/text2image/image-synthesis",
            {"model": "wanx", "input": {"prompt": prompt, **more}, "parameters": {"n": 1}},
        ),
    }[provider]


def buy(buyer, provider, prompt="a red kite", **more):
    url, body = order(provider, prompt, **more)
    headers = buyer.auth(provider) | _HEADERS.get(provider, {})
    return buyer.http.post(f"https://{url}", json=body, headers=headers)


class LedgerProject(PurchaseServices):
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / ".counterfoil"
        self.bindings = []
        self._suffix = ""

    def __enter__(self):
        with ExitStack() as stack:
            self.practice = stack.enter_context(Practice(key=REAL_KEY))
            self.connection = stack.enter_context(connect(Home(self.home), None, ["submitter"]))
            self._direct = stack.enter_context(httpx.Client(base_url=self.practice.url, trust_env=False))
            self._stack = stack.pop_all()
        self.ledger, self.submitter = self.connection.ledger, self.connection.submitter
        self.store = self.connection.artifacts
        providers = {
            name: {"profile": name, "upstream": self.practice.url, "prices": PRICES}
            for name in MEDIA_PROVIDERS
        }
        (self.folder / "counterfoil.yaml").write_text(yaml.safe_dump({"providers": providers}))
        (self.folder / "bill.txt").write_text("The provider's bill\n")
        return self

    def tidy(self):
        """Leaves no doubt, no freeze and nothing to adopt for the next test."""
        self.detach_all()
        for each in self.submissions(states=[SUBMISSION_STATE_UNKNOWN]):
            decision = ledger.new_decision("a test", "", self.store.put(b"tidied"))
            self.ledger.Resolve(
                ledger_pb2.ResolveRequest(
                    decision=decision, submission_id=each.id, resolution=ledger_pb2.RESOLUTION_NOT_BOUGHT
                )
            )
        ids = [each.id for each in self.ledger.ListFreezes(ledger_pb2.ListFreezesRequest()).freezes]
        self.ledger.Unfreeze(
            ledger_pb2.UnfreezeRequest(decision=ledger.new_decision("a test"), freeze_ids=ids)
        )
        for each in self.submissions():
            report = ledger_pb2.DeliveryReport(submission_id=each.id, delivery=DELIVERY_RESULT)
            self.ledger.Transact(
                ledger_pb2.TransactRequest(operations=[ledger_pb2.Operation(delivery=report)])
            )
        self.practice.reset()

    def cli(self, *arguments, **options):
        return counterfoil("ledger", *arguments, **{"cwd": self.folder, "env": KEYS} | options)

    def follow(self, advice, *more, **options):
        """Runs the command that ends a message, exactly as it is printed."""
        return self.cli(*shlex.split(advice.rpartition("counterfoil ledger ")[2]), *more, **options)

    def lose(self, provider, prompt="a red kite", *, buyer=None, fault=None, **more):
        """An UNKNOWN, by default one that the provider took. With no `buyer`, its command has ended."""
        own = buyer or self.attach().guard(freeze_channel=True)
        self.practice.fault(**fault or {"action": "drop"}, times=1)
        self.refusal = buy(own, provider, prompt, **more).json()["message"]
        lost = own.submissions()[-1]
        assert lost.state == SUBMISSION_STATE_UNKNOWN
        if not buyer:
            own.binding.detach()
        return lost

    def buy_elsewhere(self, provider, prompt, count=1, **more):
        """With the same account, but not through Counterfoil. These tasks fail, so nothing is drawn."""
        url, body = order(provider, prompt, **more)
        host, _, path = url.partition("/")
        key = f"{builtin_profiles()[provider].auth.scheme} {REAL_KEY}"
        headers = {"x-forwarded-host": host, "authorization": key} | _HEADERS.get(provider, {})
        self.practice.fault(action="fail_task", times=count)
        for _ in range(count):
            self._direct.post(f"/{path}", json=body, headers=headers).raise_for_status()

    def now(self, submission):
        return self.submissions(id=submission.id)[0]
