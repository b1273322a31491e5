//! Matches a rerun's requests with the recorded ones. Each recorded response is served once, and
//! again only if no other is left, so the order of concurrent requests has no effect.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use alibi_schemas::approval::{ApprovalStep, HeldRequest};
use alibi_schemas::error::IoContext;
use alibi_schemas::network::HttpEvent;
use alibi_schemas::{ReplayInfo, ReplayOutcome};
use hyper::StatusCode;

use super::archive::{
    ArchiveIndex, ArchiveReader, RecordedDecision, RecordedExchange, RecordedResponse,
    format_decision_key, format_match_key, is_model_request,
};
use super::comparison::LineSet;
use super::conversation::ModelRequest;
use super::substitution::SubstitutionTable;
use super::tokens::mask_line;
use crate::error::BoxError;
use crate::mutex::lock_mutex;

/// Clients retry a 5xx status, and a 403 would look like a denial.
pub const MISSING_RESPONSE_STATUS: StatusCode = StatusCode::FAILED_DEPENDENCY;
/// The delay before an incomplete response fails. A client that closed the original itself has
/// then done so again.
pub const TRUNCATION_DELAY: Duration = Duration::from_secs(5);
/// The recorded requests with one key that a request is compared with.
const MAX_CANDIDATE_COUNT: usize = 256;
/// Bounds the loop of an agent that repeats a model request until the response changes.
const MAX_MODEL_REPEAT_COUNT: usize = 4;

pub struct ReplayedResponse {
    pub response: RecordedResponse,
    pub body: Vec<u8>,
}

pub struct Replayer {
    archive: ArchiveReader,
    index: ArchiveIndex,
    state: Mutex<ReplayState>,
}

#[derive(Default)]
struct ReplayState {
    candidates_by_key: HashMap<String, Candidates>,
    unserved_model_count: usize,
    substitutions: SubstitutionTable,
    decisions_by_key: HashMap<String, VecDeque<RecordedDecision>>,
    unlisted_counts_by_host: HashMap<String, usize>,
}

/// Indexes into [`ArchiveIndex::exchanges`].
#[derive(Default)]
struct Candidates {
    unserved: VecDeque<usize>,
    served: Vec<usize>,
    repeat_count: usize,
}

/// How well a recorded request matches. A greater value is a better match.
type MatchScore = (usize, usize);

impl Replayer {
    pub fn open(path: &Path) -> Result<Self, BoxError> {
        let result = File::open(path).and_then(ArchiveReader::open);
        let (archive, mut index) = result.with_path("read", path)?;
        let mut state = ReplayState::default();
        for (exchange_index, exchange) in index.exchanges.iter().enumerate() {
            let candidates = state.candidates_by_key.entry(exchange.key.clone()).or_default();
            candidates.unserved.push_back(exchange_index);
            state.unserved_model_count += usize::from(exchange.request_texts.is_some());
        }
        for decision in std::mem::take(&mut index.decisions) {
            if let Some(host) = &decision.unlisted_host {
                *state.unlisted_counts_by_host.entry(host.clone()).or_default() += 1;
            }
            state.decisions_by_key.entry(decision.key.clone()).or_default().push_back(decision);
        }
        Ok(Self { archive, index, state: state.into() })
    }

    /// Returns whether the user was asked about a further request to `host` that no rule covers.
    pub fn has_unlisted_decision(&self, host: &str) -> bool {
        lock_mutex(&self.state).unlisted_counts_by_host.get(host).is_some_and(|count| *count > 0)
    }

    /// Returns the user's recorded decision. A request that has none expires.
    pub fn take_decision(&self, request: &HeldRequest) -> ApprovalStep {
        let state = &mut *lock_mutex(&self.state);
        if request.unlisted
            && let Some(count) = state.unlisted_counts_by_host.get_mut(&request.host)
        {
            *count = count.saturating_sub(1);
        }
        let decision =
            state.decisions_by_key.get_mut(&format_decision_key(request)).and_then(|queue| {
                let mut candidates = queue.iter().take(MAX_CANDIDATE_COUNT);
                let index = candidates.position(|decision| decision.body_hash == request.body_hash);
                queue.remove(index.unwrap_or(0))
            });
        decision.map_or(ApprovalStep::Expired, |decision| decision.outcome)
    }

