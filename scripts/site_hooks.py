"""MkDocs hooks that add the command reference and CONTRIBUTING.md to the site.

mkdocs.yml names this file. The pages under docs/ are also read as plain Markdown, where a link may
lead to a source file. The site has no such files, so it shows those links as plain text.
"""

import contextlib
import io
import logging
import os
import re
from pathlib import Path
from unittest import mock

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from jetsc.cli import main

ROOT = Path(__file__).resolve().parents[1]
COMMANDS_MARKER = "<!-- command reference -->"

_PARENT_LINK = re.compile(r"\[([^\[\]]+)\]\((\.\./[^)#]*)[^)]*\)")
_OPTIONAL_FLAG = re.compile(r" \[-(?:[^\[\]]|\[[^\[\]]*\])*\]")
_FLAG = re.compile(r"(?<![\w`-])--[a-z][a-z-]*")

_log = logging.getLogger("mkdocs.hooks")  # Its warnings fail a strict build.


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add CONTRIBUTING.md as a page, with its links made relative to docs/."""
    text = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "contributing.md", content=text))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Fill in the command reference, and resolve the links that leave docs/."""
    if COMMANDS_MARKER in markdown:
        return markdown.replace(COMMANDS_MARKER, command_reference())
    docs = Path(config.docs_dir).resolve()
    folder = (docs / page.file.src_uri).parent

    def resolve(link: re.Match[str]) -> str:
        text, target = link[1], (folder / link[2]).resolve()
        if target.is_relative_to(docs):
            return link[0]
        if target == ROOT / "CONTRIBUTING.md":
            return link[0].replace("../CONTRIBUTING.md", "contributing.md")
        if not target.exists():
            _log.warning(f"{page.file.src_uri} links to {link[2]}, which does not exist")
        return text

    return _PARENT_LINK.sub(resolve, markdown)


def command_reference() -> str:
    """Markdown with a section for each command, made from its `--help`."""
    names = re.findall(r"\{(.*?)\}", _help_text())[0].split(",")
    return "\n\n".join(map(_command_section, names))


def _command_section(name: str) -> str:
    usage, *sections = re.split(r"\n\n(?=\S)", _help_text(name).strip())
    usage = _OPTIONAL_FLAG.sub("", usage.removeprefix("usage: "))
    parts = [f"## jetsc {name}", f"```text\n{usage} [options]\n```"]
    for section in sections:
        title, _, body = section.partition(":\n")
        if not body:
            parts.append(_as_markdown(section))
            continue
        # A group of arguments has a title, sometimes a description, and then its arguments.
        description, _, arguments = body.rpartition("\n\n")
        parts += [f"**{title[0].upper()}{title[1:]}**", _as_markdown(description.strip())]
        parts.append(_argument_table(arguments))
    return "\n\n".join(filter(None, parts))


def _argument_table(arguments: str) -> str:
    rows = ["| argument | meaning |", "| --- | --- |"]
    # argparse puts the help of a long option on the next line, indented further.
    for line in re.sub(r"\n {3,}", "  ", arguments).splitlines():
        argument, _, meaning = line.strip().partition("  ")
        meaning = _as_markdown(meaning.strip())
        # A list of choices would widen the first column, so it goes in the second.
        if listed := re.fullmatch(r"(\S+) \{(.*)\}", argument):
            choices = ", ".join(f"`{choice}`" for choice in listed[2].split(","))
            argument, meaning = f"{listed[1]} NAME", f"{meaning}<br>One of {choices}."
        if argument != "-h, --help":
            rows.append(f"| `{argument}` | {meaning} |")
    return "\n".join(rows)


def _as_markdown(text: str) -> str:
    """Help text with its flags set as code, and what Markdown would misread escaped."""
    parts = text.split("`")  # The odd-numbered parts are code already.
    parts[::2] = [_FLAG.sub(r"`\g<0>`", re.sub(r"[\[\]|*]", r"\\\g<0>", p)) for p in parts[::2]]
    return "`".join(parts)


def _help_text(*command: str) -> str:
    """What `jetsc [COMMAND] --help` prints on a terminal so wide that no line wraps."""
    with (
        mock.patch.dict(os.environ, COLUMNS="10000", NO_COLOR="1"),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        main([*command, "--help"])
    return printed.getvalue()
