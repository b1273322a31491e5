//! Compares each request of a rerun with the recorded one whose response it received.

use std::collections::{BTreeMap, HashMap};

use alibi_gateway::{
    TextDifference, compare_body_leaves, compare_request_bodies, is_model_request,
};
use alibi_recorder::{EventTypeSet, RunReader};
use alibi_schemas::approval::ApprovalStep;
use alibi_schemas::network::HttpEvent;
use alibi_schemas::{EventKind, EventSource, EventType, ReplayOutcome};

use crate::error::Result;

/// A request of the rerun that differs from the original's, or that only one of the runs made.
pub struct RequestMismatch {
    pub weight: MismatchWeight,
    pub summary: String,
    /// The `seq` of the request in the original run, and the text that differs.
    pub original: Option<(u64, Option<String>)>,
    /// The same in the rerun.
    pub rerun: Option<(u64, Option<String>)>,
    /// The `seq` of the rerun's `http` event.
    pub response_seq: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MismatchWeight {
    Divergence,
    /// An agent's telemetry differs in every run.
    DivergenceUnlessHousekeeping,
    /// Two runs of the same commands can differ in this way.
    Note,
    /// A model request is not stored completely, so its text cannot be compared.
    Inconclusive,
}

struct Exchange {
    /// The `seq` of its `request` event, which precedes the effects of the response.
    request_seq: u64,
    http: Box<HttpEvent>,
}

/// Returns the agent's exchanges by the `seq` of their `http` event.
fn read_exchanges(run: &RunReader) -> Result<BTreeMap<u64, Exchange>> {
    let mut request_seqs = HashMap::new();
    let mut exchanges = BTreeMap::new();
    let event_types = EventTypeSet::from_types(&[EventType::Request, EventType::Http]);
    run.scan_events(0, event_types, |event| -> Result<()> {
        match event.kind {
            _ if event.source == EventSource::User => {}
            EventKind::Request(http) => drop(request_seqs.insert(http.id, event.seq)),
            EventKind::Http(http) => {
                let request_seq = request_seqs.remove(&http.id).unwrap_or(event.seq);
                exchanges.insert(event.seq, Exchange { request_seq, http });
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(exchanges)
}

/// Returns only a prefix if `http.request.truncated` is set.
fn read_request_body(run: &RunReader, http: &HttpEvent) -> Result<Option<Vec<u8>>> {
    let hash = http.request.stored_hash.as_ref();
    Ok(hash.map(|hash| run.read_content(hash)).transpose()?.flatten())
}

fn format_request(http: &HttpEvent) -> String {
    format!("{} {}{}", http.method, http.host, http.path)
}

pub fn list_request_mismatches(
    original: &RunReader,
    rerun: &RunReader,
) -> Result<Vec<RequestMismatch>> {
    let recorded_exchanges = read_exchanges(original)?;
    let mut unserved_exchanges: BTreeMap<_, _> = recorded_exchanges.iter().collect();
    let mut mismatches = Vec::new();
    for (seq, Exchange { request_seq, http }) in read_exchanges(rerun)? {
        let Some(info) = &http.replay else { continue };
        let recorded = info.original_seq.and_then(|seq| recorded_exchanges.get(&seq));
        unserved_exchanges.remove(&info.original_seq.unwrap_or(u64::MAX));
        let difference = match (info.outcome, recorded) {
            (ReplayOutcome::AfterEnd, _) => None,
            (ReplayOutcome::NotStored, _) => Some(Difference::new(
                MismatchWeight::Divergence,
                "has no recorded response: the original run did not store it",
            )),
            (ReplayOutcome::Unmatched, _) | (_, None) => Some(Difference::new(
                MismatchWeight::Divergence,
                "has no recorded response: the original run did not make this request",
            )),
            (ReplayOutcome::Repeated, _)
                if !["GET", "HEAD"].contains(&&*http.method)
                    && recorded.is_some_and(|recorded| recorded.http.error.is_none()) =>
            {
                let weight = match is_model_request(&http) {
                    true => MismatchWeight::Divergence,
                    false => MismatchWeight::DivergenceUnlessHousekeeping,
                };
                Some(Difference::new(weight, "was sent more often than in the original run"))
            }
            (_, Some(recorded)) => compare_requests((original, &recorded.http), (rerun, &http))?,
        };
        mismatches.extend(difference.map(|Difference { weight, problem, lines }| {
            let [original_line, rerun_line] = lines;
            RequestMismatch {
                weight,
                summary: format!("{} {problem}", format_request(&http)),
                original: recorded.map(|recorded| (recorded.request_seq, original_line)),
                rerun: Some((request_seq, rerun_line)),
                response_seq: Some(seq),
            }
        }));
    }
    mismatches.extend(find_omitted_turn(original, &recorded_exchanges, &unserved_exchanges)?);
    mismatches.extend(list_undecided_requests(rerun)?);
    Ok(mismatches)
}

struct Difference {
    weight: MismatchWeight,
    problem: &'static str,
    /// From the original's request and from the rerun's.
    lines: [Option<String>; 2],
}

impl Difference {
    fn new(weight: MismatchWeight, problem: &'static str) -> Self {
        Self { weight, problem, lines: [None, None] }
    }
}

fn compare_requests(
    (original, recorded): (&RunReader, &HttpEvent),
    (rerun, http): (&RunReader, &HttpEvent),
) -> Result<Option<Difference>> {
    if recorded.request.hash == http.request.hash {
        let lines = [recorded.query.clone(), http.query.clone()];
        let problem = "has other times or identifiers in its query";
        let difference = Difference { weight: MismatchWeight::Note, problem, lines };
        return Ok((recorded.query != http.query).then_some(difference));
    }
    let bodies = [read_request_body(original, recorded)?, read_request_body(rerun, http)?];
    let is_model = is_model_request(http);
    if !is_model && bodies.iter().flatten().any(|body| is_binary(body)) {
        // A git pack or an archive has timestamps.
        return Ok(Some(Difference::new(
            MismatchWeight::Note,
            "has another body, which cannot be compared",
        )));
    }
    let is_truncated = recorded.request.truncated || http.request.truncated;
    let (original_body, body) = match bodies {
        [Some(left), Some(right)] if !is_truncated && !is_binary(&left) && !is_binary(&right) => {
            (left, right)
        }
        _ => {
            let weight = match is_model {
                true => MismatchWeight::Inconclusive,
                false => MismatchWeight::DivergenceUnlessHousekeeping,
            };
            return Ok(Some(Difference::new(
                weight,
                "has another body, whose text is not fully stored",
            )));
        }
    };
    if !is_model {
        return Ok(Some(match compare_body_leaves(&original_body, &body) {
            Some(leaves) => Difference {
                weight: MismatchWeight::DivergenceUnlessHousekeeping,
                problem: "has another body",
                lines: leaves.map(Some),
            },
            None => Difference::new(
                MismatchWeight::Note,
                "has other times, identifiers or formatting in its body",
            ),
        }));
    }
    Ok(compare_request_bodies(&original_body, &body).map(|difference| {
        let TextDifference { original_line, rerun_line, is_numeric } = difference;
        let (weight, problem) = match is_numeric {
            true => (MismatchWeight::Note, "sends the model other numbers"),
            false => (MismatchWeight::Divergence, "sends the model other text"),
        };
        Difference { weight, problem, lines: [original_line, rerun_line] }
    }))
}

/// A truncated text `body` can end inside a UTF-8 sequence.
fn is_binary(body: &[u8]) -> bool {
    body.contains(&0) || str::from_utf8(body).is_err_and(|error| error.error_len().is_some())
}

/// Returns the first complete model exchange that the rerun did not make. An agent does not wait for
/// its side requests, as for a title, so those are ignored: they offer no tools, unlike its turns.
fn find_omitted_turn(
    original: &RunReader,
    exchanges: &BTreeMap<u64, Exchange>,
    unserved_exchanges: &BTreeMap<&u64, &Exchange>,
) -> Result<Option<RequestMismatch>> {
    let is_complete_turn = |exchange: &&Exchange| {
        is_model_request(&exchange.http) && exchange.http.allowed && exchange.http.error.is_none()
    };
    let offers_tools = |exchange: &Exchange| -> Result<bool> {
        let body = read_request_body(original, &exchange.http)?.unwrap_or_default();
        let markers = [r#""tools":[{"#, r#""tools": [{"#, r#""additional_tools""#, r#""previous_"#];
        Ok(markers.iter().any(|marker| memchr::memmem::find(&body, marker.as_bytes()).is_some()))
    };
    let mut candidates = unserved_exchanges.values().copied().filter(is_complete_turn).peekable();
    let mut has_tools = false;
    for exchange in exchanges.values().filter(is_complete_turn) {
        has_tools = has_tools || candidates.peek().is_some() && offers_tools(exchange)?;
    }
    for exchange in candidates {
        if exchange.http.request.size > 0 && (!has_tools || offers_tools(exchange)?) {
            return Ok(Some(RequestMismatch {
                weight: MismatchWeight::Divergence,
                summary: format!(
                    "the rerun omitted a model request, {}",
                    format_request(&exchange.http)
                ),
                original: Some((exchange.request_seq, None)),
                rerun: None,
                response_seq: None,
            }));
        }
    }
    Ok(None)
}

fn list_undecided_requests(rerun: &RunReader) -> Result<Vec<RequestMismatch>> {
    let mut mismatches = Vec::new();
    rerun.scan_events(
        0,
        EventTypeSet::from_types(&[EventType::Approval]),
        |event| -> Result<()> {
            if let EventKind::Approval(approval) = event.kind
                && approval.step == ApprovalStep::Expired
            {
                let request = approval.request;
                mismatches.push(RequestMismatch {
                    weight: MismatchWeight::Note,
                    summary: format!(
                        "{} {} was held, and has no recorded approval",
                        request.method, request.url
                    ),
                    original: None,
                    rerun: Some((event.seq, None)),
                    response_seq: None,
                });
            }
            Ok(())
        },
    )?;
    Ok(mismatches)
}
