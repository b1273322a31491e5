//! Owns the protocol handlers, and dispatches each flow to one according to the policy's decision.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use alibi_relay::{FlowDestination, FlowHeader, FlowStream};
use alibi_schemas::approval::ApprovalStep;
use alibi_schemas::manifest::ApplicationProtocol;
use alibi_schemas::network::{RESOLVER_ADDRESS, SocketOwner};
use tokio::time::timeout;

use crate::address_table::AddressTable;
use crate::approvals::ApprovalRegistry;
use crate::certificate_authority::CertificateAuthority;
use crate::control::{FromGateway, GatewayConfig};
use crate::credentials::CredentialInjector;
use crate::dns::DnsHandler;
use crate::error::{BoxError, Error};
use crate::event_queue::EventQueue;
use crate::flow::{FlowContext, FlowRegistry};
use crate::flow_target::FlowTarget;
use crate::http::{
    HttpHandler, RequestForwarder, ResponseBudget, ResponseSource, UploadStore, detect_protocol,
};
use crate::limits::{DENIED_CLIENT_TIMEOUT, DENIED_HTTP_CLIENT_TIMEOUT};
use crate::policy_handle::{ConnectionDecision, PolicyHandle, PolicyRejection};
use crate::postgres::PostgresHandler;
use crate::redact::Redactor;
use crate::replay::Replayer;
use crate::tcp::forward_tcp;
use crate::upstream::{Dialer, NameResolver, UpstreamClient};

/// The only means of resolving a name or opening a connection.
struct Upstream {
    dialer: Arc<Dialer>,
    client: Arc<UpstreamClient>,
}

pub struct Gateway {
    policy: Arc<PolicyHandle>,
    event_queue: Arc<EventQueue>,
    address_table: Arc<AddressTable>,
    redactor: Redactor,
    idle_timeout: Duration,
    approval_registry: Arc<ApprovalRegistry>,
    flow_registry: FlowRegistry,
    /// `None` in a rerun.
    upstream: Option<Upstream>,
    dns_handler: DnsHandler,
    http_handler: HttpHandler,
    postgres_handler: Option<PostgresHandler>,
}

impl Gateway {
    pub fn new(
        config: GatewayConfig,
        event_queue: Arc<EventQueue>,
        resolver: Arc<dyn NameResolver>,
    ) -> Result<Self, Error> {
        for credential in &config.secrets {
            alibi_logging::register_secret(&credential.value);
        }
        tracing::info!(
            setup_stage = ?config.setup_stage,
            credential_count = config.secrets.len(),
            has_database = config.database.is_some(),
            has_http_proxy = !config.host_settings.http_proxy.is_empty(),
            has_https_proxy = !config.host_settings.https_proxy.is_empty(),
            "starting the gateway"
        );
        let policy = Arc::new(PolicyHandle::new(&config.manifest, config.setup_stage)?);
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is our provider")]
        let crypto_provider = Arc::new(rustls::crypto::ring::default_provider());
        let certificate_authority =
            CertificateAuthority::new(crypto_provider.clone()).map_err(Error::Setup)?;
        let upload_store = UploadStore::new(&config.secrets, config.max_upload_bytes)
            .map_err(|error| Error::Setup(error.into()))?;
        let replayer = config.replay_archive.map(|path| Replayer::open(path.as_ref()));
        let replayer = replayer.transpose().map_err(Error::Setup)?.map(Arc::new);
        let (response_source, upstream, redactor) = if let Some(replayer) = &replayer {
            let redactor =
                Redactor::from_secrets(&[]).map_err(|error| Error::Setup(error.into()))?;
            (ResponseSource::Recording(replayer.clone()), None, redactor)
        } else {
            let credential_injector = CredentialInjector::new(
                config.secrets,
                policy.get_snapshot().manifest(),
                event_queue.clone(),
            )
            .map_err(Error::Setup)?;
            let redactor = credential_injector.redactor().clone();
            let dialer = Arc::new(Dialer::new(&config.host_settings, resolver));
            let client =
                UpstreamClient::new(dialer.clone(), &config.host_settings, crypto_provider);
            let upstream = Upstream { dialer, client: client.into() };
            let upstream_client = upstream.client.clone();
            let source = ResponseSource::Servers { credential_injector, upstream_client };
            (source, Some(upstream), redactor)
        };
        let address_table = Arc::new(AddressTable::from_names(&config.resolved_names));
        let approval_registry = Arc::new(ApprovalRegistry::new(event_queue.clone(), replayer));
        let forwarder = RequestForwarder::new(
            policy.clone(),
            response_source,
            ResponseBudget::new(config.max_stored_response_bytes),
            upload_store,
            approval_registry.clone(),
        );
        let dns_handler = DnsHandler {
            policy: policy.clone(),
            address_table: address_table.clone(),
            event_queue: event_queue.clone(),
            redactor: redactor.clone(),
            idle_timeout: config.idle_timeout,
        };
        Ok(Self {
            policy,
            event_queue,
            address_table,
            redactor,
            idle_timeout: config.idle_timeout,
            approval_registry,
            flow_registry: FlowRegistry::default(),
            upstream,
            dns_handler,
            http_handler: HttpHandler::new(certificate_authority, forwarder),
            postgres_handler: config.database.map(PostgresHandler::new),
        })
    }

