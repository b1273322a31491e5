//! One TCP connection from the sandbox: its events, its idle timeout, and its cancellation when the
//! policy changes.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use alibi_policy::PolicyDecision;
use alibi_relay::TrafficCounters;
use alibi_schemas::ProcessKey;
use alibi_schemas::error::format_error_chain;
use alibi_schemas::manifest::ApplicationProtocol;
use alibi_schemas::network::{FlowEvent, FlowStep};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::control::GatewayEventKind;
use crate::error::{BoxError, Denial};
use crate::event_queue::EventQueue;
use crate::flow_target::FlowTarget;
use crate::mutex::lock_mutex;
use crate::policy_handle::PolicySnapshot;
use crate::redact::Redactor;
use crate::upstream::DialObserver;

/// Decides whether a new policy still allows a request or TCP stream that is in progress.
type PolicyCheck = Box<dyn Fn(&PolicySnapshot, &FlowTarget) -> Result<(), Denial> + Send>;

/// Identifies a check for [`FlowContext::remove_policy_check`].
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PolicyCheckId(u64);

/// Dropping it records the flow's `close` event, so a cancelled task also produces one.
pub struct FlowContext {
    pub id: u64,
    pub target: FlowTarget,
    pub event_queue: Arc<EventQueue>,
    pub redactor: Redactor,
    /// Cancelled when a new policy denies the flow. No data may be forwarded afterwards.
    pub cancellation: CancellationToken,
    process: Option<ProcessKey>,
    idle_timeout: Duration,
    traffic: Arc<TrafficCounters>,
    state: Mutex<FlowState>,
}

#[derive(Default)]
struct FlowState {
    is_allowed: bool,
    rule: String,
    protocol: Option<ApplicationProtocol>,
    is_open_recorded: bool,
    /// `None` until the flow's handler has returned.
    result: Option<Result<(), String>>,
    policy_checks: HashMap<PolicyCheckId, PolicyCheck>,
    last_check_id: PolicyCheckId,
}

impl FlowContext {
    pub fn new(
        target: FlowTarget,
        process: Option<ProcessKey>,
        traffic: Arc<TrafficCounters>,
        event_queue: Arc<EventQueue>,
        redactor: Redactor,
        idle_timeout: Duration,
    ) -> Self {
        static NEXT_FLOW_ID: AtomicU64 = AtomicU64::new(1);
        Self {
            id: NEXT_FLOW_ID.fetch_add(1, Relaxed),
            target,
            event_queue,
            redactor,
            cancellation: CancellationToken::new(),
            process,
            idle_timeout,
            traffic,
            state: Mutex::default(),
        }
    }

    /// The process that opened the connection.
    pub fn process(&self) -> Option<ProcessKey> {
        self.process
    }

    /// Sets the policy decision that the flow's events report.
    pub fn set_decision(&self, is_allowed: bool, rule: &str) {
        let mut state = lock_mutex(&self.state);
        state.is_allowed = is_allowed;
        state.rule = rule.into();
    }

    /// Sets the result that the `close` event reports.
    pub fn set_result(&self, result: Result<(), String>) {
        lock_mutex(&self.state).result = Some(result);
    }

    /// Runs `handler` until it returns, the flow is cancelled, or the idle timeout expires.
    pub async fn run_handler(
        &self,
        handler: impl Future<Output = Result<(), BoxError>>,
    ) -> Result<(), String> {
        tokio::select! {
            biased;
            () = self.cancellation.cancelled() => Err(self.describe_interruption().into()),
            result = handler => result.map_err(|error| format_error_chain(&*error)),
            () = self.wait_until_idle() => Err("the idle timeout expired".into()),
        }
    }

    async fn wait_until_idle(&self) {
        let count_bytes = || self.traffic.bytes_read() + self.traffic.bytes_written();
        loop {
            let previous_byte_count = count_bytes();
            sleep(self.idle_timeout).await;
            if count_bytes() == previous_byte_count {
                return;
            }
        }
    }

