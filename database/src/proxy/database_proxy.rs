//! Accepts a client connection: handles its startup message, and opens its server session.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::events::{DatabaseObserver, SessionObserver, build_denial_event};
use super::session::run_session;
use super::startup::{
    FirstMessage, SessionSettings, StartupMessage, encode_cancel_request, read_first_message,
};
use super::state::ProxyState;
use crate::access::DatabaseAccess;
use crate::client::PostgresClient;
use crate::connection_config::ConnectionConfig;
use crate::error::{Error, Result, ServerError};
use crate::statement::StatementDenial;
use crate::util::lock_mutex;
use crate::wire::{CancelKey, encode_error};

/// Applies to a client's first message, and to the server's handling of a cancel request.
const STARTUP_TIMEOUT: Duration = Duration::from_mins(1);

/// Checks, forwards and reports the statements of all connections to one task's database.
pub struct DatabaseProxy {
    state: Arc<ProxyState>,
    /// One permit for each open session.
    session_semaphore: Semaphore,
}

struct AdmittedSession<'a> {
    settings: SessionSettings,
    config: ConnectionConfig,
    _permit: SemaphorePermit<'a>,
}

impl DatabaseProxy {
    pub fn new(access: DatabaseAccess) -> Self {
        let session_semaphore = Semaphore::new(access.limits.connections as usize);
        Self { state: ProxyState::new(access).into(), session_semaphore }
    }

    /// Serves `client_stream` until either side closes, or a limit is exceeded.
    pub async fn serve_connection(
        &self,
        mut client_stream: impl AsyncRead + AsyncWrite + Unpin + Send,
        observer: &impl SessionObserver,
    ) -> Result<()> {
        let first_message = timeout(STARTUP_TIMEOUT, read_first_message(&mut client_stream))
            .await
            .map_err(io::Error::from)??;
        let startup = match first_message {
            FirstMessage::Startup(startup) => startup,
            FirstMessage::CancelRequest(cancel_key) => {
                let cancel_result = self.forward_cancel_request(cancel_key).await;
                let shutdown_result = client_stream.shutdown().await;
                cancel_result?;
                return Ok(shutdown_result?);
            }
        };
        let admission = self.admit_session(&startup, observer).await;
        let AdmittedSession { settings, config, _permit } = match admission {
            Ok(session) => session,
            Err(denial) => {
                observer.record_result(build_denial_event(startup.to_string().as_bytes(), &denial));
                return send_fatal_error(client_stream, &denial.error).await;
            }
        };
        let is_created = !self.state.catalog.is_own_database(&config.database);
        let database = startup.get_parameter("database").filter(|_| is_created);
        let observer = &DatabaseObserver { observer, database };
        let settings: Vec<_> = settings.iter().map(|(name, value)| (&**name, &**value)).collect();
        match PostgresClient::connect_with_settings(&config, &settings).await {
            Ok(server) => {
                self.state.start_monitor();
                run_session(&self.state, client_stream, server, &startup, observer).await
            }
            Err(Error::Server(error)) => {
                tracing::warn!(sqlstate = %error.code, "PostgreSQL rejected a session");
                send_fatal_error(client_stream, &error).await
            }
            Err(error) => Err(error),
        }
    }

    /// Denies all later statements if the database exceeds its size limit.
    pub(crate) async fn check_database_size(&self, client: &mut PostgresClient) -> Result<()> {
        self.state.check_database_size(client).await
    }

    async fn admit_session(
        &self,
        startup: &StartupMessage,
        observer: &impl SessionObserver,
    ) -> Result<AdmittedSession<'_>, StatementDenial> {
        self.state.check_available()?;
        let limits = self.state.checker.limits();
        let own_config = &self.state.connection_config;
        let settings = startup.build_settings(&own_config.user, limits)?;
        let permit = self.session_semaphore.try_acquire().map_err(|_| {
            let message = format!("all {} connections are in use", limits.connections);
            StatementDenial::from_exceeded_limit("database.connections", message)
        })?;
        if let Some(address) = own_config.pinned_address {
            observer.record_dial(address);
        }
        let requested_name = startup.get_parameter("database").unwrap_or_default();
        let database = self.state.catalog.open_database(requested_name).await?;
        let config = ConnectionConfig { database, ..own_config.clone() };
        Ok(AdmittedSession { settings, config, _permit: permit })
    }

    /// Ignores `cancel_key` unless it belongs to a session of this proxy.
    async fn forward_cancel_request(&self, cancel_key: CancelKey) -> Result<()> {
        if !lock_mutex(&self.state.cancel_keys).contains(&cancel_key) {
            return Ok(());
        }
        let (mut server_stream, _) = self.state.connection_config.open_stream().await?;
        server_stream.write_all(&encode_cancel_request(cancel_key)).await?;
        server_stream.flush().await?;
        // The server closes the connection after it has handled the request, and clients wait for that.
        let _ =
            timeout(STARTUP_TIMEOUT, tokio::io::copy(&mut server_stream, &mut tokio::io::sink()))
                .await;
        Ok(())
    }
}

async fn send_fatal_error(
    mut client_stream: impl AsyncWrite + Unpin,
    error: &ServerError,
) -> Result<()> {
    let mut buffer = BytesMut::new();
    encode_error(&mut buffer, "FATAL", error);
    client_stream.write_all(&buffer).await?;
    Ok(client_stream.shutdown().await?)
}
