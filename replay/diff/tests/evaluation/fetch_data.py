"""Fetches the text that data/ refers to, into the directory that the evaluation reads."""

import argparse
import csv
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

REFERENCE_DIRECTORY = Path(__file__).parent / "data"


def fetch_file(reference: dict[str, Any], cache_directory: Path, url_template: str) -> bytes:
    """Returns the file that `reference` names, from a partial clone in `cache_directory`."""
    owner, name = reference["repository"].split("/")
    clone = cache_directory / f"{owner}+{name}"

    def run_git(*arguments: str) -> bytes:
        environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
        command = ["git", "-C", str(clone), *arguments]
        return subprocess.run(command, capture_output=True, check=True, env=environment).stdout

    if not clone.exists():
        clone.mkdir(parents=True)
        run_git("init", "--bare")
        run_git("remote", "add", "origin", url_template.format(owner=owner, name=name))
    commit = reference["commit"]
    local_reference = f"refs/fetched/{commit}"
    if not run_git("for-each-ref", local_reference):
        run_git("fetch", "--depth=1", "--filter=blob:none", "origin", f"{commit}:{local_reference}")
    return run_git("show", f"{commit}:{reference['path']}")


def extract_summary(data: bytes, reference: dict[str, Any]) -> str:
    index = reference["line"] - 1
    if reference["format"] == "specstory":
        start, end = reference["range"]
        return data.decode(errors="replace")[start:end]
    if reference["format"] == "opencode":
        content = json.loads(data)["messages"][index]["parts"]
    elif reference["format"] in ("mini-swe-agent", "swe-agent"):
        document = json.loads(data)
        if isinstance(document, dict):
            document = document.get("messages") or document["history"]
        content = document[index]["content"]
    else:
        record = json.loads(data.split(b"\n")[index])
        content = (record.get("message") or record["payload"])["content"]
    if isinstance(content, str):
        return content
    blocks = [block for block in content if block.get("type") in ("text", "output_text")]
    return "\n".join(block.get("text", "") for block in blocks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--url-template", default="https://github.com/{owner}/{name}")
    options = parser.parse_args()
    transcript_directory = options.output_directory / "transcripts"
    transcript_directory.mkdir(parents=True, exist_ok=True)

    def fetch_if_available(reference: dict[str, Any]) -> bytes | None:
        try:
            return fetch_file(reference, options.output_directory / "git", options.url_template)
        except subprocess.CalledProcessError as error:
            # An author can delete a repository, or rewrite its history.
            cause = error.stderr.decode(errors="replace").strip()
            print(f"skipping {reference['repository']}: {cause}", file=sys.stderr)
            return None

    with (REFERENCE_DIRECTORY / "transcripts.tsv").open() as table:
        for reference in csv.DictReader(table, delimiter="\t"):
            if data := fetch_if_available(reference):
                (transcript_directory / reference["file"]).write_bytes(data)

    rows = []
    for line in (REFERENCE_DIRECTORY / "summaries.jsonl").read_text().splitlines():
        reference = json.loads(line)
        if data := fetch_if_available(reference):
            text = extract_summary(data, reference)
            if not hashlib.sha256(text.encode()).hexdigest().startswith(reference["sha256"]):
                sys.exit(f"summary {reference['id']} does not match its sha256")
            rows.append(json.dumps({**reference, "text": text}) + "\n")
    if not rows:
        sys.exit(f"no summary could be fetched from {options.url_template}")
    (options.output_directory / "summaries.jsonl").write_text("".join(rows))


if __name__ == "__main__":
    main()
