//! One authenticated session. Messages are checked and forwarded in both directions concurrently.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use alibi_schemas::error::format_error_chain;
use alibi_schemas::manifest::{HumanDuration, HumanSize};
use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::events::{SessionObserver, build_denial_event};
use super::parameters::BindParameters;
use super::request_tracker::{PendingRequest, RequestTracker, truncate_name};
use super::startup::StartupMessage;
use super::state::{LIMIT_CHECK_INTERVAL, ProxyState};
use crate::client::PostgresClient;
use crate::error::Result;
use crate::statement::{CheckedStatement, StatementDenial, check_setting};
use crate::util::lock_mutex;
use crate::wire::frontend_tag::{
    BIND, CLOSE, COPY_DATA, COPY_DONE, COPY_FAIL, DESCRIBE, EXECUTE, FLUSH, FUNCTION_CALL, PARSE,
    QUERY, SYNC, TERMINATE,
};
use crate::wire::{
    CancelKey, MessageReader, WireMessage, backend_tag, create_protocol_error, encode_error,
    encode_message,
};

/// The server receives this instead of a denied statement. The resulting syntax error aborts the
/// transaction and keeps the responses in order, as any other error does.
const INVALID_STATEMENT: &[u8] = b"denied by alibi\0";
/// Added to the statement time limit, so that the proxy only ends a statement that has evaded the
/// server's own timeout.
const STATEMENT_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// Applies to sending the last messages to the client.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// pg_dump and dump scripts abort if this fails, so it is replaced with [`NO_OP_STATEMENT`].
const DISABLE_TIMEOUT_STATEMENT: &[u8] = b"SET statement_timeout = 0";
const NO_OP_STATEMENT: &[u8] = b"SET standard_conforming_strings = on";
const SQLSTATE_PROTOCOL_VIOLATION: &str = "08P01";

/// Why the proxy ended a session.
enum SessionError {
    Denied(StatementDenial),
    Io(io::Error),
}

impl From<StatementDenial> for SessionError {
    fn from(denial: StatementDenial) -> Self {
        Self::Denied(denial)
    }
}

impl From<io::Error> for SessionError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

struct ProxySession<'a, O: SessionObserver> {
    state: &'a ProxyState,
    observer: &'a O,
    cancel_key: CancelKey,
    is_pg_dump: bool,
    tracker: Mutex<RequestTracker>,
    response_received: Notify,
    has_uncommitted_queries: AtomicBool,
    /// Set once the client has sent or prepared a `COPY … FROM STDIN`.
    may_copy_in: AtomicBool,
}

/// Completes the client's startup, and forwards messages until the session ends.
pub async fn run_session(
    state: &ProxyState,
    client_stream: impl AsyncRead + AsyncWrite + Send,
    server: PostgresClient,
    startup: &StartupMessage,
    observer: &impl SessionObserver,
) -> Result<()> {
    let PostgresClient {
        reader: mut server_reader,
        writer: mut server_writer,
        startup_messages,
        cancel_key,
        ..
    } = server;
    lock_mutex(&state.cancel_keys).insert(cancel_key);
    let session = ProxySession {
        state,
        observer,
        cancel_key,
        is_pg_dump: startup.get_parameter("application_name") == Some("pg_dump"),
        tracker: Mutex::default(),
        response_received: Notify::new(),
        has_uncommitted_queries: AtomicBool::new(false),
        may_copy_in: AtomicBool::new(false),
    };
    let (client_reader, mut client_writer) = tokio::io::split(client_stream);
    let mut client_buffer = BytesMut::new();
    startup.encode_authentication_ok(&mut client_buffer);
    client_buffer.extend_from_slice(&startup_messages);

    let forward_requests = async {
        session
            .forward_requests(&mut MessageReader::new(client_reader), &mut server_writer)
            .await?;
        // The client has closed its side. The server closes the session after its last response.
        std::future::pending().await
    };
    let result = tokio::select! {
        result = forward_requests => result,
        result = session.forward_responses(&mut server_reader, &mut client_writer, &mut client_buffer) => result,
        denial = session.wait_for_exceeded_limit() => Err(denial.into()),
    };
    // The server connection is closed first, to minimize the time in which an interrupted statement
    // can still commit.
    drop(server_reader);
    drop(server_writer);
    let denial = match &result {
        Err(SessionError::Denied(denial)) => Some(denial),
        _ => None,
    };
    session.abort_pending_requests(denial).await;
    match &result {
        Ok(()) => {}
        Err(SessionError::Denied(denial)) => {
            encode_error(&mut client_buffer, "FATAL", &denial.error)
        }
        Err(SessionError::Io(error)) => {
            let denial = StatementDenial::new("database", SQLSTATE_PROTOCOL_VIOLATION, error, None);
            encode_error(&mut client_buffer, "FATAL", &denial.error);
        }
    }
    // Errors are ignored, because the client may have disconnected already.
    let close_client = async {
        let _ = client_writer.write_all(&client_buffer).await;
        let _ = client_writer.shutdown().await;
    };
    let _ = timeout(CLOSE_TIMEOUT, close_client).await;
    match result {
        Err(SessionError::Io(error)) => Err(error.into()),
        _ => Ok(()),
    }
}

