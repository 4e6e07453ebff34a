import io

from rich.console import Console

from counterfoil.reports.folder import read_run
from counterfoil.reports.layout import REPORTS
from counterfoil.reports.render.terminal import verdicts
from counterfoil.reports.writer import write_reports


def render_all(sample, width=1000):
    """Every report's text, the terminal's too."""
    run = read_run(sample.seal())
    write_reports(run)
    screen = io.StringIO()
    Console(file=screen, width=width).print(verdicts(run))
    written = {name: run.report_path(name).read_text(encoding="utf-8") for name in REPORTS.values()}
    return {"terminal": screen.getvalue(), **written}


def silent_on(reports, *phrases):
    """The reports that lack any of the phrases."""
    return [
        name for name, text in reports.items() if not all(each in text.replace("`", "") for each in phrases)
    ]
