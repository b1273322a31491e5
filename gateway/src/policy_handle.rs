//! The run's current policy, and the permits that its decisions return.
//!
//! The fields of each permit are private to this module. Code that resolves a name, opens a socket,
//! reuses a pooled connection or injects a credential takes a permit, so it cannot run before a
//! decision, or for another destination than the one that was decided.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use alibi_policy::{
    AllowedRequest, AllowedRoute, ApprovalRequirement, MANIFEST_FILE_NAME, NetworkPolicy, Policy,
    PolicyDecision,
};
use alibi_schemas::database::DATABASE_RULE;
use alibi_schemas::manifest::{ApplicationProtocol, Manifest, SetupStage};
use alibi_schemas::provider_tool::ProviderToolUse;

use crate::approvals::Approval;
use crate::error::Denial;
use crate::flow_target::FlowTarget;
use crate::mutex::lock_mutex;

pub struct PolicyHandle {
    /// The reference for the keys that cannot change during a run.
    initial: Arc<Policy>,
    current: Mutex<Arc<Policy>>,
}

/// Why a new manifest did not replace the current policy.
pub struct PolicyRejection {
    /// The immutable key that changed, or the manifest's file name if it is invalid.
    pub target: String,
    pub reason: String,
}

impl PolicyHandle {
    /// An empty `manifest` allows nothing. With `stage`, the rules of that stage apply.
    pub fn new(
        manifest: &[u8],
        stage: Option<SetupStage>,
    ) -> Result<Self, Box<alibi_policy::Error>> {
        let policy = if manifest.is_empty() {
            Policy::without_manifest()
        } else {
            Policy::parse(MANIFEST_FILE_NAME, manifest)?
        };
        let initial = Arc::new(policy.into_stage(stage));
        Ok(Self { current: Mutex::new(initial.clone()), initial })
    }

    pub fn get_snapshot(&self) -> PolicySnapshot {
        PolicySnapshot(lock_mutex(&self.current).clone())
    }

    /// Replaces the current policy, unless `manifest` is invalid or changes an immutable key.
    pub fn replace_policy(&self, manifest: &[u8]) -> Result<PolicySnapshot, PolicyRejection> {
        let policy = Policy::parse(MANIFEST_FILE_NAME, manifest).map_err(|error| {
            PolicyRejection { target: MANIFEST_FILE_NAME.into(), reason: error.to_string() }
        })?;
        if let Err(error) = self.initial.check_live_update(&policy) {
            return Err(PolicyRejection { target: error.key.clone(), reason: error.to_string() });
        }
        *lock_mutex(&self.current) = Arc::new(policy);
        Ok(self.get_snapshot())
    }

    /// Returns whether the server of `permit` can receive a credential at any time during the run.
    pub fn can_send_credential_to(&self, permit: &DialPermit) -> bool {
        self.initial.network().can_send_credential_to(&permit.target.host, permit.route.upstream)
    }
}

/// One version of the policy, which later replacements do not affect.
pub struct PolicySnapshot(Arc<Policy>);

/// The decision on a new connection.
pub enum ConnectionDecision<'a> {
    Denied {
        rule: &'a str,
    },
    Database(DatabasePermit<'a>),
    Tcp(DialPermit<'a>),
    /// There is no permit, because each request on the connection needs its own.
    Http {
        rule: &'a str,
        protocol: ApplicationProtocol,
    },
}

impl PolicySnapshot {
    pub fn manifest(&self) -> &Manifest {
        self.0.manifest()
    }

    pub fn check_dns_query(&self, name: &str) -> PolicyDecision<'_> {
        self.0.network().check_dns_query(name)
    }

    /// Decides a connection whose application protocol is not known yet.
    pub fn authorize_connection<'a>(&'a self, target: &'a FlowTarget) -> ConnectionDecision<'a> {
        match self.0.network().check_connection(target.to_attempt(None)) {
            Err(decision) => ConnectionDecision::Denied { rule: decision.rule },
            Ok(route) if route.decision.rule == DATABASE_RULE => {
                ConnectionDecision::Database(DatabasePermit(route.decision))
            }
            Ok(route) if route.protocol == ApplicationProtocol::Tcp => {
                ConnectionDecision::Tcp(self.create_permit(target, route, ApplicationProtocol::Tcp))
            }
            Ok(route) => {
                ConnectionDecision::Http { rule: route.decision.rule, protocol: route.protocol }
            }
        }
    }

    /// Decides a connection that is forwarded as opaque TCP.
    pub fn authorize_tcp<'a>(&'a self, target: &'a FlowTarget) -> Result<DialPermit<'a>, Denial> {
        let protocol = ApplicationProtocol::Tcp;
        let route = self.0.network().check_connection(target.to_attempt(Some(protocol)))?;
        Ok(self.create_permit(target, route, protocol))
    }

    /// Decides an HTTP request. The policy must allow each of `methods`, which is not empty, and
    /// the permit lists only the credentials that apply to all of them. A request that needs the
    /// user's approval is denied without `approval`.
    pub fn authorize_request<'a>(
        &'a self,
        target: &'a FlowTarget,
        protocol: ApplicationProtocol,
        methods: &[String],
        path_and_query: &'a str,
        approval: Option<&Approval>,
    ) -> Result<RequestPermit<'a>, Denial> {
        let check_request = match approval {
            Some(_) => NetworkPolicy::check_approvable_request,
            None => NetworkPolicy::check_request,
        };
        let attempt = target.to_attempt(Some(protocol));
        let mut request = combine_methods(methods, |method| {
            check_request(self.0.network(), attempt, method, path_and_query)
        })?;
        if let Some(approval) = approval {
            // The policy can have changed since the user was asked.
            if request
                .approval
                .is_some_and(|required| required.is_unlisted && !approval.is_unlisted())
            {
                return Err(Denial::from_route_change());
            }
            request.credentials.retain(|name| approval.includes_credential(name));
        }
        Ok(RequestPermit {
            dial_permit: self.create_permit(target, request.route, protocol),
            path_and_query: request.target,
            credential_names: request.credentials,
        })
    }

    /// Returns the request if [`Self::authorize_request`] allows it only with an approval.
    pub fn find_approvable_request(
        &self,
        target: &FlowTarget,
        protocol: ApplicationProtocol,
        methods: &[String],
        path_and_query: &str,
    ) -> Option<ApprovableRequest> {
        let attempt = target.to_attempt(Some(protocol));
        let request = combine_methods(methods, |method| {
            self.0.network().check_approvable_request(attempt, method, path_and_query)
        });
        let request = request.ok()?;
        Some(ApprovableRequest {
            requirement: request.approval?,
            rule: request.route.decision.rule.into(),
            path_and_query: request.target.into(),
            credential_names: request.credentials.into_iter().map(Into::into).collect(),
        })
    }

    /// Decides the provider's own `tools` in an allowed request, and sets their `allowed` fields.
    pub fn authorize_provider_tools(
        &self,
        target: &FlowTarget,
        protocol: ApplicationProtocol,
        tools: &mut [ProviderToolUse],
    ) -> Result<(), Denial> {
        Ok(self.0.network().check_provider_tools(target.to_attempt(Some(protocol)), tools)?)
    }

    fn create_permit<'a>(
        &'a self,
        target: &'a FlowTarget,
        route: AllowedRoute<'a>,
        protocol: ApplicationProtocol,
    ) -> DialPermit<'a> {
        DialPermit { network: self.0.network(), target, route, protocol }
    }
}

