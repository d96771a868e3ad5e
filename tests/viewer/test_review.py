import json
import signal
import subprocess
import sys
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect

from browsing import TABLET
from samples import SIZES, random_steps, write_sample
from viewer_samples import HOSTILE, UNTOUCHED, assert_shows, is_red, numbered_steps
from vitac_wm.episodes import Episode, EpisodeWriter, Header, codec, open_dataset, write_episode
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.contact import reference_attachments
from vitac_wm.episodes.labels import (
    Verdict,
    discard,
    read_labels,
    restore,
    set_outcome,
    update_labels,
)
from vitac_wm.errors import VitacError
from vitac_wm.imagination.reviewing import reviewing
from vitac_wm.rig import standard_rig
from vitac_wm.viewer.catalogue import Catalogue
from vitac_wm.viewer.rows import Prediction, Predictor


def opened(page, address):
    page.goto(address)
    page.locator(".player.complete").wait_for()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_streams_and_plots_scrub_and_play_in_step(tmp_path, serve, page):
    steps = numbered_steps()
    del steps[5].observation.images["tactile_left"]
    header = Header(rig=standard_rig("sample", 15, SIZES), task="t", source="demonstration")
    write_episode(tmp_path, header, steps, attachments=reference_attachments(UNTOUCHED))
    opened(page, serve(tmp_path))
    press(page, *["ArrowRight"] * 5)
    assert_shows(page, 5, 50)
    expect(page.locator(".tile.blank figcaption")).to_have_text("tactile_left")
    page.get_by_label("Step").fill("9")
    assert_shows(page, 9, 90)
    assert not is_red(page)
    width_mm = 1000 * steps[9].observation.state.gripper_m
    expect(page.locator(".plot", has_text="Gripper")).to_contain_text(f"width{width_mm:.1f}")
    force_n = steps[9].observation.state.wrench[2]
    expect(page.locator(".plot", has_text="Force")).to_contain_text(f"z{force_n:.1f}")
    press(page, " ")
    assert_shows(page, 19, 190)
    assert is_red(page)
    press(page, "c", "ArrowLeft")
    assert_shows(page, 18, 180)
    assert not is_red(page)
    page.set_viewport_size(TABLET)
    assert page.locator("article").evaluate("(part) => part.scrollWidth <= part.clientWidth")


def test_filters_and_keys_relabel_discard_and_restore(tmp_path, serve, page):
    gappy = random_steps(20)
    del gappy[8].observation.images["main"]
    first = write_sample(tmp_path, task="a")
    second = write_sample(tmp_path, gappy, "failure", task="b", source="rollout")
    write_sample(tmp_path / "deeper", outcome=None, task="c")
    (tmp_path / "zero.mcap").write_bytes(b"")
    opened(page, serve(tmp_path))
    tasks = page.locator(".line b")
    for name, choice, found in (
        ("Task", "c", ["c"]),
        ("Source", "demonstration", ["a", "c"]),
        ("Outcome", "failure", ["b"]),
        ("Problem", "any", ["b", "unreadable"]),
        ("Problem", "main is missing from … of … steps", ["b"]),
    ):
        page.get_by_label(name, exact=True).select_option(choice)
        expect(tasks).to_have_text(found)
        page.get_by_label(name, exact=True).select_option(index=0)
    tasks.first.click()
    press(page, "F", "ArrowDown", "u", "d")
    expect(tasks).to_have_text(["a", "c", "unreadable"])
    assert (Episode(first).outcome, second.exists()) == ("failure", False)
    press(page, "r")
    expect(tasks).to_have_count(4)
    assert Episode(second).outcome is None
    tasks.last.click()
    press(page, "d")
    expect(tasks).to_have_count(3)
    assert len(open_dataset(tmp_path)) == 3
    page.reload()
    page.get_by_role("button", name="Trash").click()
    expect(tasks).to_have_text(["unreadable"])
    page.get_by_role("button", name="Restore").click()
    expect(tasks).to_have_count(0)
    assert (tmp_path / "zero.mcap").exists()


