//! The events that the proxy reports.

use std::borrow::Cow;
use std::net::SocketAddr;

use alibi_schemas::database::SqlEvent;
use alibi_schemas::text::{escape_bytes, truncate_text};

use crate::statement::StatementDenial;

/// The maximum statement length, in characters. Even fully escaped, the event fits in one gateway
/// control message.
const MAX_RECORDED_STATEMENT_LENGTH: usize = 1 << 20;
const MAX_UTF8_CHARACTER_BYTES: usize = 4;

/// Receives the events of one client connection.
pub trait SessionObserver: Sync {
    /// The proxy is about to open a TCP connection to `address`.
    fn record_dial(&self, address: SocketAddr);

    /// The statement in `event` is about to be sent to the server.
    fn record_query(&self, event: SqlEvent);

    /// Waits until each event given to [`record_query`](Self::record_query) is stored.
    fn commit_queries(&self) -> impl Future<Output = ()> + Send;

    /// The statement in `event` has completed, has failed, or was denied.
    fn record_result(&self, event: SqlEvent);

    /// Waits until the observer can accept more events, which applies backpressure to the client.
    fn wait_for_capacity(&self) -> impl Future<Output = ()> + Send;
}

/// Adds the name of the session's `database` to each event.
pub struct DatabaseObserver<'a, O> {
    pub observer: &'a O,
    /// `None` for the task's own database.
    pub database: Option<&'a str>,
}

impl<O> DatabaseObserver<'_, O> {
    fn label_event(&self, event: SqlEvent) -> SqlEvent {
        SqlEvent { database: self.database.map(|name| escape_bytes(name.as_bytes())), ..event }
    }
}

impl<O: SessionObserver> SessionObserver for DatabaseObserver<'_, O> {
    fn record_dial(&self, address: SocketAddr) {
        self.observer.record_dial(address);
    }

    fn record_query(&self, event: SqlEvent) {
        self.observer.record_query(self.label_event(event));
    }

    fn commit_queries(&self) -> impl Future<Output = ()> + Send {
        self.observer.commit_queries()
    }

    fn record_result(&self, event: SqlEvent) {
        self.observer.record_result(self.label_event(event));
    }

    fn wait_for_capacity(&self) -> impl Future<Output = ()> + Send {
        self.observer.wait_for_capacity()
    }
}

/// Returns an allowed event that contains only the escaped and possibly truncated `statement`.
pub fn build_statement_event(statement: &[u8]) -> SqlEvent {
    let max_bytes = MAX_UTF8_CHARACTER_BYTES * (MAX_RECORDED_STATEMENT_LENGTH + 1);
    let escaped_statement = escape_bytes(&statement[..statement.len().min(max_bytes)]);
    let event = SqlEvent { allowed: true, ..SqlEvent::default() };
    match truncate_text(&escaped_statement, MAX_RECORDED_STATEMENT_LENGTH) {
        Cow::Owned(statement) => SqlEvent { statement, truncated: true, ..event },
        Cow::Borrowed(_) => SqlEvent { statement: escaped_statement, ..event },
    }
}

/// A syntax error is recorded as an allowed statement that failed, although it was not forwarded.
pub fn apply_denial(event: SqlEvent, denial: &StatementDenial) -> SqlEvent {
    let is_allowed = denial.is_syntax_error();
    SqlEvent {
        allowed: is_allowed,
        rule: (!is_allowed).then(|| denial.rule.into()),
        error: Some(format!("{} {}", denial.error.code, denial.error.message)),
        ..event
    }
}

pub fn build_denial_event(statement: &[u8], denial: &StatementDenial) -> SqlEvent {
    apply_denial(build_statement_event(statement), denial)
}