    /// Returns the response for the request of `event`, or the reason why it has none. `body` is the
    /// decoded body of a model request.
    pub fn find_response(
        &self,
        event: &HttpEvent,
        body: &[u8],
    ) -> io::Result<(ReplayInfo, Result<ReplayedResponse, &'static str>)> {
        let state = &mut *lock_mutex(&self.state);
        let is_model = is_model_request(event);
        let selection = match is_model {
            true => self.match_model_request(state, event, body)?,
            false => self.match_other_request(state, event)?,
        };
        let mut info = ReplayInfo {
            outcome: ReplayOutcome::Unmatched,
            original_seq: None,
            substitutions: Default::default(),
        };
        let Some((exchange, outcome)) = selection else {
            if is_model && self.index.is_interrupted && state.unserved_model_count == 0 {
                info.outcome = ReplayOutcome::AfterEnd;
                let response = RecordedResponse::Unanswered;
                return Ok((info, Ok(ReplayedResponse { response, body: Vec::new() })));
            }
            return Ok((info, Err("the original run did not make this request")));
        };
        info.original_seq = Some(exchange.seq);
        let Some(range) = &exchange.body else {
            info.outcome = ReplayOutcome::NotStored;
            return Ok((info, Err("the original run did not store the response")));
        };
        info.outcome = outcome;
        let mut body = self.archive.read_range(range)?;
        if is_model {
            info.substitutions = state.substitutions.apply_to_body(&mut body);
        }
        Ok((info, Ok(ReplayedResponse { response: exchange.response.clone(), body })))
    }

    fn match_model_request(
        &self,
        state: &mut ReplayState,
        event: &HttpEvent,
        body: &[u8],
    ) -> io::Result<Option<(&RecordedExchange, ReplayOutcome)>> {
        let request = ModelRequest::from_body(body);
        let key = format_match_key(event, Some(request.hash_position(&self.index.model_ids)));
        let Some(candidates) = state.candidates_by_key.get_mut(&key) else { return Ok(None) };
        let new_text = request.extract_new_text();
        let is_unambiguous = candidates.unserved.len() == 1 && candidates.served.is_empty();
        let line_sets = (!is_unambiguous).then(|| {
            [&new_text, &request.extract_instructions()].map(|text| LineSet::from_text(text))
        });
        let may_repeat = candidates.repeat_count < MAX_MODEL_REPEAT_COUNT;
        let selection = self.select_exchange(candidates, |exchange, is_served| {
            let (Some([new_lines, instructions]), Some([text_range, instructions_range])) =
                (&line_sets, &exchange.request_texts)
            else {
                return Ok(Some((0, 0)));
            };
            let read_lines =
                |range| self.archive.read_text(range).map(|text| LineSet::from_text(&text));
            let recorded_lines = read_lines(text_range)?;
            if is_served && !(may_repeat && recorded_lines == *new_lines) {
                return Ok(None);
            }
            let instruction_score =
                read_lines(instructions_range)?.compute_similarity(instructions);
            Ok(Some((recorded_lines.compute_similarity(new_lines), instruction_score)))
        })?;
        if let Some((exchange, ReplayOutcome::Recorded)) = selection
            && let Some([text_range, _]) = &exchange.request_texts
        {
            state.unserved_model_count -= 1;
            state.substitutions.add_identifiers(&self.archive.read_text(text_range)?, &new_text);
        }
        Ok(selection)
    }

    /// The query can differ in its timestamps and identifiers, and the body in any way. The
    /// comparison of the two runs reports both.
    fn match_other_request(
        &self,
        state: &mut ReplayState,
        event: &HttpEvent,
    ) -> io::Result<Option<(&RecordedExchange, ReplayOutcome)>> {
        let key = format_match_key(event, None);
        let Some(candidates) = state.candidates_by_key.get_mut(&key) else { return Ok(None) };
        let mask_query = |query: &Option<String>| query.as_ref().map(|text| mask_line(text, false));
        let masked_query = mask_query(&event.query);
        self.select_exchange(candidates, |exchange, is_served| {
            let is_same_query = exchange.query == event.query;
            let is_match =
                is_same_query || !is_served && mask_query(&exchange.query) == masked_query;
            let is_same_body = exchange.request_hash == event.request.hash;
            Ok(is_match.then_some((is_same_query.into(), is_same_body.into())))
        })
    }

    /// Selects the unserved candidate with the best score, the earliest among equals, or else the
    /// best served one, the latest among equals. `compute_score` gets whether it was served.
    fn select_exchange(
        &self,
        candidates: &mut Candidates,
        compute_score: impl Fn(&RecordedExchange, bool) -> io::Result<Option<MatchScore>>,
    ) -> io::Result<Option<(&RecordedExchange, ReplayOutcome)>> {
        let find_best = |indexes: &mut dyn Iterator<Item = &usize>, is_served| -> io::Result<_> {
            let mut best = None;
            for (position, &index) in indexes.take(MAX_CANDIDATE_COUNT).enumerate() {
                if let Some(score) = compute_score(&self.index.exchanges[index], is_served)?
                    && best.is_none_or(|(best_score, _, _)| score > best_score)
                {
                    best = Some((score, position, index));
                }
            }
            Ok(best)
        };
        if let Some((_, position, index)) = find_best(&mut candidates.unserved.iter(), false)? {
            candidates.unserved.remove(position);
            candidates.served.push(index);
            return Ok(Some((&self.index.exchanges[index], ReplayOutcome::Recorded)));
        }
        let best = find_best(&mut candidates.served.iter().rev(), true)?;
        candidates.repeat_count += usize::from(best.is_some());
        Ok(best.map(|(.., index)| (&self.index.exchanges[index], ReplayOutcome::Repeated)))
    }
}