def dream(folder, probability, steps=None, **header):
    outcome = "success" if probability > 0.5 else "failure"
    path = write_sample(folder, steps, outcome, source="imagined", **header)
    reason = f"because {probability}"
    verdict = Verdict(
        outcome=outcome, success_probability=probability, plausible=True, reason=reason
    )
    update_labels(path, verdict=verdict)
    return path


def test_dreams_come_least_certain_first_and_can_be_overruled(tmp_path, serve, page):
    dreams = {p: dream(tmp_path, p) for p in (0.99, 0.3, 0.55)}
    write_sample(tmp_path)
    opened(page, serve(tmp_path))
    page.get_by_role("button", name="Dreams").click()
    expect(page.locator(".line .imagined")).to_have_text(["55%", "30%", "99%"])
    expect(page.locator(".verdict")).to_contain_text("because 0.55")
    press(page, "f")
    expect(page.locator(".verdict")).to_contain_text("because 0.3")
    press(page, "ArrowUp")
    expect(page.locator(".verdict")).to_contain_text("overruled")
    assert Episode(dreams[0.55]).outcome == "failure"
    assert read_labels(dreams[0.55]).verdict.outcome == "success"


def test_truth_stands_above_models_the_recorded_shadow_and_free_runs(tmp_path, serve, page):
    plain = Episode(write_sample(tmp_path / ".plain", numbered_steps()))
    topic, messages = plain.rig.resolve("imagined/main/image_raw"), list(plain.messages())
    for step in list(plain.steps())[1:]:
        seen = step.observation
        data = codec.encode_image(seen.images["main"] + 20, seen.time_ns, "main")
        early_ns = max(messages[0].received_ns, seen.time_ns - 500_000_000)
        messages.append(Message(topic, codec.IMAGE, data, early_ns))
    with EpisodeWriter(tmp_path, plain.header) as writer:
        for message in sorted(messages, key=lambda message: message.received_ns):
            writer.write(message)
        writer.finish("success")
    dream(tmp_path / "z", 0.9, numbered_steps(8, offset=100), parent=plain.header.id)

    def brighter(episode):
        reals = (step.observation.images for step in episode.steps())
        return Prediction(SIZES, ((real, {"main": real["main"] + 40}) for real in reals))

    def misfit(_):
        raise VitacError("it takes 30 Hz")

    opened(page, serve(tmp_path, [Predictor("bright", brighter), Predictor("fast", misfit)]))
    rows = page.locator(".row")
    expect(rows.locator(".name")).to_have_text(["Real", "Shadow", "bright", "fast", "Imagined 1"])
    expect(rows.nth(3)).to_contain_text("it takes 30 Hz")
    page.get_by_label("Step").fill("12")
    assert_shows(page, 12, 120, 140, 160, 0, 170)
    expect(rows.last).to_contain_text("ended")
    expect(page.locator(".plot", has_text="Error of bright")).to_contain_text("main40.0")


def test_imagined_runs_come_in_the_order_of_their_making(tmp_path):
    parent = Episode(write_sample(tmp_path)).header.id
    runs = [write_sample(tmp_path, task=task, source="imagined", parent=parent) for task in "cab"]
    catalogue = Catalogue(tmp_path)
    (real,) = (entry for entry in catalogue.entries() if entry["id"] == parent)
    assert list(catalogue.imagined_from(real["key"])) == runs


def test_a_long_plot_draws_few_steps_but_every_peak_and_gap(tmp_path, serve, page):
    line = [0] * 9000
    line[1234], line[4321], line[7000] = 5, -5, None
    page.goto(serve(tmp_path))
    drawn = "async (line) => (await import('./static/plot.js')).visibleSteps(line, 30)"
    steps = page.evaluate(drawn, line)
    assert steps == sorted(steps) and len(steps) < 400
    assert {0, 1234, 4321, 6999, 7001, 8999} <= set(steps) and 7000 not in steps