impl<O: SessionObserver> ProxySession<'_, O> {
    async fn forward_requests(
        &self,
        client_reader: &mut MessageReader<impl AsyncRead + Unpin>,
        server_writer: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), SessionError> {
        let mut server_buffer = BytesMut::new();
        let mut previous_tag = None;
        loop {
            let Some(message) = client_reader.take_buffered_message()? else {
                self.commit_and_flush(server_writer, &mut server_buffer).await?;
                // A read error or a partial message is treated as a normal disconnect.
                if !client_reader.fill_buffer().await.unwrap_or(false) {
                    encode_message(&mut server_buffer, TERMINATE, &[]);
                    // The server may have closed already, and its last responses must still be read.
                    let _ = flush_buffer(server_writer, &mut server_buffer).await;
                    return Ok(());
                }
                self.state.mark_active();
                self.observer.wait_for_capacity().await;
                continue;
            };
            let tag = message.tag();
            let executes_statement = matches!(tag, QUERY | EXECUTE);
            if executes_statement && let Err(denial) = self.state.check_available() {
                let statement = if tag == QUERY {
                    message.fields().read_c_string()?
                } else {
                    b"-- a prepared statement"
                };
                self.record_denial(statement, &denial);
                return Err(denial.into());
            }
            // Without a `Flush`, the server buffers the responses of a batch until its end, and the
            // batch would be timed as one statement.
            if previous_tag == Some(EXECUTE)
                && matches!(tag, PARSE | BIND | DESCRIBE | EXECUTE | CLOSE)
            {
                encode_message(&mut server_buffer, FLUSH, &[]);
            }
            previous_tag = Some(tag);
            self.handle_client_message(&message, &mut server_buffer).await?;
            // The server ignores `Sync` during a `COPY`, so the tracker must know whether one has
            // started before it accepts the next message.
            let may_start_copy = executes_statement && self.may_copy_in.load(Relaxed);
            if may_start_copy || lock_mutex(&self.tracker).is_full() {
                encode_message(&mut server_buffer, FLUSH, &[]);
                self.commit_and_flush(server_writer, &mut server_buffer).await?;
                self.wait_until(|tracker| {
                    tracker.is_copying_in
                        || if may_start_copy { tracker.is_idle() } else { !tracker.is_full() }
                })
                .await;
            }
        }
    }

    /// Sends `server_buffer` once the statements in it are in the store.
    async fn commit_and_flush(
        &self,
        server_writer: &mut (impl AsyncWrite + Unpin),
        server_buffer: &mut BytesMut,
    ) -> io::Result<()> {
        if self.has_uncommitted_queries.swap(false, Relaxed) {
            self.observer.commit_queries().await;
        }
        flush_buffer(server_writer, server_buffer).await
    }

    async fn wait_until(&self, condition: impl Fn(&RequestTracker) -> bool) {
        loop {
            let notification = self.response_received.notified();
            if condition(&lock_mutex(&self.tracker)) {
                return;
            }
            notification.await;
        }
    }

    /// Appends `message`, or its replacement if it is denied, to `server_buffer`.
    async fn handle_client_message(
        &self,
        message: &WireMessage,
        server_buffer: &mut BytesMut,
    ) -> Result<(), SessionError> {
        let mut fields = message.fields();
        let mut rewritten_message = None;
        let request = match message.tag() {
            SYNC | FLUSH if lock_mutex(&self.tracker).is_copying_in => return Ok(()),
            QUERY => {
                let query = fields.read_c_string()?;
                match self.check_and_rewrite_query(query).await {
                    Ok((statements, rewritten_query)) => {
                        rewritten_message =
                            rewritten_query.map(|text| [text.as_bytes(), b"\0"].concat());
                        PendingRequest::Query(statements.into())
                    }
                    Err(_) if self.is_dump_timeout_statement(query) => {
                        encode_message(server_buffer, QUERY, &[NO_OP_STATEMENT, b"\0"]);
                        self.track_request(PendingRequest::Query(
                            self.check_query(NO_OP_STATEMENT)?.into(),
                        ));
                        return Ok(());
                    }
                    Err(denial) => PendingRequest::DeniedQuery(Some(denial.error)),
                }
            }
            PARSE => {
                let name = fields.read_c_string()?;
                match self.check_and_rewrite_query(fields.read_c_string()?).await {
                    Ok((mut statements, rewritten_query)) => {
                        rewritten_message = rewritten_query.map(|text| {
                            [name, b"\0", text.as_bytes(), b"\0", fields.remaining_bytes()].concat()
                        });
                        // The server rejects a `Parse` with more than one statement.
                        let statement = statements.pop();
                        PendingRequest::Parse {
                            statement_name: truncate_name(name),
                            statement: statement
                                .unwrap_or_else(|| CheckedStatement::from_description("")),
                        }
                    }
                    Err(denial) => PendingRequest::DeniedParse(Some(denial.error)),
                }
            }
            BIND => PendingRequest::Bind {
                portal_name: truncate_name(fields.read_c_string()?),
                statement_name: truncate_name(fields.read_c_string()?),
                parameters: BindParameters::from_fields(fields)?,
            },
            EXECUTE => {
                PendingRequest::Execute { portal_name: truncate_name(fields.read_c_string()?) }
            }
            DESCRIBE => PendingRequest::Describe,
            CLOSE => {
                let is_statement = fields.read_bytes(1)? == b"S";
                let name = truncate_name(fields.read_c_string()?);
                if is_statement {
                    PendingRequest::CloseStatement(name)
                } else {
                    PendingRequest::ClosePortal(name)
                }
            }
            SYNC => PendingRequest::Sync,
            tag @ (FLUSH | TERMINATE | COPY_DATA | COPY_DONE | COPY_FAIL) => {
                if tag != COPY_DATA {
                    lock_mutex(&self.tracker).is_copying_in = false;
                }
                server_buffer.extend_from_slice(message.as_bytes());
                return Ok(());
            }
            // This message identifies a function by OID, which would bypass the check of function names.
            FUNCTION_CALL => {
                let denial = StatementDenial::from_forbidden_action(
                    "database.server",
                    "use the fast-path interface",
                );
                self.record_denial(b"-- a fast-path call", &denial);
                PendingRequest::DeniedQuery(Some(denial.error))
            }
            _ => return Err(create_protocol_error("unknown message type").into()),
        };
        match request {
            PendingRequest::DeniedQuery(_) => {
                encode_message(server_buffer, QUERY, &[INVALID_STATEMENT])
            }
            PendingRequest::DeniedParse(_) => {
                encode_message(server_buffer, PARSE, &[b"\0", INVALID_STATEMENT, b"\0\0"]);
            }
            _ => match rewritten_message {
                Some(body) => encode_message(server_buffer, message.tag(), &[&body]),
                None => server_buffer.extend_from_slice(message.as_bytes()),
            },
        }
        self.track_request(request);
        Ok(())
    }

    fn track_request(&self, request: PendingRequest) {
        lock_mutex(&self.tracker).push_request(request, &|event| {
            self.has_uncommitted_queries.store(true, Relaxed);
            self.observer.record_query(event);
        });
    }

    /// Checks `query`, records it if it is denied, and updates `may_copy_in`.
    fn check_query(&self, query: &[u8]) -> Result<Vec<CheckedStatement>, StatementDenial> {
        let statements = self
            .state
            .checker
            .check_query(query)
            .inspect_err(|denial| self.record_denial(query, denial))?;
        if statements.iter().any(|statement| statement.effects.is_copy_in) {
            self.may_copy_in.store(true, Relaxed);
        }
        Ok(statements)
    }

    /// Like [`Self::check_query`], and also returns the server's text if it differs from `query`.
    async fn check_and_rewrite_query(
        &self,
        query: &[u8],
    ) -> Result<(Vec<CheckedStatement>, Option<String>), StatementDenial> {
        let statements = self.check_query(query)?;
        let text = String::from_utf8_lossy(query);
        let result = self.state.rewrite_query(&text, &statements).await;
        Ok((statements, result.inspect_err(|denial| self.record_denial(query, denial))?))
    }

    fn record_denial(&self, statement: &[u8], denial: &StatementDenial) {
        self.observer.record_result(build_denial_event(statement, denial));
    }

    /// pg_dump sends the statement without a semicolon. A dump script, from any client, has one.
    fn is_dump_timeout_statement(&self, query: &[u8]) -> bool {
        let suffix = query.trim_ascii().strip_prefix(DISABLE_TIMEOUT_STATEMENT);
        suffix.is_some_and(|suffix| suffix == b";" || suffix.is_empty() && self.is_pg_dump)
    }

    async fn forward_responses(
        &self,
        server_reader: &mut MessageReader<impl AsyncRead + Unpin>,
        client_writer: &mut (impl AsyncWrite + Unpin),
        client_buffer: &mut BytesMut,
    ) -> Result<(), SessionError> {
        loop {
            while let Some(message) = server_reader.take_buffered_message()? {
                self.handle_server_message(&message, client_buffer)?;
            }
            self.response_received.notify_waiters();
            flush_buffer(client_writer, client_buffer).await?;
            if !server_reader.fill_buffer().await? {
                return Ok(());
            }
        }
    }

    /// Appends `message`, or the denial that replaces it, to `client_buffer`.
    fn handle_server_message(
        &self,
        message: &WireMessage,
        client_buffer: &mut BytesMut,
    ) -> Result<(), SessionError> {
        let is_error = message.tag() == backend_tag::ERROR_RESPONSE;
        let translated_error =
            is_error.then(|| self.state.catalog.translate_error(message)).flatten();
        let message = translated_error.as_ref().unwrap_or(message);
        let mut tracker = lock_mutex(&self.tracker);
        let replacement =
            tracker.handle_response(message, &|event| self.observer.record_result(event))?;
        let limits = self.state.checker.limits();
        if tracker.result_row_count > limits.rows {
            let reason =
                format!("the result has more than {} rows, and was truncated", limits.rows);
            return Err(StatementDenial::from_exceeded_limit("database.rows", reason).into());
        }
        if tracker.result_bytes > limits.bytes {
            let reason =
                format!("the result has more than {}, and was truncated", HumanSize(limits.bytes));
            return Err(StatementDenial::from_exceeded_limit("database.bytes", reason).into());
        }
        if message.tag() == backend_tag::PARAMETER_STATUS {
            self.check_reported_setting(message)?;
        }
        match replacement {
            Some(error) => encode_error(client_buffer, "ERROR", &error),
            None => client_buffer.extend_from_slice(message.as_bytes()),
        }
        Ok(())
    }

    /// Checks a `ParameterStatus` message, which detects a setting that dynamic SQL has changed.
    fn check_reported_setting(&self, message: &WireMessage) -> Result<(), SessionError> {
        let mut fields = message.fields();
        let name = fields.read_string_lossy()?;
        let value = fields.read_string_lossy()?;
        if name != "session_authorization"
            && let Err(denial) = check_setting(self.state.checker.limits(), &name, Some(&value))
        {
            self.record_denial(format!("-- {name} became {value}").as_bytes(), &denial);
            return Err(denial.into());
        }
        Ok(())
    }

    /// Returns once a statement exceeds its time limit, or the proxy shuts down.
    async fn wait_for_exceeded_limit(&self) -> StatementDenial {
        let time_limit = self.state.checker.limits().statement_time;
        let mut shutdown_reason = self.state.subscribe_to_shutdown();
        loop {
            if let Some(denial) = shutdown_reason.borrow_and_update().clone() {
                return denial;
            }
            if let Some(start_time) = lock_mutex(&self.tracker).start_time() {
                self.state.mark_active();
                if start_time.elapsed() > time_limit + STATEMENT_GRACE_PERIOD {
                    let reason =
                        format!("the statement took more than {}", HumanDuration(time_limit));
                    return StatementDenial::from_exceeded_limit("database.statement_time", reason);
                }
            }
            tokio::select! {
                () = sleep(LIMIT_CHECK_INTERVAL) => {}
                _ = shutdown_reason.changed() => {}
            }
        }
    }

    /// Records the pending requests as failed, and terminates the backend that is executing them.
    async fn abort_pending_requests(&self, denial: Option<&StatementDenial>) {
        if lock_mutex(&self.tracker).is_idle() {
            return;
        }
        lock_mutex(&self.tracker)
            .fail_pending_requests(denial, &|event| self.observer.record_result(event));
        // After a failure, the backend runs until the database is dropped.
        if let Err(error) = self.state.terminate_session(self.cancel_key).await {
            tracing::warn!(error = %format_error_chain(&error), "cannot terminate a database session");
        }
    }
}

impl<O: SessionObserver> Drop for ProxySession<'_, O> {
    fn drop(&mut self) {
        lock_mutex(&self.state.cancel_keys).remove(&self.cancel_key);
        lock_mutex(&self.tracker)
            .fail_pending_requests(None, &|event| self.observer.record_result(event));
    }
}

/// Writes `buffer`. This is cancel-safe: if the future is dropped, `buffer` contains the unsent
/// bytes.
async fn flush_buffer(
    writer: &mut (impl AsyncWrite + Unpin),
    buffer: &mut BytesMut,
) -> io::Result<()> {
    if buffer.is_empty() {
        return Ok(());
    }
    writer.write_all_buf(buffer).await?;
    writer.flush().await
}
