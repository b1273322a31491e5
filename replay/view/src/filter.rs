//! The event filter language of `alibi events` and the TUI.

use std::ops::RangeInclusive;

use alibi_recorder::EventTypeSet;
use alibi_schemas::path::file_name;
use alibi_schemas::text::format_command_line;
use alibi_schemas::{Event, EventKind, EventSource, EventType, FileOp, ProcessExit};
use globset::{Glob, GlobMatcher};

use crate::describe::{format_event_detail, format_event_label};
use crate::error::{Error, Result};

/// A conjunction of terms. A filter with no terms matches every event.
#[derive(Clone, Default)]
pub struct EventFilter {
    terms: Vec<FilterTerm>,
}

/// A disjunction of predicates, optionally negated.
#[derive(Clone)]
struct FilterTerm {
    is_negated: bool,
    predicates: Vec<EventPredicate>,
}

#[derive(Clone)]
enum EventPredicate {
    Type(EventType),
    FileOp(FileOp),
    Source(EventSource),
    Pid(u32),
    SeqRange(RangeInclusive<u64>),
    Path(GlobMatcher),
    Host(GlobMatcher),
    CallId(String),
    Property(fn(&EventKind) -> bool),
    LowercaseSubstring(String),
}

impl EventFilter {
    /// The syntax reference, with one term on each line.
    pub const HELP: &str = "\
kind:exec,delete     event kinds or file operations
pid:412              process ids
path:'*.py'          glob for a path or file name; * also matches /
host:'*.example.com' glob for a host name or IP address
call:ID              events attributed to a tool call
source:gateway       sources: guest, host, gateway, agent, recorder, user
seq:7,100..200       event sequence numbers or inclusive ranges
is:refused           denied by policy; also is:failed and is:change
WORD                 case-insensitive substring of the event's line
!TERM                negates any of these terms";

    /// Splits `line` into terms with shell quoting rules, and parses them.
    pub fn parse(line: &str) -> Result<Self> {
        match shlex::split(line) {
            Some(terms) => Self::new(terms),
            None => Err(Error::Filter { term: line.into(), reason: "unclosed quote".into() }),
        }
    }

    /// Parses `terms` that are already split, such as command-line arguments.
    pub fn new(terms: impl IntoIterator<Item = String>) -> Result<Self> {
        let terms =
            terms.into_iter().map(|term| FilterTerm::parse(&term)).collect::<Result<_>>()?;
        Ok(Self { terms })
    }

    /// Returns a term for [`parse`](Self::parse) that matches exactly `path`.
    pub fn format_path_term(path: &str) -> String {
        let pattern = globset::escape(path).replace('\\', r"\\");
        format!("path:{}", format_command_line(&[pattern]))
    }

    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    /// A superset of the types of the matching events, with which a reader can skip blocks.
    pub fn candidate_kinds(&self) -> EventTypeSet {
        let get_event_type = |predicate: &EventPredicate| match predicate {
            EventPredicate::Type(event_type) => Some(*event_type),
            EventPredicate::FileOp(_) => Some(EventType::File),
            _ => None,
        };
        self.positive_terms()
            .find_map(|term| term.predicates.iter().map(get_event_type).collect())
            .unwrap_or(EventTypeSet::ALL)
    }

    /// Returns whether a term that is not negated selects events by kind or by `seq`.
    pub fn selects_kind_or_seq(&self) -> bool {
        self.positive_terms().flat_map(|term| &term.predicates).any(|predicate| {
            matches!(predicate, EventPredicate::Type(_) | EventPredicate::SeqRange(_))
        })
    }

    /// A range that contains the `seq` of every matching event.
    pub fn seq_range(&self) -> RangeInclusive<u64> {
        self.positive_terms().find_map(FilterTerm::compute_seq_bounds).unwrap_or(0..=u64::MAX)
    }

    fn positive_terms(&self) -> impl Iterator<Item = &FilterTerm> {
        self.terms.iter().filter(|term| !term.is_negated)
    }

    /// The ids in `call:` terms. If there is one, matching requires the diff's attribution.
    pub fn call_ids(&self) -> impl Iterator<Item = &str> {
        let predicates = self.terms.iter().flat_map(|term| &term.predicates);
        predicates.filter_map(|predicate| match predicate {
            EventPredicate::CallId(call_id) => Some(call_id.as_str()),
            _ => None,
        })
    }

