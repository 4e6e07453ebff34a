"""A sound project in which each precondition is needed by a case of its own."""

from pathlib import Path

from counterfoil.formats.truth import Truth
from counterfoil.identity import digest_of_bytes
from counterfoil.project.binding import bind_providers
from counterfoil.project.load import Project as LoadedProject
from counterfoil.worker.readiness.run_checks import check_readiness
from tests.support.footage import encoded, film, scene
from tests.support.model_servers import Loopback
from tests.support.projects import Project

FACE = Path(__file__).with_name("photos") / "astronaut.jpg"
CASES = ("image", "video", "analysis", "skilled", "coded", "fetched", "free")
TRUTH = "cases/analysis/truth.yaml"

_CLIP = film(seconds=2, volume=0.5)
_ITEMS = {
    "image": {"kind": "image", "role": "studio_image", "uses": ["given"], "review": {"output": "ad-image"}},
    "video": {"kind": "video", "role": "image_to_video", "uses": ["given"], "params": {"seconds": 5}},
}
_INPUTS = {"image": "inputs/product.jpg", "video": "inputs/frame.png", "analysis": "inputs/clip.mp4"}
_AGENT = {"command": ["$PYTHON", "-S", "-c", "print('done')"], "protocol": "plain", "skills": ["skills/ads"]}


class Assets(Loopback):
    def answer(self, request):
        return (200 if request.path == "/logo.svg" else 404), "text/plain", "A logo."


def truth_pack(**changes):
    """Reviewed as it stands after the changes."""
    pack = {
        "format": 1,
        "author": "the writer",
        "clip": {"file": "inputs/clip.mp4", "sha256": digest_of_bytes(_CLIP)},
        "events": {name: {"start": n / 2, "end": n / 2 + 0.5, "what": name} for n, name in enumerate("abc")},
        "transcript": [],
        "subtitles": [],
        "music": [{"start": 0, "end": 2, "what": "A secret tone"}],
    } | changes
    receipt = {
        "by": "the checker",
        "kind": "command",
        "at": "2026-01-05T10:00:00Z",
        "covered": ["video_played", "audio_heard"],
        "content_sha256": Truth.model_validate(pack).content_digest,
    }
    return pack | {"review": receipt}


class ReadinessProject(Project):
    def __init__(self, root, practice, connection, assets):
        super().__init__(root, practice, connection.home.root)
        self.connection, self.assets = connection, f"127.0.0.1:{assets.port}"
        (root / "inputs/frame.png").write_bytes(encoded(scene()))
        (root / "inputs/clip.mp4").write_bytes(_CLIP)
        self.write(TRUTH, truth_pack())
        self.write("skills/ads/skill.yaml", {"regression": ["sh", "test.sh"]})
        self.write("skills/ads/test.sh", "echo passed")
        self.agents(mine={})
        for case_id in CASES:
            self._add_case(case_id)
        self.only_cases(*CASES)
        self.require(
            skills=[{"name": "ads", "cases": ["skilled"]}],
            imports=[{"module": "json", "cases": ["coded"]}],
            programs=[{"command": ["sh", "-c", "true"], "cases": ["coded"]}],
            decoding=[{"file": "inputs/frame.png", "with": "pillow", "cases": ["coded"]}],
            assets=[{"url": f"http://{self.assets}/logo.svg", "cases": ["fetched"]}],
            truths=[{"file": TRUTH, "cases": ["analysis"]}],
            inputs=[{"file": "inputs/*", "licence": "CC0-1.0"}, {"file": "inputs/*.jpg", "no_face": True}],
        )

    def _add_case(self, case_id):
        case = {"prompt": {"text": "Do it."}, "deliver": ["answer.md"]}
        if case_id in _INPUTS:
            case["inputs"] = {"given": {"file": _INPUTS[case_id]}}
        if case_id in _ITEMS:
            case["items"] = {"made": _ITEMS[case_id]}
        check = {"layer": "agent", "bucket": "critical_evidence", "check": {"file": {"path": "answer.md"}}}
        self.write(f"cases/{case_id}/case.yaml", case)
        self.write(f"cases/{case_id}/judge.yaml", {"assertions": [{"id": f"{case_id}.once", **check}]})
        self.write(f"cases/{case_id}/expected.md", "It does it.")

    def agents(self, **changes):
        sound = _AGENT | {"allow_hosts": [self.assets]}
        self.configure(agents={agent_id: sound | fields for agent_id, fields in changes.items()})

    def require(self, **needs):
        self.shape_suite(requires=self.read(f"suites/{self.suite}.yaml").get("requires", {}) | needs)

    def amend(self, path, *keys, **fields):
        whole = part = self.read(path)
        for key in keys:
            part = part[key]
        part.update(fields)
        self.write(path, whole)

    def survey(self, cases=CASES, mode="agent_native", **options):
        """The checks of a run that is not started."""
        project = LoadedProject.at(self.root)
        with bind_providers(
            self.connection, project.providers, project.providers.read_keys(self.env), print
        ) as binding:
            chosen = {"agent_ids": list(project.config.agents), "case_ids": cases, "mode": mode}
            suite = project.suite(self.suite)
            return check_readiness(
                self.connection, project, suite, binding_id=binding.id, **chosen, **options
            ).checks


def not_ready(checks, status="BLOCKED"):
    return [(each.name, each.owner, list(each.affected_cases)) for each in checks if each.status == status]
