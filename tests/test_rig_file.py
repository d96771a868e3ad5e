import re
from pathlib import Path

import pytest

from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig, read_rig

RIG = """\
name: 0123
step_delay_s: 5e-2
streams:
  main: &camera
    topic: /camera/image_raw
    options: {serial: 001234}
  side: {<<: *camera, topic: /side/image_raw}
  tactile_left: /gel/image
extra_topics:
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_type_and_save_it(tmp_path, encoding, newline):
    (tmp_path / "rig.yaml").write_text(RIG, encoding=encoding, newline=newline)
    rig = read_rig(tmp_path / "rig.yaml")
    assert (rig.name, rig.step_delay_s, rig.extra_topics) == ("0123", 0.05, ())
    assert (rig.streams["side"].topic, rig.streams["side"].options) == (
        "/side/image_raw",
        {"serial": "001234"},
    )
    assert [stream.kind for stream in rig.streams.values()] == ["camera", "camera", "tactile"]


@pytest.mark.parametrize(
    "text, words",
    [
        (
            RIG.replace("    topic", "    topci"),
            "line 5: unknown key 'topci' (did you mean 'topic'?)",
        ),
        (RIG + "name: again", "line 10: key 'name' repeats line 1"),
        (RIG + "rate_hz: fast", "line 10: rate_hz: "),
        (RIG + "limits: {step: 1}", "valid: force_n, "),
        (RIG + "version: 2", "reads rig version 1, not 2"),
        (RIG.replace("  main", "\tmain"), "use spaces, not tabs"),
        ("streams: {main: {size: [4, 3]}}", "streams.main.topic: needs a value"),
        ("streams: {Main: a}", "line 1: streams.Main: needs a role of lower-case letters"),
        ("streams: {main: a-b}", "needs a ROS name, as in /camera/image_raw, not 'a-b'"),
        ("streams: {main: {topic: a, size: 64x48}}", "size: needs a list, as in [1, 2], not '64x"),
        ("rate_hz: 7,5", "not '7,5'"),
        ("arm: franka", "arm: needs keys with values, not 'franka'"),
        (RIG + "gripper: {max_width_m: 85}", "line 10: gripper.max_width_m is in metres"),
        ("arm: {flange_T_tool: {translation: [0, 0, 160]}}", "metres, so it cannot be 160"),
        ("limits: {step_m: 20}", "limits.step_m is in metres"),
        ("streams: {main: {topic: a, tolerance_s: 50}}", "tolerance_s is in seconds"),
        ("streams: [", "is not valid YAML"),
        ("", "holds no settings"),
        ("a: &a [*a]", "repeats itself without end"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, text, words):
    (tmp_path / "rig.yaml").write_text(text)
    with pytest.raises(VitacError) as raised:
        read_rig(tmp_path / "rig.yaml")
    assert words in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_file_in_a_drivers_options_is_found_beside_the_rig_file(tmp_path):
    (tmp_path / "lab.jpg").touch()
    (tmp_path / "rig.yaml").write_text("name: lab.jpg\narm: {options: {a: lab.jpg, b: 10.0.0.2}}")
    rig = read_rig(tmp_path / "rig.yaml")
    assert rig.arm.options == {"a": str(tmp_path / "lab.jpg"), "b": "10.0.0.2"}
    assert rig.name == "lab.jpg"


def test_no_break_spaces_are_spaces(tmp_path):
    (tmp_path / "clean.yaml").write_text(RIG)
    (tmp_path / "pasted.yaml").write_text(RIG.replace(" ", "\xa0"), "utf-8")
    assert read_rig(tmp_path / "pasted.yaml") == read_rig(tmp_path / "clean.yaml")


def test_a_blank_undoes_a_merged_value(tmp_path):
    text = "streams:\n  a: &a {topic: a, store: {jpeg_quality: 50}}\n  b: {<<: *a, store: }"
    (tmp_path / "rig.yaml").write_text(text)
    streams = read_rig(tmp_path / "rig.yaml").streams
    assert [stream.store.jpeg_quality for stream in streams.values()] == [50, None]


def test_the_reference_names_every_key():
    text = (Path(__file__).parents[1] / "docs" / "rig.md").read_text("utf-8")
    schema = Rig.model_json_schema()
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part["properties"]}
    assert not keys - set(re.findall(r"`(\w+)`", text))
