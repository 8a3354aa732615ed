"""The manual's commands run, its settings parse, and its links lead somewhere."""

import re

import pytest

from harness.shunt import BINARY, ROOT
from harness.tools import need

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# These need a terminal or a client, and have tests of their own.
ELSEWHERE = ("top", "serve")
# These go on until Ctrl-C.
ENDLESS = re.compile(r"(run|capture|monitor *$)")


def blocks(page, *languages):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in fenced if language in languages]


def commands(page):
    found = re.findall(
        r"^(?:\$ |sudo )?shunt (.*)", "".join(blocks(page, "sh", "console")), re.MULTILINE
    )
    return [command for command in found if not command.startswith(ELSEWHERE)]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands_run_in_their_order(device, shunt, tmp_path, page):
    (tmp_path / "host").symlink_to(ROOT / "host")
    (tmp_path / "ttl.bpf.c").symlink_to(ROOT / "monitor-primitive/examples/ttl.bpf.c")
    for command in commands(page):
        # A file that a page names is the first listing in its language.
        for name, language in re.findall(r"\b(\w+\.(c|p4))\b", command):
            if language == "p4":
                need("p4c-ebpf")
            if listings := blocks(page, language):
                (tmp_path / name).write_text(listings[0])
        if not command.startswith(("run", "doctor")) and not shunt.process:
            shunt.start()
        limit = "timeout --preserve-status -s INT 2" if ENDLESS.match(command) else ""
        done = device.router.attempt(f"{limit} {BINARY} {command}", cwd=tmp_path)
        assert (done.returncode in (0, 130), "error" in done.stderr) == (True, False), done.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")])
def test_settings_lack_nothing_but_their_files_and_interfaces(shunt, tmp_path, page):
    for text in blocks(page, "toml"):
        (tmp_path / "shunt.toml").write_text(text)
        done = shunt.attempt(f"plan --config {tmp_path}/shunt.toml")
        assert done.returncode == 0 or re.search("No such file|eth3", done.stderr), done.stderr


def anchors(file):
    headings = re.findall("^#+ (.*)", file.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
