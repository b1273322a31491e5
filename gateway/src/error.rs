//! Errors that stop the gateway, and errors that fail one request or connection.

use std::io;

use alibi_policy::PolicyDecision;
use alibi_schemas::error::format_error_chain;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// An error that stops the gateway process.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start the gateway")]
    Setup(#[source] BoxError),
    #[error("the gateway cannot parse the manifest")]
    Manifest(#[from] Box<alibi_policy::Error>),
    #[error("the run process closed the gateway's control socket, or sent an unexpected message")]
    ControlProtocol,
    #[error("the gateway cannot send its events to the run process")]
    SendEvents(#[source] io::Error),
    #[error(transparent)]
    Relay(#[from] alibi_relay::Error),
    #[error("the gateway panicked")]
    Panic,
}

impl Error {
    /// Returns a hint for fixing the error.
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Manifest(_) => "run `alibi check` on the manifest",
            Self::Relay(_) => {
                "a process in the sandbox may have compromised the relay; inspect the run's events"
            }
            _ => "retry, and report a bug if the error recurs",
        }
    }
}

/// Why a request or connection was not forwarded to its server.
#[derive(Debug)]
pub enum ForwardError {
    Denied(Denial),
    /// The policy allowed it, but an operation failed with this message.
    Failed(String),
}

impl From<Denial> for ForwardError {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

/// Returns a `map_err` callback that produces `cannot {operation}: {error}`.
pub fn wrap_error<E: Into<BoxError>>(operation: &'static str) -> impl Fn(E) -> ForwardError {
    move |error| {
        ForwardError::Failed(format!("cannot {operation}: {}", format_error_chain(&*error.into())))
    }
}

/// A denial by a manifest rule or a built-in rule.
#[derive(Debug)]
pub struct Denial {
    pub rule: String,
    /// The text for the client: the rule, its line, the reason, and the TOML that would allow it.
    pub message: String,
}

impl Denial {
    /// The built-in rule that denies requests which servers could parse in more than one way.
    pub const AMBIGUOUS_RULE: &str = "network.ambiguous";

    /// Creates a denial by a built-in rule.
    pub fn new(rule: &str, reason: &'static str, fix: Option<&str>) -> Self {
        let fix = fix.map(Into::into);
        PolicyDecision { allowed: false, needs_approval: false, rule, line: None, reason, fix }
            .into()
    }

    /// Creates the denial of an open stream that a new policy allows only with another upstream
    /// address or other credentials.
    pub fn from_route_change() -> Self {
        Self::new("network", "the rule that allowed the connection was removed", None)
    }

    /// Creates a denial by [`Self::AMBIGUOUS_RULE`].
    pub fn from_ambiguity(reason: &'static str) -> Self {
        Self::new(Self::AMBIGUOUS_RULE, reason, None)
    }
}

impl From<PolicyDecision<'_>> for Denial {
    fn from(decision: PolicyDecision) -> Self {
        Self { rule: decision.rule.into(), message: decision.to_string() }
    }
}
