"""Write the tables and pictures of the README and the manual from the committed result files."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.process import ROOT
from scripts.manual import pictures
from scripts.manual.files import Files
from scripts.manual.pages import filled


def stale_pages(files: Files) -> dict[Path, str]:
    """The new text of each page that its result files contradict."""
    old = {path: path.read_text(encoding="utf-8") for path in files.pages()}
    new = {path: filled(text, files) for path, text in old.items()}
    return {path: text for path, text in new.items() if text != old[path]}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m scripts.manual", description=__doc__)
    add = parser.add_argument
    add("--check", action="store_true", help="write nothing, and fail if a page is out of date")
    add("--sweep", type=Path, nargs="+", metavar="DIR", help="first take in these sweeps' rows")
    add("--rules", type=Path, metavar="DIR", help="first take in this comparison of rules")
    add("--refit", action="store_true", help="also fit and draw the pictured models")
    add("--data-dir", metavar="DIR", help="where --refit finds its sets")
    return parser


def main(argv: Sequence[str] | None = None, root: Path = ROOT) -> int:
    parser, files = _parser(), Files(root)
    args = parser.parse_args(argv)
    if args.check and (args.sweep or args.rules or args.refit):
        parser.error("--check writes nothing, so it takes no other option")
    try:
        if args.sweep:
            files.take_sweeps(args.sweep)
        if args.rules:
            files.take_rules(args.rules)
        stale = stale_pages(files)
        if args.check:
            for path in stale:
                print(f"{path} is out of date: run python -m scripts.manual", file=sys.stderr)
            return int(bool(stale))
        for path, text in stale.items():
            path.write_text(text, encoding="utf-8", newline="\n")
            print(f"Wrote {path}", file=sys.stderr)
        pictures.draw(files)
        if args.refit:
            pictures.refit(files, args.data_dir)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
