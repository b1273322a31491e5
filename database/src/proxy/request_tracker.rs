//! Matches a client's requests with the server's responses, which arrive in the same order.
//!
//! A name is bound to a statement only after the server confirms it, so a failed `Parse` cannot make
//! an event show another statement than the one that was executed.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io;

use alibi_schemas::database::SqlEvent;
use alibi_schemas::text::{escape_bytes, truncate_text};
use foldhash::HashMap;
use tokio::time::Instant;

use super::events::{apply_denial, build_statement_event};
use super::parameters::BindParameters;
use crate::error::ServerError;
use crate::statement::{CheckedStatement, PreparedStatementAction, StatementDenial};
use crate::wire::{IDLE_TRANSACTION_STATUS, WireMessage, backend_tag, create_protocol_error};

/// The server truncates statement and portal names to this length.
const MAX_NAME_BYTES: usize = 63;
const MAX_ERROR_MESSAGE_LENGTH: usize = 1000;
/// The memory limit for the prepared statements and portals of one connection.
const MAX_PREPARED_BYTES: usize = 64 << 20;
/// Above this size of pending requests, the proxy stops reading from the client.
const MAX_PENDING_BYTES: usize = MAX_PREPARED_BYTES / 4;
/// An estimate of the memory that a request uses in addition to its statement or parameters.
const REQUEST_OVERHEAD_BYTES: usize = 256;
/// The statement text for an error that occurs when an implicit transaction commits.
const COMMIT_DESCRIPTION: &str = "-- the commit";

/// The name of a prepared statement or a portal. The unnamed one has an empty name.
pub type ObjectName = Box<[u8]>;

pub fn truncate_name(name: &[u8]) -> ObjectName {
    name[..name.len().min(MAX_NAME_BYTES)].into()
}

/// A client message whose response is not complete yet.
pub enum PendingRequest {
    /// The statements of a simple query that have not completed.
    Query(VecDeque<CheckedStatement>),
    Parse {
        statement_name: ObjectName,
        statement: CheckedStatement,
    },
    Bind {
        portal_name: ObjectName,
        statement_name: ObjectName,
        parameters: BindParameters,
    },
    Describe,
    Execute {
        portal_name: ObjectName,
    },
    CloseStatement(ObjectName),
    ClosePortal(ObjectName),
    Sync,
    /// The server received an invalid `Query` instead. This error replaces the server's.
    DeniedQuery(Option<ServerError>),
    /// The server received an invalid `Parse` instead. This error replaces the server's.
    DeniedParse(Option<ServerError>),
}

impl PendingRequest {
    fn estimate_memory_bytes(&self) -> usize {
        let content_bytes = match self {
            Self::Query(statements) => {
                statements.front().map_or(0, CheckedStatement::estimate_memory_bytes)
            }
            Self::Parse { statement, .. } => statement.estimate_memory_bytes(),
            Self::Bind { parameters, .. } => parameters.estimate_memory_bytes(),
            _ => 0,
        };
        REQUEST_OVERHEAD_BYTES + content_bytes
    }

    /// Returns whether the server's response can stay buffered until the following statement
    /// completes.
    fn precedes_execution(&self) -> bool {
        matches!(
            self,
            Self::Parse { .. }
                | Self::Bind { .. }
                | Self::Describe
                | Self::CloseStatement(_)
                | Self::ClosePortal(_)
        )
    }
}

struct QueueEntry {
    request: PendingRequest,
    /// The id of the last statement that this request, or an earlier one, executes.
    last_statement_id: u64,
}

/// A statement with its parameter values, as in a portal.
#[derive(Clone)]
struct BoundStatement {
    statement: CheckedStatement,
    parameters: BindParameters,
}

impl BoundStatement {
    fn from_statement(statement: CheckedStatement) -> Self {
        Self { statement, parameters: BindParameters::default() }
    }

    fn from_description(description: &str) -> Self {
        Self::from_statement(CheckedStatement::from_description(description))
    }

    fn estimate_memory_bytes(&self) -> usize {
        self.statement.estimate_memory_bytes() + self.parameters.estimate_memory_bytes()
    }
}

