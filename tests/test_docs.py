"""Runs the manual: each page's blocks in order, in an empty folder."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^( *)```(\w*)(?: title="([^"]+)")?\n(.*?)^\1```$', re.MULTILINE | re.DOTALL)


def script_of(page):
    steps = []
    for _, language, title, indented in BLOCK.findall(page.read_text()):
        text = textwrap.dedent(indented)
        if title:
            steps.append(f"_write({title!r}, {text!r})")
        elif language == "sh":
            steps.append(f"_subprocess.run(['sh', '-ec', {text!r}], check=True)")
        elif language == "python":
            steps.append(f"exec(compile({text!r}, {page.name!r}, 'exec'))")
    return steps


PRELUDE = """\
import pathlib as _pathlib, subprocess as _subprocess
def _write(name, text):
    _pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    _pathlib.Path(name).write_text(text)
"""


def run_python(arguments, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if script_of(page)], ids=lambda page: page.stem
)
def test_the_commands_and_snippets_of_a_page_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    run_python(["-c", PRELUDE + "\n".join(script_of(page))], tmp_path)


def test_the_demo_reports_on_the_fmu_and_on_a_large_cohort(tmp_path):
    run_python([ROOT / "examples" / "demo.py"], tmp_path)
    assert len(list(tmp_path.glob("demo/1/*/report.html"))) == 2


def test_the_site_builds_with_no_broken_link(tmp_path):
    run_python(["-m", "mkdocs", "build", "--strict", "--quiet", "--site-dir", tmp_path], ROOT)
    assert "run_study" in (tmp_path / "api" / "index.html").read_text()
