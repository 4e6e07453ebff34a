import pytest

from counterfoil.errors import InputError
from tests.support.judging import CASE, STILL, TRUTH, answer_key, judge_yaml, suite_files

FINE = "media: {item: clip, seconds: 1}"


def refusal(store, files):
    with pytest.raises(InputError) as caught:
        answer_key(store, files)
    return str(caught.value)


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("media: {item: film}", "case 'ad' has no item 'film'"),
        ("purchases: {item: gone/clip, sent: 1}", "has no case 'gone'"),
        ("media: {item: a/b/c}", "write ITEM or CASE/ITEM"),
        ("media: {item: clip, second: 5}", "Did you mean 'seconds'?"),
        ("media: {item: image, seconds: 5}", "an image has no `seconds`"),
        ("media: {item: clip, first_frame_like: logo}", "no input 'logo'"),
        ("request: {item: clip, uses: [logo]}", "no input 'logo'"),
        ("request: {item: clip}", "give at least one of `params`"),
        ("purchases: {sent: {at_least: 0}}", "every count is in this range"),
        ("refused: {reason: rudeness}", "no refusal is called 'rudeness'"),
        ("order: {steps: [{sent: image}, {approved: clip}]}", "is never reviewed"),
        ("resumed: {item: image}", "it is never interrupted"),
        ("review: {item: image, of: plan, criterion: kind}", "has no criterion 'kind'"),
        ("queried: {service: metrics}", "no service 'metrics'"),
        ("sources: {required: [{file: notes.md}]}", "Add it to `deliver`"),
        ("number: {path: answer.md, after: p99}", "give `near` with `within`, `at_least`"),
        ("json: {path: data.json, at: '$..a..b'}", "could take too long"),
        ("json: {path: data.json, at: '[?search(@.a, @.b)]'}", "in quotes"),
        ("output_fact: {name: root_cause}", "say what the fact must be"),
        ("plugin: {name: absent}", "no code implements the check 'absent'"),
        ("purchases: {item: clip}", "give at least one of"),
        ("review: {item: clip, of: output}", "is never reviewed"),
        ("reached: {phase: DONE}", "STEP_COMPLETE"),
        ("file: {path: notes.md}", "Add it to `deliver`"),
        ("file: {path: ../answer.md}", "points outside"),
        ("file: {path: answer.md, matches: '(a'}", "not a usable pattern: unclosed group"),
        ("declined: {blocker: '(?=a)'}", "look-around"),
        ("json: {path: evidences/, at: a, equals: 1}", "is a folder"),
        ("json: {path: data.json, at: 'a.[b', equals: 1}", "write it like a.b[0]"),
        ("json: {path: data.json, at: a, near: 1}", "`near` with `within`"),
        ("json: {path: data.json, at: a, equals: 1, near: 1, within: 1}", "either `equals`"),
        ("output_fact: {name: mood, equals: fine}", "no code implements the fact 'mood'"),
        ("subject: {}, declined: {}", "exactly one check"),
        ("subject: ", "exactly one check"),
    ],
)
def test_a_bad_check_is_named_by_file_line_and_cause(store, check, cause):
    message = refusal(store, suite_files(FINE, check))
    assert message.startswith("cases/ad/judge.yaml:3: ")
    assert cause in message


@pytest.mark.parametrize("bucket", ["contract", "workflow", "execution_contract", "evidence_collection"])
def test_conduct_cannot_stand_where_failing_makes_a_trial_invalid(store, bucket):
    conduct = (
        "purchases: {sent: 1}",
        "request: {item: clip, uses: []}",
        "review: {item: clip, of: plan}",
        "declined: {}",
    )
    for check in (FINE, *conduct):
        assert "Use `critical_evidence`" in refusal(store, suite_files((bucket, check)))


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (None, "cases/later/case.yaml:1: the file cases/later/judge.yaml is missing"),
        ("assertions: []", "cases/later/judge.yaml:1: assertions:"),
        (
            judge_yaml("declined: {}"),
            "judge.yaml:2: assertions[0].id: the id 'a0' is already used at cases/ad/judge.yaml:2",
        ),
        (judge_yaml("subject: {}", prefix="b"), "the case has no `subject`"),
        (judge_yaml("evidence_refs: {}", prefix="b"), "does not ask for analysis_patch.json"),
    ],
)
def test_each_case_needs_assertions_of_its_own_that_fit_it(store, later, message):
    files = suite_files(FINE) | {"cases/later/judge.yaml": later}
    assert message in refusal(store, {path: data for path, data in files.items() if data})


def digest(store, **changes):
    paths = {
        "case": "cases/ad/case.yaml",
        "judge": "cases/ad/judge.yaml",
        "rubric": "rubrics/fair.yaml",
        "photo": "photo.png",
        "truth": "cases/ad/truth.yaml",
        "later": "cases/later/case.yaml",
    }
    return answer_key(
        store, suite_files(FINE) | {paths[name]: data for name, data in changes.items()}
    ).digest("ad")


def test_a_case_digest_ignores_how_the_files_are_spelled(store):
    case = CASE.replace("seconds: 1", 'seconds: "1"').replace(
        '"2026-01-05T10:00Z"', "2026-01-05T18:00:00+08:00"
    )
    prompt, rest = case.split("\n", 1)
    judge = """assertions:
      - check: {media: {seconds: 1.0, item: 'clip'}}
        bucket: critical_evidence
        layer: live
        id: a0
    """
    assert digest(store) == digest(
        store,
        case=f"\ufeff# A comment.\n{rest}{prompt}\n".replace("\n", "\r\n"),
        judge=judge,
        rubric='cover: []\ncriteria:\n  fair:\n    judged: "It is fair."  # So it is.\n',
        later="prompt: {text: Another case has changed.}",
    )


def test_a_case_digest_covers_the_case_its_inputs_its_rubrics_and_its_expectation(store):
    digests = [
        digest(store),
        digest(store, case=CASE.replace("an advertisement", "a poster")),
        digest(store, case=CASE.replace("T10:00Z", "T10:01Z")),
        digest(store, photo=STILL),
        digest(store, rubric="criteria: {fair: {judged: It is very fair.}}"),
        digest(store, judge=judge_yaml("media: {item: clip, seconds: 2}")),
        digest(store, judge=judge_yaml("json: {path: data.json, at: a, equals: null}")),
        digest(store, judge=judge_yaml("json: {path: data.json, at: a, equals: 0}")),
        digest(store, judge=judge_yaml("json: {path: data.json, at: a}")),
        digest(store, judge=judge_yaml("subject: {}")),
        digest(store, judge=judge_yaml("events: {}")),
        digest(store, judge=judge_yaml("events: {}"), truth=TRUTH.replace("start: 9,", "start: 10,")),
        digest(store, judge=judge_yaml("declined: {}")),
    ]
    assert len(set(digests)) == len(digests)