/// Returns the most restricted result of `check_method` for `methods`, which is not empty, with
/// only the credentials that all results have.
fn combine_methods<'a, 't>(
    methods: &[String],
    check_method: impl Fn(&str) -> Result<AllowedRequest<'a, 't>, PolicyDecision<'a>>,
) -> Result<AllowedRequest<'a, 't>, Denial> {
    let rank_restriction =
        |request: &AllowedRequest| request.approval.map(|required| required.is_unlisted);
    let mut request = check_method(&methods[0])?;
    for method in &methods[1..] {
        let mut other = check_method(method)?;
        if rank_restriction(&other) > rank_restriction(&request) {
            std::mem::swap(&mut request, &mut other);
        }
        request.credentials.retain(|name| other.credentials.contains(name));
    }
    Ok(request)
}

/// A request that the user can approve. It is not a permit.
pub struct ApprovableRequest {
    pub requirement: ApprovalRequirement,
    pub rule: String,
    /// The normalized request target.
    pub path_and_query: String,
    pub credential_names: Vec<String>,
}

impl ApprovableRequest {
    /// The normalized path, without the query.
    pub fn path(&self) -> &str {
        self.path_and_query.split('?').next().unwrap_or_default()
    }
}

/// Proof that the policy allows resolving and connecting to one host and port.
pub struct DialPermit<'a> {
    network: &'a NetworkPolicy,
    target: &'a FlowTarget,
    route: AllowedRoute<'a>,
    protocol: ApplicationProtocol,
}

impl<'a> DialPermit<'a> {
    pub fn target(&self) -> &'a FlowTarget {
        self.target
    }

    /// The protocol that the gateway uses with the server.
    pub fn protocol(&self) -> ApplicationProtocol {
        self.protocol
    }

    pub fn decision(&self) -> &PolicyDecision<'a> {
        &self.route.decision
    }

    /// The rule's `upstream`, which replaces name resolution.
    pub fn upstream_address(&self) -> Option<SocketAddr> {
        self.route.upstream
    }

    /// Returns whether the manifest contains the exact host name. Otherwise a wildcard matched it,
    /// and the sandbox chose the name.
    pub fn has_exact_host_rule(&self) -> bool {
        self.network.has_exact_host_rule(&self.target.host)
    }

    /// Decides one of the addresses that the host name resolved to.
    pub fn check_address(&self, address: SocketAddr) -> PolicyDecision<'a> {
        self.route.check_address(address)
    }
}

/// Proof that the policy allows one HTTP request.
pub struct RequestPermit<'a> {
    dial_permit: DialPermit<'a>,
    path_and_query: Cow<'a, str>,
    credential_names: Vec<&'a str>,
}

impl<'a> RequestPermit<'a> {
    pub fn dial_permit(&self) -> &DialPermit<'a> {
        &self.dial_permit
    }

    /// The normalized request target that was decided, and that must be sent to the server. It is
    /// borrowed if normalization did not change it.
    pub fn path_and_query(&self) -> &Cow<'a, str> {
        &self.path_and_query
    }

    /// The normalized path, without the query.
    pub fn path(&self) -> &str {
        self.path_and_query.split('?').next().unwrap_or_default()
    }

    /// The credentials that may be injected into the request.
    pub fn credential_names(&self) -> &[&'a str] {
        &self.credential_names
    }
}

/// Proof that the policy allows a connection to the run's database.
pub struct DatabasePermit<'a>(PolicyDecision<'a>);

impl<'a> DatabasePermit<'a> {
    pub fn decision(&self) -> &PolicyDecision<'a> {
        &self.0
    }
}
