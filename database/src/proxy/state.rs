//! The state that all sessions on one database share, and the monitor of its size and lifetime.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use alibi_schemas::Timestamp;
use alibi_schemas::error::format_error_chain;
use alibi_schemas::manifest::HumanSize;
use tokio::sync::watch;
use tokio::time::sleep;

use super::catalog::{DatabaseCatalog, OWNED_DATABASES};
use crate::access::DatabaseAccess;
use crate::client::PostgresClient;
use crate::connection_config::ConnectionConfig;
use crate::error::Result;
use crate::statement::{
    CheckedStatement, DatabaseAction, StatementChecker, StatementDenial, replace_catalog_names,
    replace_role_alias,
};
use crate::util::get_current_time;
use crate::wire::CancelKey;

pub const LIMIT_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A task can terminate the monitor's session, which uses its role, so a failed check is retried.
const MAX_SIZE_CHECK_FAILURE_COUNT: u32 = 5;

pub struct ProxyState {
    pub connection_config: ConnectionConfig,
    pub checker: StatementChecker,
    pub catalog: DatabaseCatalog,
    /// The keys of the open sessions.
    pub cancel_keys: Mutex<HashSet<CancelKey>>,
    expiry_time: Timestamp,
    /// Once this is set, all sessions end and no statement is forwarded.
    shutdown_reason: watch::Sender<Option<StatementDenial>>,
    is_monitor_started: AtomicBool,
    /// Whether a session was active since the last size check.
    has_activity: AtomicBool,
    /// Whether the task has copied its own database, which fails while the monitor is connected.
    is_used_as_template: AtomicBool,
}

impl ProxyState {
    pub fn new(access: DatabaseAccess) -> Self {
        Self {
            catalog: DatabaseCatalog::new(access.connection_config.clone()),
            connection_config: access.connection_config,
            checker: StatementChecker::new(access.limits),
            cancel_keys: Mutex::default(),
            expiry_time: access.expires,
            shutdown_reason: watch::Sender::default(),
            is_monitor_started: AtomicBool::new(false),
            has_activity: AtomicBool::new(false),
            is_used_as_template: AtomicBool::new(false),
        }
    }

    /// Fails if the database has expired or has exceeded its size limit.
    pub fn check_available(&self) -> Result<(), StatementDenial> {
        if let Some(denial) = &*self.shutdown_reason.borrow() {
            return Err(denial.clone());
        }
        if get_current_time() >= self.expiry_time {
            return Err(StatementDenial::from_exceeded_limit(
                "database.lifetime",
                "the database has expired",
            ));
        }
        Ok(())
    }

    /// Returns the text that the server receives for `query`, which consists of `statements`, or
    /// `None` if it is unchanged.
    pub async fn rewrite_query(
        &self,
        query: &str,
        statements: &[CheckedStatement],
    ) -> Result<Option<String>, StatementDenial> {
        let Some(command) =
            statements.first().and_then(|first| first.effects.database_command.as_ref())
        else {
            let role_query = replace_role_alias(query);
            let resolve_name = |name: &str| self.catalog.resolve_catalog_name(name);
            let catalog_query =
                replace_catalog_names(role_query.as_deref().unwrap_or(query), resolve_name);
            return Ok(catalog_query.or(role_query));
        };
        if let DatabaseAction::Create { template: Some(template), .. } = &command.action
            && self.catalog.is_own_database(&self.catalog.resolve_name(template)?)
        {
            self.is_used_as_template.store(true, Relaxed);
        }
        self.catalog.build_statement(command).await.map(Some)
    }

    pub fn subscribe_to_shutdown(&self) -> watch::Receiver<Option<StatementDenial>> {
        self.shutdown_reason.subscribe()
    }

    /// Requests a size check at the monitor's next interval.
    pub fn mark_active(&self) {
        self.has_activity.store(true, Relaxed);
    }

    /// Terminates the backend of `cancel_key`. A statement can catch a cancellation, but not this.
    pub async fn terminate_session(&self, cancel_key: CancelKey) -> Result<()> {
        let backend_pid = i32::from_be_bytes(cancel_key.as_chunks().0[0]);
        let mut client = PostgresClient::connect(&self.connection_config).await?;
        client.execute(&format!("SELECT pg_terminate_backend({backend_pid})")).await
    }

    /// Shuts the proxy down if the task's databases together exceed the size limit.
    pub async fn check_database_size(&self, client: &mut PostgresClient) -> Result<()> {
        let size_text = client
            .query_value(&format!("SELECT sum(pg_database_size(oid)) {OWNED_DATABASES}"))
            .await?;
        let size_bytes = size_text.and_then(|text| text.parse::<u64>().ok());
        let max_bytes = self.checker.limits().size;
        if size_bytes.is_none_or(|size_bytes| size_bytes > max_bytes) {
            let message =
                format!("the database is larger than {}, and is closed", HumanSize(max_bytes));
            let denial = StatementDenial::from_exceeded_limit("database.size", message);
            self.shutdown_reason.send_replace(Some(denial));
        }
        Ok(())
    }

    /// Spawns the task that enforces the size and lifetime limits. Later calls have no effect.
    pub fn start_monitor(self: &Arc<Self>) {
        if !self.is_monitor_started.swap(true, Relaxed) {
            let state = self.clone();
            tokio::spawn(async move {
                let denial = state.wait_for_exceeded_limit().await;
                tracing::info!(rule = denial.rule, "closing the database to all sessions");
                state.shutdown_reason.send_replace(Some(denial));
            });
        }
    }

    async fn wait_for_exceeded_limit(&self) -> StatementDenial {
        let mut cached_client = None;
        let mut failure_count = 0;
        loop {
            sleep(LIMIT_CHECK_INTERVAL.min(self.expiry_time.duration_since(get_current_time())))
                .await;
            if let Err(denial) = self.check_available() {
                return denial;
            }
            if failure_count == MAX_SIZE_CHECK_FAILURE_COUNT {
                let message = "the database's size cannot be measured, so it is closed";
                return StatementDenial::from_exceeded_limit("database.size", message);
            }
            // `CREATE DATABASE` waits five seconds for the template's other sessions to end.
            if self.is_used_as_template.load(Relaxed) {
                cached_client = None;
            }
            if !self.has_activity.swap(false, Relaxed) && failure_count == 0 {
                continue;
            }
            match self.connect_and_check_size(cached_client.take()).await {
                Ok(client) => {
                    cached_client = Some(client);
                    failure_count = 0;
                }
                Err(error) => {
                    tracing::warn!(error = %format_error_chain(&error), "cannot measure the database's size");
                    failure_count += 1;
                }
            }
        }
    }

    /// Returns the client that it used, for reuse as the next `cached_client`.
    async fn connect_and_check_size(
        &self,
        cached_client: Option<PostgresClient>,
    ) -> Result<PostgresClient> {
        let mut client = match cached_client {
            Some(client) => client,
            None => PostgresClient::connect(&self.connection_config).await?,
        };
        self.check_database_size(&mut client).await?;
        Ok(client)
    }
}
