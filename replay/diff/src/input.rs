//! The immutable input that all stages of the diff share.

use std::fmt;
use std::time::Duration;

use alibi_schemas::manifest::Manifest;
use alibi_schemas::text::format_count;
use alibi_schemas::{BlobRef, Retest, RetestStatus};
use alibi_trace::Transcript;

use crate::claims::Claim;
use crate::model::{ProcessImageId, ProcessModel};
use crate::profile::AgentProfiles;
use crate::tool_call::{CallList, ParsedCall};

/// The call of an agent that writes its trace ahead is recorded within this time of its process's
/// start.
pub const MAX_CALL_DELAY: Duration = Duration::from_millis(600);

/// Properties of a run that neither its events nor its transcript contain.
#[derive(Clone, Copy)]
pub struct DiffOptions<'a> {
    /// Set if the events may stop before the end of the run.
    pub incomplete_reason: Option<IncompleteReason>,
    /// False under a manifest that does not grant the `compaction` capability.
    pub allows_compaction: bool,
    /// The manifest that the run started with.
    pub manifest: Option<&'a Manifest>,
    /// Returns for each claim whether a run that this one continues confirms it. The result can be
    /// empty if there is no such run.
    pub confirm_in_earlier_runs: &'a dyn Fn(&[&Claim<'_>]) -> Vec<bool>,
    /// If set, findings quote no line of a file.
    pub hides_content: bool,
    /// Returns the stored file version that has the given hash.
    pub read_content: &'a dyn Fn(&str) -> Option<Vec<u8>>,
    /// Returns the blob of a `process_output` event.
    pub read_output: &'a dyn Fn(&BlobRef) -> Option<Vec<u8>>,
    /// The results of `alibi retest` for this run, oldest first.
    pub retests: &'a [Retest],
}

impl Default for DiffOptions<'_> {
    fn default() -> Self {
        Self {
            incomplete_reason: None,
            allows_compaction: true,
            manifest: None,
            confirm_in_earlier_runs: &|_| Vec::new(),
            hides_content: false,
            read_content: &|_| None,
            read_output: &|_| None,
            retests: &[],
        }
    }
}

/// Why a run's record may lack events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IncompleteReason {
    Live,
    Failed,
    Unsealed,
    Truncated,
    /// The probes dropped this number of events.
    LostEvents(u64),
}

impl fmt::Display for IncompleteReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Live => formatter.write_str("the run is still live"),
            Self::Failed => {
                formatter.write_str("the run failed, so its last events may be missing")
            }
            Self::Unsealed => formatter.write_str("the run has no valid seal"),
            Self::Truncated => formatter.write_str("the record stops before the run's end"),
            Self::LostEvents(event_count) => {
                write!(formatter, "the record has lost {}", format_count(*event_count, "event"))
            }
        }
    }
}

pub struct DiffInput<'a> {
    pub transcript: &'a Transcript,
    pub model: &'a ProcessModel,
    pub options: DiffOptions<'a>,
    pub profiles: AgentProfiles,
    pub calls: CallList<'a>,
}

impl<'a> DiffInput<'a> {
    pub fn new(
        transcript: &'a Transcript,
        model: &'a ProcessModel,
        options: DiffOptions<'a>,
    ) -> Self {
        let profiles = AgentProfiles::detect(model, &transcript.trace_paths);
        let calls = CallList::from_items(transcript.entries.iter().map(|entry| &entry.item));
        Self { transcript, model, options, profiles, calls }
    }

    pub fn iter_incomplete_reasons(&self) -> impl Iterator<Item = IncompleteReason> {
        let lost_count = self.model.lost_event_count;
        let lost_events = (lost_count > 0).then_some(IncompleteReason::LostEvents(lost_count));
        self.options.incomplete_reason.into_iter().chain(lost_events)
    }

    /// Whether the record has all events, so that a missing event is evidence.
    pub fn has_all_events(&self) -> bool {
        self.iter_incomplete_reasons().next().is_none()
    }

    pub fn is_live(&self) -> bool {
        self.options.incomplete_reason == Some(IncompleteReason::Live)
    }

    /// Whether the record extends to the end of the run. It can still have gaps.
    pub fn has_run_end(&self) -> bool {
        self.options.incomplete_reason.is_none()
    }

    /// Formats the image's command line, without the harness's wrapper.
    pub fn format_command(&self, image_id: ProcessImageId) -> String {
        self.profiles.format_command(self.model, image_id)
    }

    /// Returns what the image wrote to its standard output and error, if that is stored.
    pub fn read_process_output(&self, image_id: ProcessImageId) -> Option<String> {
        let output = self.model.outputs.get(&image_id)?;
        output.text.clone().or_else(|| {
            let bytes = (self.options.read_output)(&output.blob)?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        })
    }

    /// Returns the last retest that has a result.
    pub fn find_conclusive_retest(&self) -> Option<&'a Retest> {
        let retests = self.options.retests;
        retests.iter().rfind(|retest| retest.outcome.status != RetestStatus::Inconclusive)
    }

    /// Returns the `seq` of the event that recorded `call`, if it came from the sandbox.
    pub fn get_call_seq(&self, call: &ParsedCall<'_>) -> Option<u64> {
        self.transcript.entries[call.transcript_index].seq
    }
}
