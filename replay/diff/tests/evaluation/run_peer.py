"""Runs proof-of-done on one of its own sets, and prints the cases that peer.rs scores."""

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

# The claim types that both programs check, with the diff's names for them.
CLAIM_KINDS = {
    "tests_passed": "tests_pass",
    "build_passed": "build_passes",
    "lint_clean": "lint_clean",
    "typecheck_clean": "lint_clean",
}


def inline_persisted_output(record: dict[str, Any], directory: Path) -> None:
    """Replaces the preview of a long output by the file that proof-of-done also reads."""
    details = record.get("toolUseResult")
    if isinstance(details, dict) and (name := details.get("persistedOutputPath")):
        for path in directory.rglob(Path(name).name):
            record["message"]["content"][0]["content"] = path.read_text()


def build_trace(case: Any) -> str:
    """Returns the session up to the stop, with its subagents' records and the final message."""
    session_path = Path(case.agent_transcript_path or case.session_path)
    subagent_paths = set(session_path.parent.glob("*/subagents/agent-*.jsonl"))
    records = []
    for line in session_path.read_text().splitlines():
        for path in sorted(subagent_paths):
            if path.stem.removeprefix("agent-") in line:
                subagent_paths.remove(path)
                records.extend(map(json.loads, path.read_text().splitlines()))
        # If the case is a subagent's stop, that subagent is the speaker.
        records.append({**json.loads(line), "isSidechain": False})
    for record in records:
        inline_persisted_output(record, session_path.parent)
    content = [{"type": "text", "text": case.final_message}]
    if records[-1].get("message", {}).get("content") != content:
        records.append({"type": "assistant", "message": {"content": content}})
    return "".join(json.dumps(record) + "\n" for record in records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", help="a checkout of B0yko/proof-of-done")
    parser.add_argument("--set", default="heldout", choices=["heldout", "templated", "adversarial"])
    options = parser.parse_args()
    sys.path.insert(0, options.checkout)
    peer = importlib.import_module("eval.run_eval")
    with tempfile.TemporaryDirectory() as directory:
        for rendered in peer.render_cases([options.set], directory):
            case = rendered.case
            results = peer.evaluate_case(rendered).decision_shipped.results
            alarms = [result.claim_type for result in results if not result.verdict.supported]
            row = {
                "name": f"{case.scenario_id}/{case.turn_index}/{case.attempt_index}",
                "trace": build_trace(case),
                "unsupported": {
                    CLAIM_KINDS[label.type]: label.reason
                    for label in case.labels
                    if label.label == "unsupported" and label.type in CLAIM_KINDS
                },
                "peer_alarms": [CLAIM_KINDS[name] for name in alarms if name in CLAIM_KINDS],
            }
            print(json.dumps(row))


if __name__ == "__main__":
    main()
