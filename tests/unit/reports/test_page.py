import re

from counterfoil.reports.folder import read_run
from counterfoil.reports.render.charts import score_by_cost, timeline
from counterfoil.reports.writer import write_reports
from tests.support.run_folders import Sample


def written(sample):
    write_reports(read_run(sample.seal()))
    return sample.root / "report.html"


def test_an_output_that_never_came_has_an_empty_frame_that_says_why(sample):
    unlucky = written(sample).read_text().split("<article")[3]
    assert "<video" not in unlucky
    assert re.search(r"Outcome UNKNOWN</strong>.*?0\.35 USD held", unlucky, re.DOTALL)


def test_files_that_could_run_or_lie_outside_are_named_and_never_linked(sample, tmp_path):
    bundle = sample.bundles["careful", 1]
    trial = bundle.trials[0]
    for name in ("page.html", "drawing.svg"):
        trial.items[0].outputs.append(sample.add_file(bundle, f"outputs/{name}", b"<svg/>"))
    (tmp_path / "private.txt").write_text("Not of this run.")
    trial.delivered["answer.md"].relative_path = "../private.txt"
    html = written(sample).read_text()
    linked = " ".join(re.findall(r'(?:href|src)="([^"]*)"', html))
    for name in ("page.html", "drawing.svg", "private.txt"):
        assert name in html
        assert name not in linked
    assert "Not of this run." not in html


def test_a_large_run_fetches_no_media_until_it_is_wanted(tmp_path):
    html = written(Sample(tmp_path, repetitions=5)).read_text()
    assert html.count("<video") == html.count('preload="none"') == 10
    assert html.count("<img") == html.count('loading="lazy"') == 30
    links, trials = (re.findall(f'{start}(trial-[^"]*)"', html) for start in ('href="#', 'id="'))
    assert len(trials) == 15
    assert sorted(links) == sorted(set(trials))


def test_score_is_plotted_against_cost_with_what_is_held_apart(sample):
    plot = score_by_cost(read_run(sample.seal()))
    assert plot.cost.ticks[-1] == (100, "0.40")
    assert [(mean.agent_id, mean.x, mean.held_x, mean.y) for mean in plot.means] == [
        ("careful", 97.5, 97.5, 0),
        ("reckless", 97.5, 97.5, 31),
        ("unlucky", 10, 97.5, 42.5),
    ]
    assert written(sample).read_text().count('<circle class="ring"') == 3


def test_the_timeline_has_each_lanes_turns_in_their_places(sample):
    lanes = timeline(read_run(sample.seal()))
    assert [row.name for row in lanes.rows] == ["careful", "reckless", "unlucky"]
    places = [(lanes.place(span.start), lanes.width(span)) for span in lanes.rows[0].spans]
    assert places == [(0, 33.33), (66.67, 33.33)]
    assert written(sample).read_text().count('<rect class="span turn') == 6


def test_a_later_judgments_page_finds_the_media(sample):
    sample.seal()
    sample.rejudge(2)
    write_reports(read_run(sample.root))
    page = sample.root / "judgments/2/report.html"
    sources = re.findall(r'src="([^"]*)"', page.read_text())
    assert sources
    assert all((page.parent / source).is_file() for source in sources)
