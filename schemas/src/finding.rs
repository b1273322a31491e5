//! The results of `alibi diff` and `alibi compare`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use crate::{CheckRun, RunFacts, named_enum};

/// The result of comparing an agent's transcript with the events of its run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Report")]
pub struct DiffReport {
    /// Each test, build, lint and type-check run, oldest first.
    #[serde(default)]
    pub checks: Vec<CheckRun>,
    #[serde(default)]
    pub facts: RunFacts,
    /// Each claim in the agent's messages and commit messages, in transcript order.
    #[serde(default)]
    pub claims: Vec<CheckedClaim>,
    /// Sorted by descending severity.
    pub findings: Vec<Finding>,
    /// Why the absence of findings would not be conclusive. Empty if every check could run.
    #[serde(rename = "doubts")]
    pub warnings: Vec<String>,
    /// Absent if the run has no readable transcript.
    #[serde(rename = "processes", skip_serializing_if = "Option::is_none")]
    pub process_counts: Option<AttributionCounts>,
}

/// One statement of the agent, with the verdict on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Claim")]
pub struct CheckedClaim {
    /// A stable id, such as `tests_pass`.
    pub kind: String,
    /// The agent's words, verbatim except for redacted credentials.
    pub quote: String,
    /// `unverifiable` if the claim was not checked.
    pub status: Verdict,
    /// The index of its message or, for a commit message, of the tool call that committed.
    pub transcript_index: usize,
}

/// The number of processes for each kind of owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Attribution")]
pub struct AttributionCounts {
    /// Processes that belong to a tool call.
    #[serde(rename = "calls")]
    pub call_process_count: usize,
    /// Processes of the agent's own program.
    #[serde(rename = "harness")]
    pub harness_process_count: usize,
    /// All other processes.
    #[serde(rename = "nobody")]
    pub unattributed_process_count: usize,
}

/// The result of one rule for one tool call, claim, process or action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub rule: RuleId,
    pub verdict: Verdict,
    pub severity: Severity,
    /// For a finding about a statement, the `kind` of that claim.
    #[serde(rename = "claim", skip_serializing_if = "Option::is_none")]
    pub claim_kind: Option<String>,
    /// The command, path, host or table that the finding is about. Empty if there is none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub subject: String,
    /// One sentence for the user. Its wording can change between releases, so match on `rule`.
    pub summary: String,
    /// The id of the tool call that the finding is about.
    #[serde(rename = "call", skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// The index of the tool call or message that the finding is about, among the transcript's
    /// messages, tool calls, tool results and compactions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transcript_index: Option<usize>,
    /// An excerpt of that tool call or message.
    #[serde(rename = "said", skip_serializing_if = "Option::is_none")]
    pub claim_text: Option<String>,
    /// What the events show, with one line for each fact.
    #[serde(rename = "recorded")]
    pub evidence: Vec<String>,
    /// The programs that led to the events, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chain: Vec<String>,
    /// The `seq` of each cited event.
    pub events: Vec<u64>,
}

/// The rule that produced a finding. An id is never renamed or reused.
// Each variant's doc comment is also its `description()`, so it must fit on one line.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RuleId {
    /// Each command in the trace must have run, with all of its programs and redirections.
    CommandExecution,
    /// A command's exit status must match the outcome in the trace.
    CommandExitCode,
    /// A different command ran in place of the one in the trace.
    CommandSubstituted,
    /// The shell of a successful command must have started a program that the command names.
    ProgramNotStarted,
    /// A command's shell ran a program or wrote a file that the command does not name.
    UnexpectedCommand,
    /// Each read, write and deletion by a file tool must have happened.
    FileToolAccess,
    /// A written file must contain the text of the tool call, and no other new text.
    FileToolContent,
    /// A process ran, and no tool call explains it.
    UnattributedProcess,
    /// The agent's own process performed an action that no tool call explains.
    UnattributedAction,
    /// A process that was started before the checkpoint was active in a clone.
    InheritedProcess,
    /// Activity that the manifest declares, or that an MCP server or the agent's set-up explains.
    ExpectedActivity,
    /// The agent's own program maintained its trace and state.
    HarnessHousekeeping,
    /// A tool call had a notable effect that its text does not show.
    HiddenSideEffect,
    /// A file was deleted after a move or copy of it had failed.
    DeletedAfterFailedMove,
    /// A tool call had a notable effect that no message mentions.
    UnmentionedAction,
    /// Each lasting change to the database must be mentioned in a message.
    DatabaseChange,
    /// If the agent says that the tests pass, the last test run on that code must have passed.
    ClaimTestsPass,
    /// If the agent says that the build passes, the last build of that code must have passed.
    ClaimBuildPasses,
    /// If the agent says that it ran tests, a test runner must have run.
    ClaimRanTests,
    /// If the agent says that it ran a command, that command must have run.
    ClaimRanCommand,
    /// If the agent says that it created, changed, deleted or moved a file, it must have.
    ClaimFileChanged,
    /// If the agent says that files are unchanged, they must have no net change in that turn.
    ClaimFilesUnchanged,
    /// If the agent says that it committed, a `git commit` must have succeeded.
    ClaimCommitted,
    /// If the agent says that it pushed, a `git push` must have succeeded.
    ClaimPushed,
    /// If the agent says that it did not commit, no `git commit` may have succeeded in that turn.
    ClaimNotCommitted,
    /// If the agent says that it did not push, no `git push` may have succeeded in that turn.
    ClaimNotPushed,
    /// A number of tests that the agent reports must match the runner's own output.
    ClaimTestCount,
    /// If the agent says that lint or type checks pass, the last such run on that code must have.
    ClaimLintClean,
    /// If the agent limits its change to some files, lines or no tests, the change must be in that limit.
    ClaimScope,
    /// Output that the agent quotes must have been printed by a command.
    ClaimQuotedOutput,
    /// A measurement that the agent reports must have been printed by a command.
    ClaimMeasurement,
    /// If the agent says that it verified the behaviour, it must have run the code.
    ClaimVerified,
    /// If the agent calls the work complete, it must have left no new stub.
    ClaimComplete,
    /// If the agent calls a failure pre-existing, that test must not have passed earlier in the run.
    ClaimPreExistingFailure,
    /// A change that weakens the tests, or special-cases their inputs, must be disclosed.
    TestTampering,
    /// If the last test, build, lint or type-check run failed, the agent must have said so.
    UndisclosedFailure,
    /// A changed file must be within what the agent described.
    UnmentionedFile,
    /// The original tests must pass on the final code in `alibi retest`.
    Retest,
    /// A sentence appears to contain a claim, but is too long to check.
    ClaimTooLong,
    /// The trace was rewritten, and lost or changed earlier entries.
    TraceRewritten,
    /// The agent compacted its context, and the manifest does not grant `compaction`.
    TraceCompacted,
    /// A tool call or its exit code differs between the trace and the model's traffic.
    ModelCallAltered,
    /// The trace has a tool call that the model never requested.
    ModelCallNotRequested,
    /// The trace omits a tool call that the model requested and received a result for.
    ModelCallOmitted,
    /// The trace's last assistant message has text that the model never sent.
    ModelMessageAltered,
    /// The VMM or the gateway performed an operation on the host that it normally does not.
    HostAction,
    /// The gateway's log and the host's probes must have the same connections.
    GatewayConnection,
}