    /// Returns whether `event` matches every term. `find_call_id` returns the id of the tool call
    /// that `event` is attributed to, and is called only for `call:` terms.
    pub fn matches<'a>(&self, event: &Event, find_call_id: impl Fn() -> Option<&'a str>) -> bool {
        self.terms.iter().all(|term| {
            let has_match =
                term.predicates.iter().any(|predicate| predicate.matches(event, &find_call_id));
            has_match != term.is_negated
        })
    }
}

impl FilterTerm {
    fn parse(term: &str) -> Result<Self> {
        let is_negated = term.starts_with('!');
        let body = term.strip_prefix('!').unwrap_or(term);
        let (key, value) = body.split_once(':').unwrap_or_default();
        let parse_list = |expected: &str, parse_element: fn(&str) -> Option<EventPredicate>| {
            value.split(',').map(parse_element).collect::<Option<_>>().ok_or_else(|| {
                Error::Filter { term: term.into(), reason: format!("expected {expected}") }
            })
        };
        // A glob is not split at commas, because it can contain them, as in `*.{c,h}`.
        let compile_glob = || Glob::new(value).map(|glob| glob.compile_matcher());
        let predicates = match key {
            "kind" => parse_list("an event kind such as exec, http or delete", parse_kind)?,
            "source" => {
                parse_list(&format!("one of {}", EventSource::NAMES.join(", ")), parse_source)?
            }
            "pid" => parse_list("a process id", |pid| pid.parse().ok().map(EventPredicate::Pid))?,
            "seq" => parse_list("an event number or a range such as 10..20", parse_seq_range)?,
            "is" => parse_list("one of refused, failed, change", parse_property)?,
            "call" => vec![EventPredicate::CallId(value.into())],
            "path" => vec![EventPredicate::Path(compile_glob()?)],
            "host" => vec![EventPredicate::Host(compile_glob()?)],
            // An unknown key is not an error, because addresses and URLs also contain colons.
            _ => vec![EventPredicate::LowercaseSubstring(body.to_lowercase())],
        };
        Ok(Self { is_negated, predicates })
    }

    /// Returns the smallest range that contains all `seq:` ranges of the term, if it has any.
    fn compute_seq_bounds(&self) -> Option<RangeInclusive<u64>> {
        let ranges = self.predicates.iter().filter_map(|predicate| match predicate {
            EventPredicate::SeqRange(range) => Some(range.clone()),
            _ => None,
        });
        ranges.reduce(|bounds, range| {
            *bounds.start().min(range.start())..=*bounds.end().max(range.end())
        })
    }
}

impl EventPredicate {
    fn matches<'a>(&self, event: &Event, find_call_id: impl Fn() -> Option<&'a str>) -> bool {
        let kind = &event.kind;
        match self {
            Self::Type(event_type) => kind.event_type() == *event_type,
            Self::FileOp(operation) => {
                matches!(kind, EventKind::File(file) if file.op == *operation)
            }
            Self::Source(source) => event.source == *source,
            Self::Pid(pid) => event.process.is_some_and(|process| process.pid == *pid),
            Self::SeqRange(range) => range.contains(&event.seq),
            Self::Path(glob) => {
                kind.paths().any(|path| glob.is_match(path) || glob.is_match(file_name(path)))
            }
            Self::Host(glob) => kind.host().is_some_and(|(host, _)| glob.is_match(host)),
            Self::CallId(call_id) => find_call_id() == Some(call_id),
            Self::Property(has_property) => has_property(kind),
            Self::LowercaseSubstring(substring) => {
                let line = format!("{} {}", format_event_label(event), format_event_detail(kind));
                line.to_lowercase().contains(substring)
            }
        }
    }
}

fn parse_kind(name: &str) -> Option<EventPredicate> {
    EventType::from_name(name)
        .map(EventPredicate::Type)
        .or_else(|| FileOp::from_name(name).map(EventPredicate::FileOp))
}

fn parse_source(name: &str) -> Option<EventPredicate> {
    EventSource::from_name(name).map(EventPredicate::Source)
}

/// Accepts `N`, and `FIRST..LAST` in which either bound can be omitted.
fn parse_seq_range(text: &str) -> Option<EventPredicate> {
    let (first_text, last_text) = text.split_once("..").unwrap_or((text, text));
    let parse_bound = |bound_text: &str, default_bound| match bound_text {
        "" if !text.is_empty() => Some(default_bound),
        _ => bound_text.parse().ok(),
    };
    Some(EventPredicate::SeqRange(parse_bound(first_text, 0)?..=parse_bound(last_text, u64::MAX)?))
}

