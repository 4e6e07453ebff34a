"""Google's own examples under `guard`, with a key and a budget and nothing else."""

import json
import sys
from decimal import Decimal

from tests.e2e.guard.project import KEY, PROGRAMS, configure, report_of

REFUSED = ("an agent", "'google_search'", "'code_execution'")


def test_the_examples_of_the_sdks_readme_run_unchanged_at_list_prices(project, provider, tmp_path):
    configure(tmp_path, {"gemini": {"upstream": provider.url}})
    provider.rate(kind="model", model="gemini-4-hydrogen", input_price=1.5, cached_price=0.075, price=7.5)
    provider.rate(kind="model", model="gemini-embedding-2", input_price=0.2, price=0)
    command, env = [sys.executable, PROGRAMS / "genai_readme.py"], {"GEMINI_API_KEY": KEY}
    done = project.guard(command, "--json", cwd=tmp_path, env=env, price=None)

    ends, report = json.loads(done.stdout), report_of(done)
    errors = list(filter(None, ends))
    assert len(errors) == len(REFUSED), errors
    assert [why for why, error in zip(REFUSED, errors, strict=True) if why not in error] == []
    assert len(ends) > 50
    bought = project.submissions(report["job"])
    assert sorted(each.request.kind for each in bought) == ["audio", "audio", "image", "image"]
    assert all(each.charge_micros and each.outputs[0].digest for each in bought)
    assert (len(provider.bill()), Decimal(report["held"])) == (4, 0)
    billed = [Decimal(line["amount"]) for line in provider.model_calls()]
    charged = Decimal(report["charged"]) - Decimal(sum(each.charge_micros for each in bought)) / 10**6
    # Each charge is rounded up to a millionth.
    assert 0 <= charged - sum(billed) < Decimal(len(billed)) / 10**6