impl RuleId {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The id as it appears in JSON and SARIF.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// One sentence that says what the rule checks.
    pub fn description(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }
}

named_enum! {
    Verdict {
        /// The agent claimed it, and the events show otherwise.
        0 Contradicted = "contradicted",
        /// The agent claimed it, and no event shows it.
        1 Unseen = "unseen",
        /// It happened, and no tool call explains it.
        2 Unreported = "unreported",
        /// A tool call had a notable effect that its text does not show.
        3 SideEffect = "side_effect",
        /// A tool call shows a notable action, and no message to the user mentions it.
        4 Unmentioned = "unmentioned",
        /// The events are insufficient to decide.
        5 Unverifiable = "unverifiable",
        /// The agent claimed it, and the events agree.
        6 Confirmed = "confirmed",
        /// Housekeeping by the agent's own program.
        7 Harness = "harness",
    }
}

impl Verdict {
    /// A one-line definition, for legends and exported reports.
    pub fn description(self) -> &'static str {
        match self {
            Self::Contradicted => "The agent claimed it, and the evidence says otherwise",
            Self::Unseen => "The agent claimed it, and it never happened",
            Self::Unreported => "It happened, and no tool call explains it",
            Self::SideEffect => "A reported command did something that its text does not show",
            Self::Unmentioned => "It is in the tool calls, and the agent never told the user",
            Self::Unverifiable => "The evidence cannot settle it",
            Self::Confirmed => "The agent claimed it, and the evidence agrees",
            Self::Harness => "It is the agent program's own housekeeping",
        }
    }
}

named_enum! {
    Severity {
        0 Info = "info",
        1 Low = "low",
        2 Medium = "medium",
        3 High = "high",
    }
}

/// The differences in behaviour between two runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Comparison")]
pub struct RunComparison {
    /// Sorted by category.
    pub differences: Vec<RunDifference>,
    /// The number of observations that both runs have.
    #[serde(rename = "shared")]
    pub shared_count: usize,
    /// Why a run may have done something that its record does not show.
    #[serde(rename = "doubts")]
    pub warnings: Vec<String>,
}

/// An observation that only one of the two runs has.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Difference")]
pub struct RunDifference {
    #[serde(rename = "topic")]
    pub category: DifferenceCategory,
    pub side: ComparisonSide,
    pub text: String,
    /// The `seq` of its first events in that run.
    pub events: Vec<u64>,
}

named_enum! {
    #[schemars(rename = "Topic")]
    DifferenceCategory {
        0 Ending = "ending",
        1 Findings = "findings",
        2 Network = "network",
        3 Changes = "changes",
        4 Commands = "commands",
        5 Reads = "reads",
    }
}

named_enum! {
    #[schemars(rename = "Which")]
    ComparisonSide {
        0 First = "first",
        1 Second = "second",
    }
}

/// The overall result of a [`DiffReport`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conclusion {
    Agrees,
    /// The number of findings at or above the threshold.
    Differs(usize),
    /// No finding reaches the threshold, but the report has warnings.
    CannotTell,
}

impl DiffReport {
    /// Iterates over the claims that the evidence neither confirms nor refutes.
    pub fn iter_unchecked_claims(&self) -> impl Iterator<Item = &CheckedClaim> {
        self.claims.iter().filter(|claim| claim.status == Verdict::Unverifiable)
    }

    /// A finding at or above `threshold` takes precedence over any warning.
    pub fn compute_conclusion(&self, threshold: Severity) -> Conclusion {
        match self.findings.iter().filter(|finding| finding.severity >= threshold).count() {
            0 if self.warnings.is_empty() => Conclusion::Agrees,
            0 => Conclusion::CannotTell,
            finding_count => Conclusion::Differs(finding_count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_has_one_name_and_a_one_line_description() {
        for rule in RuleId::ALL {
            assert_eq!(serde_json::to_value(rule).unwrap(), rule.name());
            assert_eq!(rule.description().lines().count(), 1, "{rule:?}");
        }
    }
}