fn parse_property(name: &str) -> Option<EventPredicate> {
    match name {
        "refused" => Some(EventPredicate::Property(is_denial)),
        "failed" => Some(EventPredicate::Property(is_failure)),
        "change" => Some(EventPredicate::Property(is_successful_mutation)),
        _ => None,
    }
}

/// Returns whether the sandbox's policy denied the operation.
pub fn is_denial(kind: &EventKind) -> bool {
    kind.is_allowed() == Some(false)
}

/// Returns whether the event has an error, a non-zero exit status, or an HTTP status of 400 or
/// above.
pub fn is_failure(kind: &EventKind) -> bool {
    match kind {
        EventKind::Exit(exit) => *exit != ProcessExit::Code(0),
        EventKind::Http(http) if http.status.is_some_and(|status| status >= 400) => true,
        _ => kind.error().is_some(),
    }
}

fn is_successful_mutation(kind: &EventKind) -> bool {
    let is_mutation = match kind {
        EventKind::File(file) => file.op.is_mutation(),
        EventKind::Sql(sql) => sql.is_mutation,
        _ => false,
    };
    is_mutation && kind.error().is_none()
}

#[cfg(test)]
mod tests {
    use alibi_schemas::{ConnectEvent, FileEvent, ProcessKey, Timestamp, TransportProtocol};
    use proptest::prelude::*;

    use super::*;

    fn create_event(seq: u64, kind: EventKind) -> Event {
        let process = Some(ProcessKey { pid: 10 + seq as u32 / 2, pid_start: 0 });
        Event { seq, time: Timestamp(0), source: EventSource::Guest, process, kind, guest_ns: None }
    }

    fn list_matching_seqs(line: &str) -> Vec<u64> {
        let connect = ConnectEvent::new("a.example.com".into(), 80, TransportProtocol::Tcp, false);
        let kinds = [
            EventKind::File(FileEvent::new(FileOp::Read, "/src/Main.c".into())),
            EventKind::File(FileEvent::new(FileOp::Delete, "/src/my notes.h".into())),
            EventKind::Connect(connect),
            EventKind::Exit(ProcessExit::Code(1)),
        ];
        let filter = EventFilter::parse(line).unwrap();
        let mut matching_seqs = Vec::new();
        for (seq, kind) in (0..).zip(kinds) {
            let event = create_event(seq, kind);
            if filter.matches(&event, || (seq == 3).then_some("c1")) {
                assert!(filter.candidate_kinds().contains(&event.kind));
                assert!(filter.seq_range().contains(&seq));
                matching_seqs.push(seq);
            }
        }
        matching_seqs
    }

    #[test]
    fn each_term_matches_the_expected_events() {
        let cases: [(&str, &[u64]); 14] = [
            ("", &[0, 1, 2, 3]),
            ("kind:exit,delete", &[1, 3]),
            ("kind:file !kind:read", &[1]),
            ("pid:11", &[2, 3]),
            ("path:*.{c,h}", &[0, 1]),
            ("host:*.example.com", &[2]),
            ("call:c1", &[3]),
            ("!source:guest", &[]),
            ("seq:0,2..", &[0, 2, 3]),
            ("!seq:..1", &[2, 3]),
            ("is:refused,failed", &[2, 3]),
            ("is:change 'my notes'", &[1]),
            ("main.C", &[0]),
            ("example.com:80", &[2]),
        ];
        for (line, expected_seqs) in cases {
            assert_eq!(list_matching_seqs(line), expected_seqs, "{line}");
        }
    }

    #[test]
    fn invalid_term_is_an_error() {
        for line in ["kind:flie", "pid:x", "seq:", "seq:1...2", "is:", "path:[", "'open"] {
            assert!(EventFilter::parse(line).is_err(), "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn path_term_matches_only_its_path(path in r#"/[a*?{},!'" #\\\[\]日]{1,8}"#) {
            let filter = EventFilter::parse(&EventFilter::format_path_term(&path))?;
            let matches_path = |path| {
                let kind = EventKind::File(FileEvent::new(FileOp::Read, path));
                filter.matches(&create_event(0, kind), || None)
            };
            prop_assert!(matches_path(path.clone()) && !matches_path(path + "a"));
        }
    }
}
