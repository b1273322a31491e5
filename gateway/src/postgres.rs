//! Connects a flow to the database proxy, and records its statements.

use std::net::SocketAddr;

use alibi_database::{DatabaseAccess, DatabaseProxy, SessionObserver};
use alibi_relay::FlowStream;
use alibi_schemas::database::SqlEvent;
use alibi_schemas::text::truncate_text;

use crate::control::GatewayEventKind;
use crate::error::BoxError;
use crate::flow::FlowContext;
use crate::policy_handle::DatabasePermit;
use crate::upstream::DialObserver;

/// The number of characters of a statement that its `denied` event includes.
const MAX_DENIAL_TARGET_LENGTH: usize = 200;

/// Owns the database proxy, which has the role's password.
pub struct PostgresHandler {
    proxy: DatabaseProxy,
}

impl PostgresHandler {
    pub fn new(access: DatabaseAccess) -> Self {
        Self { proxy: DatabaseProxy::new(access) }
    }

    pub async fn serve_connection(
        &self,
        permit: &DatabasePermit<'_>,
        flow: &FlowContext,
        stream: FlowStream,
    ) -> Result<(), BoxError> {
        flow.event_queue.commit_events().await;
        Ok(self.proxy.serve_connection(stream, &SessionRecorder { flow, permit }).await?)
    }
}

struct SessionRecorder<'a> {
    flow: &'a FlowContext,
    permit: &'a DatabasePermit<'a>,
}

impl SessionRecorder<'_> {
    /// Sets `event.flow`, and masks the run's credentials in `event`.
    fn prepare_event(&self, mut event: SqlEvent) -> Box<SqlEvent> {
        let redactor = &self.flow.redactor;
        if redactor.has_secrets() {
            let parameters = event.parameters.iter_mut().flatten();
            for text in parameters.chain(&mut event.error).chain([&mut event.statement]) {
                *text = redactor.redact_text(text);
            }
        }
        SqlEvent { flow: self.flow.id, ..event }.into()
    }
}

impl SessionObserver for SessionRecorder<'_> {
    fn record_dial(&self, address: SocketAddr) {
        self.flow.record_dial(address, self.permit.decision(), false);
    }

    fn record_query(&self, event: SqlEvent) {
        self.flow.record_event(GatewayEventKind::Query(self.prepare_event(event)));
    }

    fn commit_queries(&self) -> impl Future<Output = ()> + Send {
        self.flow.event_queue.commit_events()
    }

    fn record_result(&self, event: SqlEvent) {
        let event = self.prepare_event(event);
        let denial = event.rule.clone().map(|rule| {
            (truncate_text(&event.statement, MAX_DENIAL_TARGET_LENGTH).into_owned(), rule)
        });
        self.flow.record_event(GatewayEventKind::Sql(event));
        if let Some((target, rule)) = denial {
            self.flow.record_denial("sql", target, &rule);
        }
    }

    fn wait_for_capacity(&self) -> impl Future<Output = ()> + Send {
        self.flow.event_queue.wait_for_capacity()
    }
}