#[derive(Default)]
pub struct RequestTracker {
    queue: VecDeque<QueueEntry>,
    /// The id of the last statement that was sent for execution.
    last_statement_id: u64,
    /// The statements that the `Parse` and `Bind` messages since `queue` was last empty define if
    /// they succeed.
    pipelined_statements: HashMap<ObjectName, CheckedStatement>,
    pipelined_portals: HashMap<ObjectName, BoundStatement>,
    statements: HashMap<ObjectName, CheckedStatement>,
    portals: HashMap<ObjectName, BoundStatement>,
    /// The size of the requests that were pushed since `queue` was last empty.
    pending_bytes: usize,
    /// The size of `statements` and `portals`.
    prepared_bytes: usize,
    /// After an error in the extended protocol, the server discards messages until the next `Sync`.
    is_skipping_to_sync: bool,
    /// The server is waiting for the data of a `COPY`.
    pub is_copying_in: bool,
    /// The time at which the server started its current request.
    start_time: Option<Instant>,
    /// The number of rows that the current statement has returned.
    pub result_row_count: u64,
    /// The size of the rows and notices that the current statement has returned.
    pub result_bytes: u64,
}

impl RequestTracker {
    /// Queues `request`, and calls `record_query` with each statement that it executes.
    pub fn push_request(&mut self, request: PendingRequest, record_query: &dyn Fn(SqlEvent)) {
        if self.is_skipping_to_sync
            && self.queue.is_empty()
            && !matches!(request, PendingRequest::Sync)
        {
            return;
        }
        self.start_time.get_or_insert_with(Instant::now);
        self.pending_bytes += request.estimate_memory_bytes();
        match &request {
            PendingRequest::Query(statements) => {
                for statement in statements {
                    record_query(self.build_query_event(statement, BindParameters::default()));
                }
            }
            PendingRequest::Parse { statement_name, statement } => {
                self.pipelined_statements.insert(statement_name.clone(), statement.clone());
            }
            PendingRequest::Bind { portal_name, statement_name, parameters } => {
                let pipelined_statement = self.pipelined_statements.get(statement_name).cloned();
                let statement =
                    pipelined_statement.unwrap_or_else(|| self.get_statement(statement_name));
                let portal = BoundStatement { statement, parameters: parameters.clone() };
                self.pipelined_portals.insert(portal_name.clone(), portal);
            }
            PendingRequest::Execute { portal_name } => {
                let pipelined_statement = self.pipelined_portals.get(portal_name).cloned();
                let portal = pipelined_statement.unwrap_or_else(|| self.get_portal(portal_name));
                record_query(self.build_query_event(&portal.statement, portal.parameters));
            }
            _ => {}
        }
        self.queue.push_back(QueueEntry { request, last_statement_id: self.last_statement_id });
    }

    fn pop_request(&mut self) -> Option<PendingRequest> {
        let request = self.queue.pop_front()?.request;
        if self.queue.is_empty() {
            self.pending_bytes = 0;
            self.pipelined_statements.clear();
            self.pipelined_portals.clear();
            self.start_time = None;
        } else if !request.precedes_execution() || self.start_time.is_none() {
            self.start_time = Some(Instant::now());
        }
        Some(request)
    }

    fn current_request(&self) -> Option<&PendingRequest> {
        self.queue.front().map(|entry| &entry.request)
    }

    fn current_request_mut(&mut self) -> Option<&mut PendingRequest> {
        self.queue.front_mut().map(|entry| &mut entry.request)
    }

