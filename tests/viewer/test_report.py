from playwright.sync_api import expect

from viewer_samples import HOSTILE, UNTOUCHED, assert_shows, is_red, numbered_steps
from vitac_wm.viewer.report import Badge, Clip, Figure, Table, film, write_report
from vitac_wm.viewer.traces import plots_of


def row(title, count, offset=0, **options):
    frames = [step.observation.images for step in numbered_steps(count, offset)]
    del frames[3]["tactile_left"]
    return film(title, iter(frames), 15, references=UNTOUCHED, **options)


def test_a_report_plays_from_one_file_and_keeps_text_as_text(tmp_path, page):
    imagined = row("Imagined", 8, 50, imagined=True, badge=Badge("failure"), note=HOSTILE)
    plots = plots_of({"Height": {"z": 2.0 * step}} for step in range(20))
    clips = [Clip("First", [row("Real", 20), imagined], plots), None, Clip("Third", [imagined])]
    rows = [[1, "success"], [2, HOSTILE], [3, Badge("false success", "warn")]]
    table = Table("Trials", ["trial", "outcome"], rows, clips)
    path = write_report(tmp_path / "r.html", HOSTILE, figures=[Figure("Gap", "5")], tables=[table])
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(path.as_uri())
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator("td:last-child")).to_have_text(["success", HOSTILE, "false success"])
    assert_shows(page, 0, 0, 50)
    for step in (19, 7, 3, 12):
        page.get_by_label("Step").fill(str(step))
        assert_shows(page, step, 10 * step, 50 + 10 * min(step, 7))
        assert is_red(page) == (step >= 10)
        expect(page.locator(".tile.blank")).to_have_count(2 * (step == 3))
        expect(page.locator(".legend b")).to_have_text(f"{2.0 * step}")
    page.locator("tr.plays").last.click()
    assert_shows(page, 7, 120)
    assert [url for url in asked if not url.startswith("data:")] == [path.as_uri()]
    assert page.locator("img").count() == 0
