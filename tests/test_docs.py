"""The manual's examples run, and print what it says they print.

Within a page, in order: a block whose info string names a file (```toml design.toml) is saved; `python`
and `console` blocks are run; and a `text` block must be in the output of the block before it. A `sh`
block installs or benchmarks, and is left to CI and to the scripts.
An `output` block may vary with other libraries.
"""

import contextlib
import io
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hpcdose as hd
from hpcdose import testing

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_page(page):
    names, output = {"__name__": "__main__"}, ""
    for language, file, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if file:
            Path(file).write_text(code, encoding="utf-8")
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(code, page.name, "exec"), names)
            output = printed.getvalue()
        elif language == "console":
            commands = [[sys.executable, "-m", *shlex.split(line.removeprefix("$ "))] for line in code.splitlines()]
            output = "".join(subprocess.check_output(command, encoding="utf-8") for command in commands)
        elif language == "text":
            for line in code.splitlines():
                assert " ".join(line.split()) in " ".join(output.split()), f"{page.name} should show:\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, request, tmp_path, monkeypatch):
    if page.name == "warfarin.md":
        shutil.copy(request.getfixturevalue("data") / "iwpc_raw.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    run_page(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, _, anchor in re.findall(r"\]\((?!http)([^)#]*)(#([^)]*))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_covers_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    names = [*hd.__all__, *hd.jit.__all__, *testing.__all__, *hd.Reason.__members__]
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", reference)] == []
