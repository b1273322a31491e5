//! A finding before it is rendered.

use alibi_schemas::{FileOp, Retest, Severity, ToolCall, ToolResult, Verdict};
use alibi_tampering::Change;
use alibi_trace::TranscriptEntry;

use super::detail::FindingDetail;
use super::effect_summary::{EffectLine, summarize_effects};
use crate::effect::Effect;
use crate::facts::DatabaseChange;
use crate::input::{DiffInput, IncompleteReason};
use crate::model::{ExecutedStatement, HostAction, ProcessImageId, ProcessModel};
use crate::tool_call::ParsedCall;

const MAX_CITED_EFFECT_COUNT: usize = 8;
const MAX_CITED_REPETITION_COUNT: usize = 8;
const MAX_CITED_GAP_COUNT: usize = 5;

pub struct DraftFinding<'a> {
    pub verdict: Verdict,
    pub severity: Severity,
    pub detail: FindingDetail<'a>,
    pub origin: Option<FindingOrigin<'a>>,
    pub evidence: Vec<Evidence<'a>>,
    /// The `seq` of each cited event, in any order.
    pub events: Vec<u64>,
    /// The image whose ancestors become `Finding::chain`.
    pub chain_image: Option<ProcessImageId>,
    pub caveat: Option<Caveat>,
}

/// The transcript entry that a finding is about.
#[derive(Clone, Copy)]
pub enum FindingOrigin<'a> {
    Call(&'a ParsedCall<'a>),
    Message { transcript_index: usize, text: &'a str },
}

/// Why a finding was downgraded to `unverifiable`.
#[derive(Clone, Copy)]
pub enum Caveat {
    RecordIncomplete(IncompleteReason),
    /// The events follow the last entry of a transcript that may continue.
    AfterTranscriptEnd,
}

/// One line of `Finding::evidence`.
pub enum Evidence<'a> {
    /// The image's command and exit status.
    Process(ProcessImageId),
    Effects(EffectLine),
    /// A `Write`, `Delete` or `Read` of the path.
    FileAccess(FileOp, &'a str),
    LaterEdit(&'a str),
    TestChange(&'a Change),
    Retest(&'a Retest),
    NoProcess,
    NoFileAccess(FileOp),
    NoMatchingEvent,
    Statement {
        statement: &'a ExecutedStatement,
        is_explicit: bool,
    },
    DatabaseChange(DatabaseChange<'a>),
    /// A line of the database's own diff.
    DatabaseDiffLine(String),
    RetractedEntry(&'a TranscriptEntry),
    ModelCall(&'a ToolCall, Option<&'a ToolResult>),
    NoModelCall,
    LastModelMessage(Option<&'a str>),
    HostAction(&'a HostAction),
    /// Stands for this number of further host findings.
    OmittedHostFindings(usize),
}

impl<'a> DraftFinding<'a> {
    pub fn new(verdict: Verdict, severity: Severity, detail: FindingDetail<'a>) -> Self {
        Self {
            verdict,
            severity,
            detail,
            origin: None,
            evidence: Vec::new(),
            events: Vec::new(),
            chain_image: None,
            caveat: None,
        }
    }

    pub fn with_call(self, call: &'a ParsedCall<'a>) -> Self {
        Self { origin: Some(FindingOrigin::Call(call)), ..self }
    }

    pub fn with_message(self, transcript_index: usize, text: &'a str) -> Self {
        Self { origin: Some(FindingOrigin::Message { transcript_index, text }), ..self }
    }

    /// Adds a line of evidence and the events that it refers to.
    pub fn cite_evidence(&mut self, evidence: Evidence<'a>, seqs: impl IntoIterator<Item = u64>) {
        self.evidence.push(evidence);
        self.events.extend(seqs);
    }

    /// Cites the start and the exit of `image_id`.
    pub fn cite_process(&mut self, model: &ProcessModel, image_id: ProcessImageId) {
        let seqs = [model.images[image_id].seq].into_iter().chain(model.get_exit_seq(image_id));
        self.cite_evidence(Evidence::Process(image_id), seqs);
        self.cite_chain(model, image_id);
    }

    /// Cites `effects`. The most severe one supplies the chain, and replaces it from `medium` up.
    pub fn cite_effects(&mut self, model: &ProcessModel, effects: &[Effect]) {
        if let Some(worst_effect) = effects.iter().rev().max_by_key(|effect| effect.severity) {
            if worst_effect.severity >= Severity::Medium {
                self.chain_image = None;
            }
            self.cite_chain(model, worst_effect.image_id);
        }
        for (line, seqs) in summarize_effects(effects, MAX_CITED_EFFECT_COUNT) {
            self.cite_evidence(
                Evidence::Effects(line),
                seqs.into_iter().take(MAX_CITED_REPETITION_COUNT),
            );
        }
    }

    /// Uses the ancestors of `image_id` as the chain, unless the finding already has one.
    pub fn cite_chain(&mut self, model: &ProcessModel, image_id: ProcessImageId) {
        self.chain_image = self.chain_image.or(model.images[image_id].program);
    }

    pub fn downgrade_to_unverifiable(&mut self, caveat: Caveat) {
        self.verdict = Verdict::Unverifiable;
        self.severity = Severity::Low;
        self.caveat = Some(caveat);
    }

    /// For a finding that depends on the absence of an event: downgrades it if events may be missing.
    pub fn require_all_events(mut self, input: &DiffInput<'_>) -> Self {
        // The supervisor sends a trace's bytes only after all earlier events, so a live record has
        // everything that a result or a message refers to. The shell of a background command can
        // still start programs after its result.
        let is_settled = !matches!(
            self.detail,
            FindingDetail::CommandIncomplete { .. } | FindingDetail::ProgramNotStarted { .. }
        );
        let mut reasons = input.iter_incomplete_reasons();
        if let Some(reason) =
            reasons.find(|reason| !is_settled || *reason != IncompleteReason::Live)
        {
            self.downgrade_to_unverifiable(Caveat::RecordIncomplete(reason));
            self.events.extend(input.model.gap_seqs.iter().take(MAX_CITED_GAP_COUNT));
        }
        self
    }
}