    /// Returns whether the proxy should stop reading from the client until the server has
    /// responded.
    pub fn is_full(&self) -> bool {
        self.pending_bytes > MAX_PENDING_BYTES
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Returns the time at which the server started its current request, if any.
    pub fn start_time(&self) -> Option<Instant> {
        self.start_time
    }

    fn update_prepared_bytes(
        &mut self,
        added_bytes: usize,
        removed_bytes: usize,
    ) -> io::Result<()> {
        self.prepared_bytes = (self.prepared_bytes + added_bytes).saturating_sub(removed_bytes);
        if self.prepared_bytes > MAX_PREPARED_BYTES {
            return Err(create_protocol_error("the session's prepared statements exceed 64 MiB"));
        }
        Ok(())
    }

    fn insert_statement(
        &mut self,
        name: ObjectName,
        statement: CheckedStatement,
    ) -> io::Result<()> {
        let added_bytes = statement.estimate_memory_bytes();
        let replaced_statement = self.statements.insert(name, statement);
        self.update_prepared_bytes(
            added_bytes,
            replaced_statement.map_or(0, |old| old.estimate_memory_bytes()),
        )
    }

    fn remove_statement(&mut self, name: &[u8]) -> io::Result<()> {
        let removed_statement = self.statements.remove(name);
        self.update_prepared_bytes(
            0,
            removed_statement.map_or(0, |old| old.estimate_memory_bytes()),
        )
    }

    fn insert_portal(&mut self, name: ObjectName, portal: BoundStatement) -> io::Result<()> {
        let added_bytes = portal.estimate_memory_bytes();
        let replaced_portal = self.portals.insert(name, portal);
        self.update_prepared_bytes(
            added_bytes,
            replaced_portal.map_or(0, |old| old.estimate_memory_bytes()),
        )
    }

    fn remove_portal(&mut self, name: &[u8]) -> io::Result<()> {
        let removed_portal = self.portals.remove(name);
        self.update_prepared_bytes(0, removed_portal.map_or(0, |old| old.estimate_memory_bytes()))
    }

    /// Returns a placeholder if `name` is unknown.
    fn get_statement(&self, name: &[u8]) -> CheckedStatement {
        self.statements.get(name).cloned().unwrap_or_else(|| {
            let description =
                format!("-- the statement or cursor {}", String::from_utf8_lossy(name));
            CheckedStatement::from_description(&description)
        })
    }

    /// Returns a placeholder if `name` is unknown.
    fn get_portal(&self, name: &[u8]) -> BoundStatement {
        self.portals.get(name).cloned().unwrap_or_else(|| {
            BoundStatement::from_description(&format!(
                "-- the cursor {}",
                String::from_utf8_lossy(name)
            ))
        })
    }

    /// Returns the id of the statement that the server is executing.
    fn get_current_statement_id(&self) -> Option<u64> {
        let QueueEntry { request, last_statement_id } = self.queue.front()?;
        match request {
            PendingRequest::Query(statements) => {
                Some(last_statement_id - statements.len().checked_sub(1)? as u64)
            }
            PendingRequest::Execute { .. } => Some(*last_statement_id),
            _ => None,
        }
    }

    /// Returns the statement that the server's next result or error refers to.
    fn get_current_statement(&self) -> Option<BoundStatement> {
        Some(match self.current_request()? {
            PendingRequest::Query(statements) => match statements.front() {
                Some(statement) => BoundStatement::from_statement(statement.clone()),
                None => BoundStatement::from_description(COMMIT_DESCRIPTION),
            },
            PendingRequest::Parse { statement, .. } => {
                BoundStatement::from_statement(statement.clone())
            }
            PendingRequest::Bind { statement_name, parameters, .. } => BoundStatement {
                statement: self.get_statement(statement_name),
                parameters: parameters.clone(),
            },
            PendingRequest::Execute { portal_name } => self.get_portal(portal_name),
            PendingRequest::Sync => BoundStatement::from_description(COMMIT_DESCRIPTION),
            PendingRequest::Describe
            | PendingRequest::CloseStatement(_)
            | PendingRequest::ClosePortal(_)
            | PendingRequest::DeniedQuery(_)
            | PendingRequest::DeniedParse(_) => return None,
        })
    }

    /// Returns an event with the fields that are known before `statement` is executed.
    fn build_base_event(
        &self,
        statement: &CheckedStatement,
        parameters: BindParameters,
    ) -> SqlEvent {
        let mut text = Cow::Borrowed(statement.text());
        let effects = match &statement.effects.prepared_action {
            Some(PreparedStatementAction::Execute(name)) => {
                let prepared_statement = self.get_statement(&truncate_name(name.as_bytes()));
                // No other event has the text of a statement that a `Parse` message prepared.
                if !matches!(
                    prepared_statement.effects.prepared_action,
                    Some(PreparedStatementAction::Prepare(_))
                ) {
                    text = format!("{text} -- runs: {}", prepared_statement.text()).into();
                }
                prepared_statement.effects
            }
            // `PREPARE` has no effects itself. If its name exists, a `Bind` is executing its statement.
            Some(PreparedStatementAction::Prepare(name))
                if !self.statements.contains_key(&truncate_name(name.as_bytes())) =>
            {
                Default::default()
            }
            _ => statement.effects.clone(),
        };
        let event = build_statement_event(text.as_bytes());
        SqlEvent {
            parameters: parameters.values,
            truncated: event.truncated || parameters.is_truncated,
            is_mutation: effects.is_mutation,
            written_tables: effects.written_tables.clone(),
            ..event
        }
    }

    /// Assigns the next statement id.
    fn build_query_event(
        &mut self,
        statement: &CheckedStatement,
        parameters: BindParameters,
    ) -> SqlEvent {
        self.last_statement_id += 1;
        SqlEvent {
            id: Some(self.last_statement_id),
            ..self.build_base_event(statement, parameters)
        }
    }

    /// Consumes the row count and elapsed time of the current statement.
    fn take_result_event(
        &mut self,
        statement: &CheckedStatement,
        parameters: BindParameters,
    ) -> SqlEvent {
        let row_count = std::mem::take(&mut self.result_row_count);
        self.result_bytes = 0;
        let start_time = self.start_time.replace(Instant::now());
        SqlEvent {
            id: self.get_current_statement_id(),
            rows: (row_count > 0).then_some(row_count),
            duration_micros: start_time
                .map_or(0, |start_time| start_time.elapsed().as_micros() as u64),
            ..self.build_base_event(statement, parameters)
        }
    }

    /// Handles one server message, and calls `record_result` for each statement that it completes.
    /// Returns an error if the client must receive that instead of `message`.
    pub fn handle_response(
        &mut self,
        message: &WireMessage,
        record_result: &dyn Fn(SqlEvent),
    ) -> io::Result<Option<ServerError>> {
        use backend_tag::*;
        let message_bytes = message.as_bytes().len() as u64;
        match message.tag() {
            DATA_ROW | COPY_DATA => {
                self.result_row_count += 1;
                self.result_bytes += message_bytes;
            }
            NOTICE_RESPONSE => self.result_bytes += message_bytes,
            COMMAND_COMPLETE => {
                self.handle_completion(Some(message.fields().read_c_string()?), record_result)?
            }
            PORTAL_SUSPENDED => self.handle_completion(Some(b"SUSPENDED"), record_result)?,
            EMPTY_QUERY_RESPONSE => self.handle_completion(None, record_result)?,
            ERROR_RESPONSE => return Ok(self.handle_error(&message.parse_error(), record_result)),
            COPY_IN_RESPONSE => self.is_copying_in = true,
            ROW_DESCRIPTION | NO_DATA
                if matches!(self.current_request(), Some(PendingRequest::Describe)) =>
            {
                self.pop_request();
            }
            PARSE_COMPLETE | BIND_COMPLETE | CLOSE_COMPLETE | READY_FOR_QUERY => {
                self.handle_acknowledgement(message, record_result)?;
            }
            _ => {}
        }
        Ok(None)
    }

    /// `command_tag` is `None` for an empty query, which is not recorded.
    fn handle_completion(
        &mut self,
        command_tag: Option<&[u8]>,
        record_result: &dyn Fn(SqlEvent),
    ) -> io::Result<()> {
        self.is_copying_in = false;
        if let Some(command_tag) = command_tag
            && let Some(BoundStatement { statement, parameters }) = self.get_current_statement()
        {
            let event = self.take_result_event(&statement, parameters);
            let command_tag = escape_bytes(command_tag);
            let tag_row_count =
                command_tag.rsplit_once(' ').and_then(|(_, number)| number.parse().ok());
            self.apply_prepared_action(&statement, &command_tag)?;
            record_result(SqlEvent {
                result: Some(command_tag),
                rows: tag_row_count.or(event.rows),
                ..event
            });
        }
        match self.current_request_mut() {
            Some(PendingRequest::Query(statements)) => drop(statements.pop_front()),
            Some(PendingRequest::Execute { .. }) => drop(self.pop_request()),
            _ => return Err(create_desynchronization_error()),
        }
        Ok(())
    }

    fn apply_prepared_action(
        &mut self,
        statement: &CheckedStatement,
        command_tag: &str,
    ) -> io::Result<()> {
        match &statement.effects.prepared_action {
            Some(PreparedStatementAction::Prepare(name)) if command_tag == "PREPARE" => {
                self.insert_statement(truncate_name(name.as_bytes()), statement.clone())
            }
            Some(PreparedStatementAction::Deallocate(name)) => {
                self.remove_statement(&truncate_name(name.as_bytes()))
            }
            Some(PreparedStatementAction::DeallocateAll) => {
                let names: Vec<_> =
                    self.statements.keys().filter(|name| !name.is_empty()).cloned().collect();
                names.iter().try_for_each(|name| self.remove_statement(name))
            }
            _ => Ok(()),
        }
    }

    /// Returns the denial that replaces `error`, if the failed request was denied by the proxy.
    fn handle_error(
        &mut self,
        error: &ServerError,
        record_result: &dyn Fn(SqlEvent),
    ) -> Option<ServerError> {
        self.is_copying_in = false;
        if let Some(BoundStatement { statement, parameters }) = self.get_current_statement() {
            let message = truncate_text(&error.message, MAX_ERROR_MESSAGE_LENGTH);
            let error = Some(format!("{} {message}", error.code));
            record_result(SqlEvent { error, ..self.take_result_event(&statement, parameters) });
        }
        let replacement = match self.current_request_mut()? {
            PendingRequest::Query(statements) => {
                statements.clear();
                return None;
            }
            PendingRequest::DeniedQuery(replacement) => return replacement.take(),
            PendingRequest::Sync => return None,
            PendingRequest::DeniedParse(replacement) => replacement.take(),
            _ => None,
        };
        self.is_skipping_to_sync = true;
        while self.current_request().is_some_and(|request| !matches!(request, PendingRequest::Sync))
        {
            self.pop_request();
        }
        replacement
    }

    /// Handles a message that must be the last response to the current request.
    fn handle_acknowledgement(
        &mut self,
        message: &WireMessage,
        record_result: &dyn Fn(SqlEvent),
    ) -> io::Result<()> {
        use PendingRequest::{Bind, ClosePortal, CloseStatement, DeniedQuery, Parse, Query, Sync};
        use backend_tag::{BIND_COMPLETE, CLOSE_COMPLETE, PARSE_COMPLETE, READY_FOR_QUERY};
        match (message.tag(), self.pop_request()) {
            (PARSE_COMPLETE, Some(Parse { statement_name, statement })) => {
                self.insert_statement(statement_name, statement)
            }
            (BIND_COMPLETE, Some(Bind { portal_name, statement_name, parameters })) => {
                let statement = self.get_statement(&statement_name);
                // A named portal is recorded now, because `FETCH` or `MOVE` can run it without `Execute`.
                if !portal_name.is_empty() {
                    let start_time = self.start_time;
                    let event = self.take_result_event(&statement, parameters.clone());
                    self.start_time = start_time;
                    record_result(SqlEvent { result: Some("BIND".into()), ..event });
                }
                self.insert_portal(portal_name, BoundStatement { statement, parameters })
            }
            (CLOSE_COMPLETE, Some(CloseStatement(name))) => self.remove_statement(&name),
            (CLOSE_COMPLETE, Some(ClosePortal(name))) => self.remove_portal(&name),
            (READY_FOR_QUERY, Some(Sync | Query(_) | DeniedQuery(_))) => {
                self.is_skipping_to_sync = false;
                // The server destroys all portals at the end of a transaction.
                if message.body() == IDLE_TRANSACTION_STATUS {
                    let names: Vec<_> = self.portals.keys().cloned().collect();
                    for name in names {
                        self.remove_portal(&name)?;
                    }
                }
                Ok(())
            }
            _ => Err(create_desynchronization_error()),
        }
    }

    /// Records each pending statement as failed, since the server may have executed any of them. The
    /// first is attributed to `denial`, if there is one.
    pub fn fail_pending_requests(
        &mut self,
        mut denial: Option<&StatementDenial>,
        record_result: &dyn Fn(SqlEvent),
    ) {
        while let Some(request) = self.current_request() {
            let executes_statement = match request {
                PendingRequest::Execute { .. } => true,
                PendingRequest::Query(statements) => !statements.is_empty(),
                _ => false,
            };
            if executes_statement
                && let Some(BoundStatement { statement, parameters }) = self.get_current_statement()
            {
                let error = Some("08006 the connection closed before the server responded".into());
                let mut event =
                    SqlEvent { error, ..self.take_result_event(&statement, parameters) };
                if let Some(denial) = denial.take() {
                    event = apply_denial(event, denial);
                }
                record_result(event);
            }
            if let Some(PendingRequest::Query(statements)) = self.current_request_mut()
                && statements.pop_front().is_some()
            {
                continue;
            }
            // The only possible error is `MAX_PREPARED_BYTES`, which is irrelevant once the session ends.
            let _ = match self.pop_request() {
                Some(PendingRequest::Parse { statement_name, statement }) => {
                    self.insert_statement(statement_name, statement)
                }
                Some(PendingRequest::Bind { portal_name, statement_name, parameters }) => {
                    let statement = self.get_statement(&statement_name);
                    self.insert_portal(portal_name, BoundStatement { statement, parameters })
                }
                _ => Ok(()),
            };
        }
    }
}

fn create_desynchronization_error() -> io::Error {
    create_protocol_error("the server's response does not match the pending request")
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use alibi_schemas::manifest::DatabaseConfig;

    use super::*;
    use crate::statement::StatementChecker;

    fn check_query(sql: &str) -> Vec<CheckedStatement> {
        let checker = StatementChecker::new(DatabaseConfig::default().statement_limits());
        checker.check_query(sql.as_bytes()).unwrap()
    }

    fn build_parse(statement_name: &[u8], sql: &str) -> PendingRequest {
        PendingRequest::Parse {
            statement_name: statement_name.into(),
            statement: check_query(sql).remove(0),
        }
    }

    fn build_bind(portal_name: &[u8], statement_name: &[u8]) -> PendingRequest {
        PendingRequest::Bind {
            portal_name: portal_name.into(),
            statement_name: statement_name.into(),
            parameters: BindParameters::default(),
        }
    }

    #[test]
    fn parsed_statement_is_recorded_for_a_named_portal_and_for_sql_execute() {
        let mut tracker = RequestTracker::default();
        let events = RefCell::new(Vec::new());
        let record_result =
            |event: SqlEvent| events.borrow_mut().push((event.statement, event.written_tables));
        for (request, response_tag, response_body) in [
            (build_parse(b"s", "DELETE FROM t"), backend_tag::PARSE_COMPLETE, ""),
            (build_bind(b"p", b"s"), backend_tag::BIND_COMPLETE, ""),
            (
                PendingRequest::Query(check_query("EXECUTE s").into()),
                backend_tag::COMMAND_COMPLETE,
                "DELETE 1\0",
            ),
        ] {
            tracker.push_request(request, &drop);
            let response = WireMessage::new(response_tag, response_body.as_bytes());
            tracker.handle_response(&response, &record_result).unwrap();
        }
        let expected = ["DELETE FROM t", "EXECUTE s -- runs: DELETE FROM t"];
        assert_eq!(events.into_inner(), expected.map(|text| (text.into(), vec!["t".into()])));
    }

    #[test]
    fn pipelined_statements_are_recorded_first_and_paired_by_id() {
        let mut tracker = RequestTracker::default();
        let events = RefCell::new(Vec::new());
        let record_event = |event: SqlEvent| events.borrow_mut().push((event.id, event.statement));
        for request in [
            build_parse(b"", "DELETE FROM t"),
            build_bind(b"", b""),
            PendingRequest::Execute { portal_name: ObjectName::default() },
            PendingRequest::Query(check_query("SELECT 1;SELECT 2").into()),
        ] {
            tracker.push_request(request, &record_event);
        }
        let expected = [(1, "DELETE FROM t"), (2, "SELECT 1"), (3, "SELECT 2")];
        let expected = expected.map(|(id, text)| (Some(id), text.to_owned()));
        assert_eq!(events.take(), expected);
        tracker.fail_pending_requests(None, &record_event);
        assert_eq!(events.take(), expected);
    }
}
