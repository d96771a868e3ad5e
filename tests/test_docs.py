"""The manual against the code: its commands, options, names, rig files and links."""

import ast
import inspect
import pkgutil
import re
import shlex
from pathlib import Path
from string import Template

import pytest
import typer

from vitac_cli.main import app
from vitac_ros import topics
from vitac_wm.episodes.labels import Labels
from vitac_wm.rig import read_rig
from vitac_wm.rig.results import Result

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def leaves(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from leaves(command, (*path, name))
        else:
            yield (*path, name), command


COMMANDS = dict(leaves(typer.main.get_command(app)))


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(page.read_text("utf-8")) if kind == language]


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def command_lines(page):
    """The words after `vitac`, with the block's own shell variables filled in."""
    for block in blocks(page, "sh"):
        variables = dict(re.findall(r'^(\w+)="?([^"\n]*)"?$', block, re.M))
        lines = re.sub(r"^\w+=.*", "", block.replace("\\\n", " "), flags=re.M)
        filled = Template(lines).safe_substitute(variables)
        for rest in re.findall(r"(?:^|-m |vitac_ros )vitac(?:_cli)? (.*)", filled, re.M):
            yield shlex.split(rest, comments=True)


def split_command(words):
    path = next((path for path in COMMANDS if tuple(words[: len(path)]) == path), None)
    assert path, f"no such command: {words}"
    return COMMANDS[path], words[len(path) :]


def options_of(command):
    return {"--help", *(o for p in command.params for o in (*p.opts, *p.secondary_opts))}


ANY_OPTION = {
    *(option for command in COMMANDS.values() for option in options_of(command)),
    *re.findall(r"--[\w-]+", "".join(p.read_text("utf-8") for p in ROOT.glob("benchmarks/*.py"))),
    # accelerate's
    *("--num_machines", "--machine_rank", "--main_process_ip", "--num_processes", "--use_fsdp"),
}


@each_page
def test_every_command_line_parses(page):
    for words in command_lines(page):
        command, arguments = split_command(words)
        command.make_context(command.name, arguments)


def test_the_first_steps_are_the_whole_loop():
    used = {words[0] for words in command_lines(ROOT / "docs" / "first-steps.md")}
    assert used >= {"init", "doctor", "calibrate", "record", "train", "compare", "dream", "export"}


@each_page
def test_commands_in_the_text_have_their_options(page):
    for span in spans(page):
        words = span.split()
        if span.startswith("--"):
            assert words[0] in ANY_OPTION, span
        elif words[0] == "vitac" and len(words) > 1 and words[-1] not in ("…", "--help"):
            if tuple(words[1:]) in {path[:1] for path in COMMANDS}:
                continue
            command, arguments = split_command(words[1:])
            assert {a for a in arguments if a.startswith("--")} <= options_of(command), span


@each_page
def test_links_resolve(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = target.partition("#")
        linked = page.parent / name if name else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(linked), re.M)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, target


@each_page
def test_python_names_exist(page):
    names = [match[0] for span in spans(page) if (match := re.match(r"vitac_\w+\.[\w.]+", span))]
    for code in blocks(page, "python"):
        for module, imported in re.findall(r"^from (vitac_[\w.]+) import (.*)", code, re.M):
            names += [f"{module}.{name}" for name in imported.split(", ")]
    for name in names:
        pkgutil.resolve_name(name)


@each_page
def test_rig_files_are_read(page, tmp_path):
    for text in blocks(page, "yaml"):
        (tmp_path / "rig.yaml").write_text(text, "utf-8")
        read_rig(tmp_path / "rig.yaml")


def test_each_command_has_the_python_call_that_it_makes():
    rows = re.findall(r"^\| `([a-z -]+)` \| (.*) \|$", prose(ROOT / "docs" / "python.md"), re.M)
    assert {tuple(name.split()) for name, _ in rows} == COMMANDS.keys()
    for name, calls in rows:
        source = inspect.getsource(COMMANDS[tuple(name.split())].callback)
        called = {
            ast.unparse(node.func).rpartition(".")[2]
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Call)
        }
        assert set(re.findall(r"`vitac_[\w.]+\.(\w+)`", calls)) <= called, name


def test_the_references_name_every_topic_and_key():
    named = {
        name.removeprefix("gate/")
        for page in ("topics.md", "formats.md")
        for name in spans(ROOT / "docs" / page)
    }
    own = {v for k, v in vars(topics).items() if k.isupper() and isinstance(v, str)}
    assert not {*own, *Labels.model_fields, *Result.model_fields} - {*named, topics.SHADOW}
