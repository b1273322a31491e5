//! The requests that wait for the user's decision, and the decisions that outlast one request.
//!
//! Only this module can construct an [`Approval`], which `policy_handle` requires before it
//! returns a permit for a held request.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use alibi_schemas::ProcessKey;
use alibi_schemas::approval::{ApprovalEvent, ApprovalStep, HeldRequest};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard, oneshot};
use tokio::time::timeout;

use crate::control::GatewayEventKind;
use crate::event_queue::EventQueue;
use crate::limits::{
    ATTACHMENT_LEASE, MAX_UNLISTED_HOST_COUNT, MAX_UNLISTED_PROMPT_COUNT, UNLISTED_PROMPT_WINDOW,
};
use crate::mutex::lock_mutex;
use crate::replay::Replayer;

/// Proof that the user approved one request.
pub struct Approval {
    is_unlisted: bool,
    credential_names: Vec<String>,
}

impl Approval {
    /// Whether the user was shown that no rule covers the request.
    pub fn is_unlisted(&self) -> bool {
        self.is_unlisted
    }

    /// Returns whether the user was shown that the request can include this credential.
    pub fn includes_credential(&self, name: &str) -> bool {
        self.credential_names.iter().any(|approved_name| approved_name == name)
    }
}

/// The requests that one "always" decision approves.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ApprovalScope {
    /// The request's method, followed by its overrides.
    pub methods: Vec<String>,
    /// The scheme, host and port.
    pub origin: String,
    /// `None` for any path.
    pub path: Option<String>,
    pub is_websocket: bool,
    pub is_unlisted: bool,
    pub credential_names: Vec<String>,
}

impl ApprovalScope {
    fn to_approval(&self) -> Approval {
        Approval { is_unlisted: self.is_unlisted, credential_names: self.credential_names.clone() }
    }
}

pub struct ApprovalRegistry {
    event_queue: Arc<EventQueue>,
    state: Mutex<RegistryState>,
    /// In a rerun, it makes each decision instead of the user.
    replayer: Option<Arc<Replayer>>,
}

#[derive(Default)]
struct RegistryState {
    pending_requests: HashMap<String, PendingRequest>,
    approved_scopes: HashSet<ApprovalScope>,
    attachment_deadline: Option<Instant>,
    /// The lock of each host that has an unlisted request in progress.
    host_locks: HashMap<String, Arc<AsyncMutex<()>>>,
    /// The hosts for which the user has denied or ignored an unlisted request.
    denied_hosts: HashSet<String>,
    /// The times of the recent prompts for unlisted requests, oldest first.
    prompt_times: VecDeque<Instant>,
}

struct PendingRequest {
    request: HeldRequest,
    process: Option<ProcessKey>,
    scope: ApprovalScope,
    outcome_sender: oneshot::Sender<ApprovalStep>,
}

/// Records the cancellation of a request whose task is dropped while it is held.
struct CancellationGuard<'a> {
    registry: &'a ApprovalRegistry,
    id: &'a str,
}

impl Drop for CancellationGuard<'_> {
    fn drop(&mut self) {
        self.registry.resolve_request(self.id, ApprovalStep::Cancelled);
    }
}

impl ApprovalRegistry {
    pub fn new(event_queue: Arc<EventQueue>, replayer: Option<Arc<Replayer>>) -> Self {
        Self { event_queue, state: Mutex::default(), replayer }
    }

    /// Counts a user as attached for the next [`ATTACHMENT_LEASE`].
    pub fn renew_attachment(&self) {
        lock_mutex(&self.state).attachment_deadline = Some(Instant::now() + ATTACHMENT_LEASE);
    }

    /// Returns an approval if the user has approved all requests in `scope`.
    pub fn find_standing_approval(&self, scope: &ApprovalScope) -> Option<Approval> {
        lock_mutex(&self.state).approved_scopes.contains(scope).then(|| scope.to_approval())
    }