    /// Returns the error message for a request or stream on this flow that did not complete.
    pub fn describe_interruption(&self) -> &'static str {
        if self.cancellation.is_cancelled() {
            "interrupted by a policy change"
        } else {
            "interrupted before completion"
        }
    }

    /// Applies `check` to each later policy, until [`Self::remove_policy_check`].
    pub fn add_policy_check(
        &self,
        check: impl Fn(&PolicySnapshot, &FlowTarget) -> Result<(), Denial> + Send + 'static,
    ) -> PolicyCheckId {
        let state = &mut *lock_mutex(&self.state);
        state.last_check_id.0 += 1;
        state.policy_checks.insert(state.last_check_id, Box::new(check));
        state.last_check_id
    }

    pub fn remove_policy_check(&self, check_id: PolicyCheckId) {
        lock_mutex(&self.state).policy_checks.remove(&check_id);
    }

    /// Cancels the flow if `policy` fails any of its checks.
    pub fn apply_policy(&self, policy: &PolicySnapshot) {
        let result = lock_mutex(&self.state)
            .policy_checks
            .values()
            .try_for_each(|check| check(policy, &self.target));
        if let Err(denial) = result
            && !self.cancellation.is_cancelled()
        {
            self.cancellation.cancel();
            self.record_connection_denial(&denial.rule);
        }
    }

    /// Records the `open` event, and its denial if there is one. Later calls have no effect.
    pub fn record_open(&self, protocol: Option<ApplicationProtocol>) {
        let mut state = lock_mutex(&self.state);
        if state.is_open_recorded {
            return;
        }
        state.is_open_recorded = true;
        state.protocol = protocol;
        let denying_rule = (!state.is_allowed).then(|| state.rule.clone());
        drop(state);
        self.record_event(GatewayEventKind::Connection(self.build_event(FlowStep::Open)));
        if let Some(rule) = denying_rule {
            self.record_connection_denial(&rule);
        }
    }

    /// Records an event, attributed to the flow's process.
    pub fn record_event(&self, kind: GatewayEventKind) {
        self.event_queue.record_event(self.process, kind);
    }

    /// Records a `denied` event, attributed to the flow's process.
    pub fn record_denial(&self, operation: &str, target: String, rule: &str) {
        self.event_queue.record_denial(self.process, operation, target, rule);
    }

    pub fn record_connection_denial(&self, rule: &str) {
        self.record_denial("connect", self.target.format_host_port(), rule);
    }

    fn build_event(&self, step: FlowStep) -> FlowEvent {
        let state = lock_mutex(&self.state);
        FlowEvent {
            flow: self.id,
            step,
            host: self.target.host.clone(),
            port: self.target.port,
            protocol: state.protocol,
            allowed: state.is_allowed,
            rule: state.rule.clone(),
            address: None,
            proxied: false,
            sent: None,
            received: None,
            error: None,
            program: self.target.program.clone(),
        }
    }
}

impl DialObserver for FlowContext {
    fn record_dial(&self, address: SocketAddr, decision: &PolicyDecision, is_proxied: bool) {
        let canonical_address = SocketAddr::new(address.ip().to_canonical(), address.port());
        self.record_event(GatewayEventKind::Connection(FlowEvent {
            allowed: decision.allowed,
            rule: decision.rule.into(),
            address: Some(canonical_address.to_string()),
            proxied: is_proxied,
            ..self.build_event(FlowStep::Dial)
        }));
    }
}

impl Drop for FlowContext {
    fn drop(&mut self) {
        self.record_open(None);
        let result = lock_mutex(&self.state).result.take();
        let error = result.map_or(Some("still open when the run ended".into()), Result::err);
        self.record_event(GatewayEventKind::Connection(FlowEvent {
            sent: Some(self.traffic.bytes_read()),
            received: Some(self.traffic.bytes_written()),
            error: error.map(|error| self.redactor.redact_text(&error)),
            ..self.build_event(FlowStep::Close)
        }));
    }
}