def test_a_real_model_predicts_the_twin(tmp_path, page):
    from vitac_bringup.twin.simulate import simulate

    simulate("cuboid", 1, tmp_path, seed=500_000)
    with reviewing(tmp_path, ["pretrained"], 0, restart_every=12) as address:
        page.goto(address)
        page.locator(".player.complete").wait_for(timeout=120_000)
        page.get_by_label("Step").fill("30")
        expect(page.locator(".player")).to_have_attribute("data-step", "30")
        expect(page.locator(".row.imagined .tile:not(.blank)")).to_have_count(4)
        errors = page.locator(".plot", has_text="Error of pretrained").locator("b")
        assert all(0 < float(error) < 30 for error in errors.all_inner_texts())


def test_names_and_instructions_stay_text(tmp_path, serve, page):
    folder = tmp_path / "<i>#?%2f\udce9"
    path = write_sample(folder, task=HOSTILE, instruction=HOSTILE)
    path = path.rename(folder / "<img src=x onerror=alert(1)>.mcap")
    address, asked = serve(tmp_path), []
    page.on("request", lambda request: asked.append(request.url))
    opened(page, address)
    expect(page.locator("article h2")).to_have_text(HOSTILE)
    expect(page.locator(".line b")).to_have_text(HOSTILE)
    expect(page.locator(".facts")).to_contain_text(path.name)
    assert page.locator("img").count() == 0
    assert all(url.startswith(address) for url in asked)
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("() => { document.body.innerHTML = '<b>' }")


def test_one_file_is_reviewed_without_its_neighbours(tmp_path):
    path, _ = write_sample(tmp_path), write_sample(tmp_path)
    catalogue = Catalogue(path)
    (entry,) = catalogue.entries()
    catalogue.discard(entry["key"])
    (entry,) = catalogue.entries()
    assert entry["discarded"]
    assert catalogue.restore(entry["key"])["name"] == path.name


def test_the_list_follows_the_folder(tmp_path):
    catalogue = Catalogue(tmp_path / "later")
    assert catalogue.entries() == []
    path = write_sample(tmp_path / "later")
    assert [entry["outcome"] for entry in catalogue.entries()] == ["success"]
    set_outcome(path, "failure")
    assert [entry["outcome"] for entry in catalogue.entries()] == ["failure"]
    path.with_name("twice.mcap").write_bytes(path.read_bytes())
    assert [len(entry["problems"]) for entry in catalogue.entries()] == [1, 1]


def test_restoring_overwrites_nothing(tmp_path):
    path = write_sample(tmp_path)
    discarded = discard(path)
    path.write_text("newer")
    with pytest.raises(VitacError, match="exists already"):
        restore(discarded)
    assert discarded.exists()
    assert path.read_text() == "newer"


def test_the_command_needs_neither_torch_nor_ros(tmp_path):
    write_sample(tmp_path)
    code = (
        "import atexit, sys, vitac_cli.main;"
        "atexit.register(lambda: print({'torch', 'rclpy'} & sys.modules.keys()));"
        "vitac_cli.main.main()"
    )
    command = [sys.executable, "-c", code, "view", tmp_path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            episodes = f"{process.stdout.readline().strip()}review/episodes"
            with urlopen(episodes) as listing:
                (entry,) = json.load(listing)
            with urlopen(f"{episodes}/{entry['key']}/rows/0/3") as frame:
                assert frame.headers["Content-Type"] == "image/jpeg"
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.stdout.read() == "set()\n"
    assert process.returncode == 0


@pytest.mark.parametrize(
    "place, options, words",
    [
        ("nothing", {}, "no file or folder at"),
        ("empty", {}, "no episodes"),
        ("notes.txt", {}, "no MCAP file"),
        ("data", {"models": ["nowhere"]}, "no checkpoint at nowhere"),
        ("data", {"restart_every": 12}, "needs a model"),
        ("data", {"port": 70_000}, "from 0 to 65535"),
    ],
)
def test_a_mistake_is_named(tmp_path, place, options, words):
    write_sample(tmp_path / "data")
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("words")
    with pytest.raises(VitacError, match=words), reviewing(tmp_path / place, **options):
        pass
