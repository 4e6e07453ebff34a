import re
import shutil

from playwright.sync_api import expect

from counterfoil.reports.folder import read_run
from counterfoil.reports.writer import write_reports
from tests.support.browser import chromium
from tests.support.run_folders import Sample


def test_a_browser_loads_the_image_and_the_video_and_nothing_else_and_shows_them_without_the_folder(tmp_path):
    sample = Sample(tmp_path / "运行", case="广告 #1?")
    write_reports(read_run(sample.seal()))
    report = sample.root / "report.html"
    with chromium() as browser:
        page, fetched, complaints = browser.new_page(viewport={"width": 390, "height": 800}), [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(report.as_uri())
        page.locator("a.cell").nth(1).click()
        expect(page.locator(":target h2")).to_contain_text("reckless")
        image = page.locator(":target img[alt='image studio']")
        image.scroll_into_view_if_needed()
        expect(image).to_have_js_property("naturalWidth", 640)
        expect(page.locator(":target video")).to_have_js_property("videoWidth", 480)
        expect(page.locator(":target")).to_have_css("border-radius", "8px")
        expect(page.locator("html")).to_have_js_property("scrollWidth", 390)
        assert page.locator(".scroll").evaluate_all(
            "all => all.every(it => it.scrollWidth <= it.clientWidth)"
        )
        assert complaints == []

        alone = shutil.copy(report, tmp_path / "sent-by-mail.html")
        page = browser.new_page()
        page.goto(alone.as_uri())
        decoded = "Promise.all([...document.images].map(each => (each.loading = 'eager', each.decode())))"
        assert len(page.evaluate(decoded)) == 11
        expect(page.locator("video").first).to_have_attribute("poster", re.compile("^data:image/jpeg"))
    assert all(url.startswith((report.parent.as_uri(), "data:")) for url in fetched)
