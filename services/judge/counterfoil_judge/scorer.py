"""The judge's identity: a declared version, and the plug-ins that a suite uses."""

from collections.abc import Iterable

from counterfoil.formats.checks.plugins import Plugin
from counterfoil.identity import digest_of_json
from counterfoil.v1.run_pb2 import Scorer

# Raise it when the same evidence gets another verdict, status, score or owner. Runs of two versions are not
# compared until the older is judged again. The golden test holds what this version decides.
SCORER_VERSION = 2


def scorer_with(plugins: Iterable[Plugin]) -> Scorer:
    """Only the plug-ins that a suite uses count, so installing another changes no suite's scorer."""
    used = dict(sorted({(each.identity.kind, each.identity.name): each.identity for each in plugins}.items()))
    digest = digest_of_json([SCORER_VERSION, *([*name, identity.digest] for name, identity in used.items())])
    return Scorer(name="deterministic", digest=digest, plugins=used.values())