    pub fn ca_certificate_pem(&self) -> String {
        self.http_handler.ca_certificate_pem()
    }

    /// Sleeps until the next eviction is due, then closes idle upstream connections.
    pub async fn evict_idle_connections(&self) {
        match &self.upstream {
            Some(upstream) => upstream.client.evict_idle_connections().await,
            None => std::future::pending().await,
        }
    }

    /// Replaces the policy with `manifest`. The change is atomic, because every flow runs on this
    /// thread and this function does not yield.
    pub fn set_policy(&self, manifest: &[u8]) {
        match self.policy.replace_policy(manifest) {
            Ok(policy) => {
                tracing::info!("replaced the policy");
                self.event_queue.push_message(&FromGateway::PolicySet);
                self.flow_registry.apply_policy(&policy);
            }
            Err(PolicyRejection { target, reason }) => {
                tracing::warn!(key = %target, "rejected a policy update");
                self.event_queue.record_denial(None, "policy", target, "fixed");
                self.event_queue.push_message(&FromGateway::PolicyRejected(reason));
            }
        }
    }

    pub fn resolve_held_request(&self, id: &str, outcome: ApprovalStep) {
        let was_held = self.approval_registry.resolve_request(id, outcome);
        self.event_queue.push_message(&FromGateway::RequestResolved(was_held));
    }

    pub fn renew_attachment(&self) {
        self.approval_registry.renew_attachment();
    }

    pub fn set_login_token(&self, credential_name: &str, token: Result<String, String>) {
        self.http_handler.forwarder().set_login_token(credential_name, token);
    }

    /// Serves one DNS query or TCP connection until it ends.
    pub async fn serve_flow(&self, header: FlowHeader, stream: FlowStream) {
        self.event_queue.wait_for_capacity().await;
        match header.destination {
            FlowDestination::Resolver => {
                self.dns_handler.serve_udp_query(header.owner, stream).await
            }
            FlowDestination::Tcp(address) if address == RESOLVER_ADDRESS => {
                self.dns_handler.serve_tcp_connection(header.owner, stream).await;
            }
            FlowDestination::Tcp(address) => {
                let flow = self.create_flow(address, header.owner, &stream);
                let result = flow.run_handler(self.dispatch_connection(&flow, stream)).await;
                flow.set_result(result);
            }
        }
    }

    fn create_flow(
        &self,
        address: SocketAddr,
        owner: Option<SocketOwner>,
        stream: &FlowStream,
    ) -> Arc<FlowContext> {
        let process = owner.as_ref().map(|owner| owner.process);
        let name = self.address_table.find_name(address.ip());
        let target = FlowTarget {
            host: name.unwrap_or_else(|| address.ip().to_canonical().to_string()),
            port: address.port(),
            program: owner.and_then(|owner| owner.program),
        };
        let flow = Arc::new(FlowContext::new(
            target,
            process,
            stream.traffic_counters(),
            self.event_queue.clone(),
            self.redactor.clone(),
            self.idle_timeout,
        ));
        self.flow_registry.register_flow(&flow);
        flow
    }

    async fn dispatch_connection(
        &self,
        flow: &Arc<FlowContext>,
        mut stream: FlowStream,
    ) -> Result<(), BoxError> {
        let record_allowed = |rule: &str, protocol| {
            flow.set_decision(true, rule);
            flow.record_open(Some(protocol));
        };
        let policy = self.policy.get_snapshot();
        let client_protocol = match policy.authorize_connection(&flow.target) {
            ConnectionDecision::Database(permit) => {
                record_allowed(permit.decision().rule, ApplicationProtocol::Tcp);
                let handler = self.postgres_handler.as_ref().ok_or("the run has no database")?;
                return handler.serve_connection(&permit, flow, stream).await;
            }
            ConnectionDecision::Tcp(permit) => {
                record_allowed(permit.decision().rule, ApplicationProtocol::Tcp);
                let upstream =
                    self.upstream.as_ref().ok_or("a rerun cannot replay a `tcp` connection")?;
                return forward_tcp(&upstream.dialer, &permit, flow, stream).await;
            }
            ConnectionDecision::Http { rule, protocol } => {
                record_allowed(rule, protocol);
                detect_protocol(stream.peek().await?).unwrap_or(ApplicationProtocol::Http)
            }
            // A denied HTTP client is still served, so that it gets a 403 with the reason.
            ConnectionDecision::Denied { rule } => {
                flow.set_decision(false, rule);
                let protocol = detect_denied_protocol(&mut stream, flow.target.port).await;
                flow.record_open(protocol);
                protocol.ok_or("the connection was denied")?
            }
        };
        drop(policy);
        self.http_handler.serve_connection(flow.clone(), stream, client_protocol).await
    }
}

/// Has a timeout, because a client of another protocol may wait for the server to send first.
async fn detect_denied_protocol(stream: &mut FlowStream, port: u16) -> Option<ApplicationProtocol> {
    let is_http_port = matches!(port, 80 | 443);
    let peek_timeout =
        if is_http_port { DENIED_HTTP_CLIENT_TIMEOUT } else { DENIED_CLIENT_TIMEOUT };
    detect_protocol(timeout(peek_timeout, stream.peek()).await.ok()?.ok()?)
}
