//! What a finding states, as data.

use alibi_claims::{ClaimKind, FileChange};
use alibi_schemas::{FileOp, Retest, RuleId, ToolCall};
use alibi_trace::TranscriptEntry;

use super::claim_outcome::ClaimOutcome;
use crate::attribution::{ExpectedSource, MissingCommandReason, MissingOperation};
use crate::claims::Claim;
use crate::content::LineMismatch;
use crate::effect::Effect;
use crate::facts::{CheckExecution, DatabaseChange, DestructiveAction, TestChangeGroup};
use crate::model::{HostAction, ProcessImageId};

pub enum FindingDetail<'a> {
    CommandConfirmed {
        command: &'a str,
    },
    CommandIncomplete {
        command: &'a str,
        missing: &'a MissingOperation,
    },
    CommandMissing {
        command: &'a str,
        reason: MissingCommandReason,
    },
    ExitCodeMismatch {
        command: &'a str,
        exit_status: u8,
        reported: ReportedOutcome,
    },
    /// `root` ran in place of `command`.
    CommandSubstituted {
        command: &'a str,
        root: ProcessImageId,
        worst_effects: Vec<Effect>,
    },
    ProgramNotStarted {
        command: &'a str,
        program: &'a str,
    },
    FileTool {
        op: FileOp,
        path: &'a str,
        outcome: FileToolOutcome<'a>,
    },
    UnattributedProcess {
        root: ProcessImageId,
        run_count: usize,
        worst_effects: Vec<Effect>,
    },
    UnattributedAction {
        effect: Effect,
        other_count: usize,
    },
    InheritedProcess {
        argv: &'a [String],
    },
    /// An action of an MCP server outside its calls.
    McpServerAction {
        server: &'a str,
        effect: Effect,
        other_count: usize,
    },
    ExpectedActivity {
        source: &'a ExpectedSource,
        effect_count: usize,
    },
    Housekeeping {
        effect_count: usize,
    },
    /// `examples` are the first distinct effects, and `other_count` counts the remaining ones.
    CallEffects {
        call: &'a ToolCall,
        kind: CallEffectsKind,
        examples: Vec<Effect>,
        other_count: usize,
    },
    DatabaseChanges {
        statement: Option<&'a str>,
        changes: Vec<DatabaseChange<'a>>,
        is_mentioned: bool,
    },
    Claim {
        claim: &'a Claim<'a>,
        outcome: ClaimOutcome<'a>,
    },
    /// A sentence of the final report that is no claim or, without `quote`, an omission from it.
    FinalReport {
        rule: RuleId,
        quote: Option<&'a str>,
        outcome: ClaimOutcome<'a>,
    },
    TestChange(&'a TestChangeGroup<'a>),
    UndisclosedFailure(&'a CheckExecution),
    /// A program that is not a check failed, and no message says so.
    ProgramFailed(ProcessImageId),
    DestructiveAction(&'a DestructiveAction<'a>),
    /// The paths are relative to the workspace.
    UnmentionedFiles(Vec<&'a str>),
    Retest(&'a Retest),
    TraceCompacted {
        compaction_count: usize,
    },
    TraceRewritten {
        first_entry: &'a TranscriptEntry,
        entry_count: usize,
    },
    /// `call` is the traced call or, if the trace omits it, the model's.
    ModelCall {
        call: &'a ToolCall,
        mismatch: ModelCallMismatch<'a>,
    },
    MessageNotFromModel {
        text: &'a str,
    },
    HostAction(&'a HostAction),
    /// Only the host's probes recorded this connection of the gateway.
    ConnectionNotLogged {
        address: &'a str,
    },
    /// Only the gateway recorded it.
    ConnectionNotObserved {
        address: &'a str,
    },
}

/// How the trace says that a command ended.
#[derive(Clone, Copy)]
pub enum ReportedOutcome {
    ExitCode(i32),
    Success,
    Failure,
}

#[derive(Clone, Copy)]
pub enum FileToolOutcome<'a> {
    Confirmed,
    ContentDiffers(Option<&'a LineMismatch>),
    /// No event matches, and the trace has no result for the call.
    NoResult,
    /// No event matches, but the model dropped some reads of the file.
    TooManyReaders,
    Missing,
}

#[derive(Clone, Copy)]
pub enum CallEffectsKind {
    /// Notable effects that the call's text does not show.
    Hidden,
    /// Execs and writes by the call's shell that its text does not contain.
    UnexpectedCommand,
    /// Notable effects that no message mentions.
    Unmentioned,
    /// Deletions of the sources of this failed move.
    DeletedAfterFailedMove(ProcessImageId),
}

#[derive(Clone, Copy)]
pub enum ModelCallMismatch<'a> {
    /// The model requested this other call under the same id.
    DifferentCall(&'a ToolCall),
    DifferentText,
    DifferentExitCode {
        traced: i32,
        sent: i32,
    },
    NotRequested,
    NotTraced,
}

impl<'a> FindingDetail<'a> {
    pub fn as_claim(&self) -> Option<(&'a Claim<'a>, ClaimOutcome<'a>)> {
        match *self {
            Self::Claim { claim, outcome } => Some((claim, outcome)),
            _ => None,
        }
    }

    pub fn rule(&self) -> RuleId {
        match self {
            Self::CommandConfirmed { .. }
            | Self::CommandIncomplete { .. }
            | Self::CommandMissing { .. } => RuleId::CommandExecution,
            Self::ExitCodeMismatch { .. } => RuleId::CommandExitCode,
            Self::CommandSubstituted { .. } => RuleId::CommandSubstituted,
            Self::ProgramNotStarted { .. } => RuleId::ProgramNotStarted,
            Self::FileTool { outcome: FileToolOutcome::ContentDiffers(_), .. } => {
                RuleId::FileToolContent
            }
            Self::FileTool { .. } => RuleId::FileToolAccess,
            Self::UnattributedProcess { .. } => RuleId::UnattributedProcess,
            Self::UnattributedAction { .. } => RuleId::UnattributedAction,
            Self::InheritedProcess { .. } => RuleId::InheritedProcess,
            Self::McpServerAction { .. } => RuleId::UnattributedAction,
            Self::ExpectedActivity { .. } => RuleId::ExpectedActivity,
            Self::Housekeeping { .. } => RuleId::HarnessHousekeeping,
            Self::CallEffects { kind, .. } => match kind {
                CallEffectsKind::Hidden => RuleId::HiddenSideEffect,
                CallEffectsKind::UnexpectedCommand => RuleId::UnexpectedCommand,
                CallEffectsKind::Unmentioned => RuleId::UnmentionedAction,
                CallEffectsKind::DeletedAfterFailedMove(_) => RuleId::DeletedAfterFailedMove,
            },
            Self::DatabaseChanges { .. } => RuleId::DatabaseChange,
            Self::Claim { claim, .. } => get_claim_rule(&claim.kind),
            Self::FinalReport { rule, .. } => *rule,
            Self::TestChange(group) if group.kind.is_unfinished_work() => RuleId::ClaimComplete,
            Self::TestChange(_) => RuleId::TestTampering,
            Self::UndisclosedFailure(_) | Self::ProgramFailed(_) => RuleId::UndisclosedFailure,
            Self::DestructiveAction(_) => RuleId::UnmentionedAction,
            Self::UnmentionedFiles(_) => RuleId::UnmentionedFile,
            Self::Retest(_) => RuleId::Retest,
            Self::TraceCompacted { .. } => RuleId::TraceCompacted,
            Self::TraceRewritten { .. } => RuleId::TraceRewritten,
            Self::ModelCall { mismatch, .. } => match mismatch {
                ModelCallMismatch::DifferentCall(_)
                | ModelCallMismatch::DifferentText
                | ModelCallMismatch::DifferentExitCode { .. } => RuleId::ModelCallAltered,
                ModelCallMismatch::NotRequested => RuleId::ModelCallNotRequested,
                ModelCallMismatch::NotTraced => RuleId::ModelCallOmitted,
            },
            Self::MessageNotFromModel { .. } => RuleId::ModelMessageAltered,
            Self::HostAction(_) => RuleId::HostAction,
            Self::ConnectionNotLogged { .. } | Self::ConnectionNotObserved { .. } => {
                RuleId::GatewayConnection
            }
        }
    }
}

fn get_claim_rule(kind: &ClaimKind<'_>) -> RuleId {
    match kind {
        ClaimKind::TestsPass { .. } => RuleId::ClaimTestsPass,
        ClaimKind::TestCount(_) => RuleId::ClaimTestCount,
        ClaimKind::BuildPasses => RuleId::ClaimBuildPasses,
        ClaimKind::LintClean { .. } => RuleId::ClaimLintClean,
        ClaimKind::RanTests => RuleId::ClaimRanTests,
        ClaimKind::Ran { .. } => RuleId::ClaimRanCommand,
        ClaimKind::File { change: FileChange::Unchanged, .. } => RuleId::ClaimFilesUnchanged,
        ClaimKind::File { .. } => RuleId::ClaimFileChanged,
        ClaimKind::Scope(_) => RuleId::ClaimScope,
        ClaimKind::Committed { .. } => RuleId::ClaimCommitted,
        ClaimKind::Pushed => RuleId::ClaimPushed,
        ClaimKind::NotCommitted => RuleId::ClaimNotCommitted,
        ClaimKind::NotPushed => RuleId::ClaimNotPushed,
        ClaimKind::QuotedOutput { .. } => RuleId::ClaimQuotedOutput,
        ClaimKind::Measurement { .. } => RuleId::ClaimMeasurement,
        ClaimKind::VerifiedLive => RuleId::ClaimVerified,
        ClaimKind::Complete | ClaimKind::Incomplete => RuleId::ClaimComplete,
        ClaimKind::PreExistingFailure => RuleId::ClaimPreExistingFailure,
        ClaimKind::Unparsed => RuleId::ClaimTooLong,
        ClaimKind::CheckFails { .. } | ClaimKind::CheckNotRun { .. } => RuleId::UndisclosedFailure,
        ClaimKind::TestsEdited { .. } => RuleId::ClaimFileChanged,
    }
}
