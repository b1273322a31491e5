"""Fetches the summaries that data/labels.tsv refers to, into a corpus directory for training."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

CRATE_DIRECTORY = Path(__file__).resolve().parents[2]
sys.path.append(str(CRATE_DIRECTORY.parent / "diff" / "tests" / "evaluation"))

from fetch_data import extract_summary, fetch_file


def parse_summary_labels(column: str) -> dict[str, Any]:
    """Parses a column such as `language=en tests_pass ?pushed changed=a.py`."""
    labels: dict[str, Any] = {"claims": [], "ambiguous": [], "files": []}
    for word in column.split():
        name, _, value = word.partition("=")
        if name == "language":
            labels["language"] = value
        elif value:
            labels["files"].append({"fate": name, "path": value})
        else:
            labels["ambiguous" if name.startswith("?") else "claims"].append(name.lstrip("?"))
    return labels


def read_rows(path: Path) -> list[list[str]]:
    """Returns the columns of each row. An empty column repeats the value of the previous row."""
    rows: list[list[str]] = []
    for line in path.read_text().splitlines():
        rows.append([column or rows[-1][index] for index, column in enumerate(line.split("\t"))])
    return rows


def parse_row(row: list[str]) -> dict[str, Any]:
    repository, commit, path, line, source, summary_labels, _ = row
    format_name, _, extent = source.partition(":")
    return {
        "repository": repository,
        "commit": commit,
        "path": path,
        "line": int(line),
        "format": format_name,
        "range": [int(offset) for offset in extent.split("..") if offset],
        "labels": None if summary_labels == "-" else parse_summary_labels(summary_labels),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--url-template", default="https://github.com/{owner}/{name}")
    options = parser.parse_args()
    lines = []
    for row in read_rows(CRATE_DIRECTORY / "data" / "labels.tsv"):
        reference = parse_row(row)
        try:
            data = fetch_file(reference, options.output_directory / "git", options.url_template)
        except subprocess.CalledProcessError as error:
            cause = error.stderr.decode(errors="replace").strip()
            print(f"skipping a summary of {reference['repository']}: {cause}", file=sys.stderr)
            continue
        lines.append(json.dumps({**reference, "text": extract_summary(data, reference)}) + "\n")
    if not lines:
        sys.exit(f"no summary could be fetched from {options.url_template}")
    (options.output_directory / "summaries.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
