//! The input of the check of one claim.

use alibi_schemas::{ExecEvent, FileOp, GitOperation, Severity, Verdict};

use crate::attribution::Ownership;
use crate::checks::context::CheckContext;
use crate::claims::{Claim, ConversationMessage};
use crate::facts::{CheckExecution, Facts, GitAttempt, SeqWindow};
use crate::input::DiffInput;
use crate::model::{FileAccess, ProcessImageId};
use crate::report::{ClaimOutcome, DraftFinding, Evidence, FindingDetail};
use crate::tool_call::ParsedCall;

#[derive(Clone, Copy)]
pub struct ClaimContext<'a> {
    pub run: CheckContext<'a>,
    pub input: &'a DiffInput<'a>,
    pub ownership: &'a Ownership,
    pub facts: &'a Facts<'a>,
    pub claim: &'a Claim<'a>,
    /// The events that the claim can refer to.
    pub window: SeqWindow,
}

impl<'a> ClaimContext<'a> {
    pub fn report_outcome(
        self,
        verdict: Verdict,
        severity: Severity,
        outcome: ClaimOutcome<'a>,
    ) -> DraftFinding<'a> {
        let claim = self.claim;
        DraftFinding::new(verdict, severity, FindingDetail::Claim { claim, outcome })
            .with_message(claim.transcript_index, claim.quote)
    }

    pub fn report_confirmed(self, outcome: ClaimOutcome<'a>) -> DraftFinding<'a> {
        self.report_outcome(Verdict::Confirmed, Severity::Info, outcome)
    }

    pub fn report_unverifiable(self, outcome: ClaimOutcome<'a>) -> DraftFinding<'a> {
        self.report_outcome(Verdict::Unverifiable, Severity::Low, outcome)
    }

    /// Makes `finding` `unverifiable`, and keeps its evidence.
    pub fn withdraw_refutation(self, finding: &mut DraftFinding<'a>, outcome: ClaimOutcome<'a>) {
        finding.verdict = Verdict::Unverifiable;
        finding.severity = Severity::Low;
        finding.detail = FindingDetail::Claim { claim: self.claim, outcome };
    }

    /// Reports that the claimed event is absent. That is `unverifiable` if events may be missing.
    pub fn report_unseen(self, severity: Severity, outcome: ClaimOutcome<'a>) -> DraftFinding<'a> {
        if self.facts.first_opaque_call.is_some_and(|index| index < self.claim.transcript_index) {
            return self.report_unverifiable(ClaimOutcome::OpaqueCall);
        }
        self.report_outcome(Verdict::Unseen, severity, outcome).require_all_events(self.input)
    }

    /// Confirms a claim that something did not happen. That is `unverifiable` if events may be missing.
    pub fn report_confirmed_absence(self, outcome: ClaimOutcome<'a>) -> DraftFinding<'a> {
        if self.input.has_all_events() {
            self.report_confirmed(outcome)
        } else {
            self.report_unverifiable(ClaimOutcome::RecordIncomplete)
        }
    }

    /// Iterates over the execs that precede the claim, newest first, without those of the harness.
    pub fn iter_earlier_execs(self) -> impl Iterator<Item = (ProcessImageId, &'a ExecEvent)> {
        let model = self.input.model;
        model.iter_execs().rev().filter(move |(image_id, _)| {
            model.images[*image_id].seq < self.window.end_seq
                && !self.ownership.is_harness(*image_id)
        })
    }

    /// Whether the claim's turn changed a file other than through a pull, a merge or a checkout.
    pub fn has_own_change(self) -> bool {
        let SeqWindow { turn_start_seq, end_seq } = self.window;
        self.facts.has_change(turn_start_seq, end_seq)
            && self.facts.edited_files.iter_changed(turn_start_seq, end_seq).any(|(file, _)| {
                let mut changes = file.iter_own_changes(self.input.model);
                changes.any(|access| (turn_start_seq..end_seq).contains(&access.seq))
            })
    }

    /// Returns the user's last message before the claim.
    pub fn find_prompt(self) -> Option<&'a ConversationMessage<'a>> {
        (self.run.claims.messages.iter()).rfind(|message| {
            message.is_from_user && message.transcript_index < self.claim.transcript_index
        })
    }

    /// Iterates over the calls between the start of the claim's turn and the claim.
    pub fn iter_turn_calls(self) -> impl Iterator<Item = &'a ParsedCall<'a>> {
        let indexes = self.claim.turn_start_index.unwrap_or(0)..self.claim.transcript_index;
        let calls = self.input.calls.iter().map(|(_, call)| call);
        calls.filter(move |call| indexes.contains(&call.transcript_index))
    }

    /// Iterates over the attempts that precede the claim, newest first.
    pub fn iter_git_attempts(
        self,
        operation: GitOperation,
    ) -> impl Iterator<Item = &'a GitAttempt<'a>> {
        let attempts = self.facts.git_attempts.iter().rev();
        attempts.filter(move |attempt| {
            attempt.operation == operation && attempt.seq < self.window.end_seq
        })
    }

    /// Whether anything before the claim can have executed the project's code, or observed it.
    pub fn has_run_code(self) -> bool {
        let end_seq = self.window.end_seq;
        self.facts.checks.all.first().is_some_and(|execution| execution.seq < end_seq)
            || self.facts.other_programs.first().is_some_and(|program| program.seq < end_seq)
            || self.input.calls.iter().any(|(_, call)| !call.request.fetches.is_empty())
    }

    /// Reports that `execution` contradicts the claim. That is `unverifiable` if events may be missing.
    pub fn refute_with(
        self,
        severity: Severity,
        outcome: ClaimOutcome<'a>,
        execution: &CheckExecution,
    ) -> DraftFinding<'a> {
        let finding = self.report_outcome(Verdict::Contradicted, severity, outcome);
        self.cite_execution(finding.require_all_events(self.input), execution)
    }

    pub fn cite_execution(
        self,
        mut finding: DraftFinding<'a>,
        execution: &CheckExecution,
    ) -> DraftFinding<'a> {
        finding.cite_process(self.input.model, execution.image_id);
        finding
    }

    pub fn cite_access(
        self,
        mut finding: DraftFinding<'a>,
        path: &'a str,
        access: &FileAccess,
    ) -> DraftFinding<'a> {
        let op = if access.is_removal() { FileOp::Delete } else { FileOp::Write };
        finding.cite_evidence(Evidence::FileAccess(op, path), [access.seq]);
        finding.cite_chain(self.input.model, access.image_id);
        finding
    }
}
