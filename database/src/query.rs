//! Executes queries from the host through the proxy, with the same limits as a sandbox's queries.

use std::io;
use std::net::SocketAddr;

use alibi_schemas::database::SqlEvent;
use serde::Serialize;

use crate::client::{PostgresClient, ResponseEnd};
use crate::error::{Error, Result};
use crate::lease::DatabaseLease;
use crate::proxy::{DatabaseProxy, SessionObserver};
use crate::util::block_on;
use crate::wire::{IDLE_TRANSACTION_STATUS, TextRow, WireMessage, backend_tag, frontend_tag};

/// The size of the fields that follow each column name in a `RowDescription`.
const COLUMN_ATTRIBUTE_BYTES: usize = 18;
const PIPE_CAPACITY_BYTES: usize = 64 << 10;

/// The output of one statement.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct StatementResult {
    pub columns: Vec<String>,
    pub rows: Vec<TextRow>,
    /// The command tag, such as `UPDATE 3`.
    pub result: String,
}

impl DatabaseLease {
    /// Executes `sql` in a new session. Its statements form one transaction, unless they contain
    /// transaction control. It fails if the returned rows exceed `max_result_bytes` in total.
    pub fn query(&self, sql: &str, max_result_bytes: u64) -> Result<Vec<StatementResult>> {
        self.check_not_expired()?;
        let mut access = self.access().clone();
        access.limits.bytes = access.limits.bytes.min(max_result_bytes);
        let mut collector =
            ResultCollector { remaining_bytes: access.limits.bytes, ..ResultCollector::default() };
        let config = self.connection_config();
        block_on(async {
            let proxy = DatabaseProxy::new(access);
            proxy.check_database_size(&mut PostgresClient::connect(config).await?).await?;
            let (client_pipe, proxy_pipe) = tokio::io::duplex(PIPE_CAPACITY_BYTES);
            tokio::spawn(async move { proxy.serve_connection(proxy_pipe, &NullObserver).await });
            let mut client =
                PostgresClient::start_session(Box::new(client_pipe), None, config, &[]).await?;
            let response_end =
                client.stream_query(sql, |message| collector.push_message(message)).await?;
            if response_end == ResponseEnd::AwaitingCopyData {
                let reason = b"COPY FROM STDIN is not supported here; use a seed file or INSERT\0";
                client.send_message(frontend_tag::COPY_FAIL, reason).await?;
                client.read_response(|_| Ok(())).await?;
            }
            Ok(())
        })?;
        if collector.is_transaction_open {
            return Err(Error::UncommittedTransaction);
        }
        Ok(collector.results)
    }
}

#[derive(Default)]
struct ResultCollector {
    results: Vec<StatementResult>,
    current_result: StatementResult,
    remaining_bytes: u64,
    is_transaction_open: bool,
}

impl ResultCollector {
    fn push_message(&mut self, message: &WireMessage) -> io::Result<()> {
        let mut fields = message.fields();
        match message.tag() {
            backend_tag::ROW_DESCRIPTION => {
                for _ in 0..fields.read_u16()? {
                    self.current_result.columns.push(fields.read_string_lossy()?);
                    fields.read_bytes(COLUMN_ATTRIBUTE_BYTES)?;
                }
            }
            backend_tag::DATA_ROW => self.push_row(message.parse_row()?, message)?,
            backend_tag::COPY_DATA => {
                let line =
                    String::from_utf8_lossy(message.body()).trim_end_matches('\n').to_owned();
                self.push_row(vec![Some(line)], message)?;
            }
            backend_tag::COMMAND_COMPLETE => {
                self.current_result.result = fields.read_string_lossy()?;
                self.results.push(std::mem::take(&mut self.current_result));
            }
            backend_tag::READY_FOR_QUERY => {
                self.is_transaction_open = message.body() != IDLE_TRANSACTION_STATUS;
            }
            _ => {}
        }
        Ok(())
    }

    fn push_row(&mut self, row: TextRow, message: &WireMessage) -> io::Result<()> {
        self.remaining_bytes =
            self.remaining_bytes.checked_sub(message.as_bytes().len() as u64).ok_or_else(|| {
                io::Error::other("the total size of the results is over the limit on bytes")
            })?;
        self.current_result.rows.push(row);
        Ok(())
    }
}

/// Records nothing, because a query from the host belongs to no run.
struct NullObserver;

impl SessionObserver for NullObserver {
    fn record_dial(&self, _: SocketAddr) {}

    fn record_query(&self, _: SqlEvent) {}

    async fn commit_queries(&self) {}

    fn record_result(&self, _: SqlEvent) {}

    async fn wait_for_capacity(&self) {}
}