    /// Waits until no other unlisted request to `host` is in progress, so that each host has one
    /// prompt at a time. Returns `None` if the user cannot be asked about `host`.
    pub async fn lock_unlisted_host(&self, host: &str) -> Option<OwnedMutexGuard<()>> {
        let host_lock = {
            let mut state = lock_mutex(&self.state);
            state.host_locks.retain(|_, host_lock| Arc::strong_count(host_lock) > 1);
            let has_capacity = state.host_locks.contains_key(host)
                || state.host_locks.len() < MAX_UNLISTED_HOST_COUNT;
            let can_ask = match &self.replayer {
                Some(replayer) => replayer.has_unlisted_decision(host),
                None => has_capacity && state.can_ask_about(host),
            };
            if !can_ask {
                return None;
            }
            state.host_locks.entry(host.into()).or_default().clone()
        };
        Some(host_lock.lock_owned().await)
    }

    /// Counts a prompt for `host` against the rate limit. Returns false if it must not be shown.
    pub fn reserve_unlisted_prompt(&self, host: &str) -> bool {
        if let Some(replayer) = &self.replayer {
            return replayer.has_unlisted_decision(host);
        }
        let mut state = lock_mutex(&self.state);
        state.prompt_times.retain(|time| time.elapsed() < UNLISTED_PROMPT_WINDOW);
        let is_reserved =
            state.can_ask_about(host) && state.prompt_times.len() < MAX_UNLISTED_PROMPT_COUNT;
        if is_reserved {
            state.prompt_times.push_back(Instant::now());
        }
        is_reserved
    }

    /// Records `request` as held, and waits for its outcome. The error is the final step.
    pub async fn hold_request(
        &self,
        request: HeldRequest,
        process: Option<ProcessKey>,
        scope: ApprovalScope,
    ) -> Result<Approval, ApprovalStep> {
        let id = request.id.clone();
        let decision_timeout = Duration::from_millis(request.timeout_ms);
        let approval = scope.to_approval();
        let recorded_outcome =
            self.replayer.as_ref().map(|replayer| replayer.take_decision(&request));
        self.record_step(ApprovalStep::Held, request.clone(), process);
        let (outcome_sender, mut outcome_receiver) = oneshot::channel();
        let pending_request = PendingRequest { request, process, scope, outcome_sender };
        lock_mutex(&self.state).pending_requests.insert(id.clone(), pending_request);

        let _guard = CancellationGuard { registry: self, id: &id };
        if let Some(outcome) = recorded_outcome {
            self.resolve_request(&id, outcome);
        }
        let outcome = match timeout(decision_timeout, &mut outcome_receiver).await {
            Ok(outcome) => outcome.unwrap_or(ApprovalStep::Cancelled),
            Err(_) => {
                self.resolve_request(&id, ApprovalStep::Expired);
                ApprovalStep::Expired
            }
        };
        if outcome.is_approved() { Ok(approval) } else { Err(outcome) }
    }

    /// Records `outcome` as the final step of the request `id`. Returns false if it is not held.
    pub fn resolve_request(&self, id: &str, outcome: ApprovalStep) -> bool {
        let mut state = lock_mutex(&self.state);
        let Some(pending_request) = state.pending_requests.remove(id) else { return false };
        let scope = pending_request.scope.clone();
        if scope.is_unlisted && matches!(outcome, ApprovalStep::Denied | ApprovalStep::Expired) {
            state.denied_hosts.insert(pending_request.request.host.clone());
        }
        let mut resolved_requests = vec![pending_request];
        if outcome == ApprovalStep::ApprovedAlways {
            let in_scope = state.pending_requests.extract_if(|_, other| other.scope == scope);
            resolved_requests.extend(in_scope.map(|(_, other)| other));
            state.approved_scopes.insert(scope);
        }
        drop(state);
        for PendingRequest { request, process, outcome_sender, .. } in resolved_requests {
            self.record_step(outcome, request, process);
            // `send` fails only if the request's task is being dropped.
            let _ = outcome_sender.send(outcome);
        }
        true
    }

    fn record_step(&self, step: ApprovalStep, request: HeldRequest, process: Option<ProcessKey>) {
        tracing::info!(id = request.id, %step, "recording a step of a held request");
        let kind = GatewayEventKind::Approval(ApprovalEvent { step, request }.into());
        self.event_queue.record_event(process, kind);
    }
}

impl RegistryState {
    fn can_ask_about(&self, host: &str) -> bool {
        self.attachment_deadline.is_some_and(|deadline| Instant::now() < deadline)
            && !self.denied_hosts.contains(host)
    }
}
