//! Authorizes, forwards and records every connection and DNS query of a sandbox.
//!
//! [`serve`] is the main function of the gateway process. The run process controls it with
//! [`ToGateway`] and [`FromGateway`] messages, and prepares a run with [`resolve_credentials`],
//! [`HostSettings::from_env`] and [`build_ca_bundle_variables`]. It renews subscription logins
//! with a [`LoginService`].
//!
//! Each layer imports only from those listed before it:
//!
//! 1. `body`, `event_queue`, `address_table`, `redact`, `provider`, `login`, `credentials`,
//!    `replay`, `approvals`, `policy_handle`: shared state and parsers.
//!    Only `policy_handle` can construct the permits that the later layers require.
//! 2. `upstream`: name resolution, sockets and the connection pool. Each call takes a permit.
//! 3. `flow`: the state and events of one connection. It has no credentials and cannot dial.
//! 4. `http`, `tcp`, `postgres`, `dns`: one handler for each protocol. Only `http::forward` holds
//!    the manifest's credentials, and only `postgres` holds the database password.
//! 5. `server`: constructs the handlers, and dispatches flows and control messages.

mod address_table;
mod approvals;
mod body;
mod certificate_authority;
mod control;
mod credentials;
mod dns;
mod error;
mod event_queue;
mod flow;
mod flow_target;
mod http;
mod limits;
mod login;
mod mutex;
mod placeholder;
mod policy_handle;
mod postgres;
mod provider;
mod redact;
mod replay;
mod server;
mod suggest;
mod tcp;
mod upstream;

pub use certificate_authority::build_ca_bundle_variables;
pub use control::{
    FromGateway, GatewayConfig, GatewayEvent, GatewayEventKind, HostSettings, ServerTrust,
    ToGateway,
};
pub use credentials::{
    CredentialError, LoginService, PlaceholderCredential, ResolvedCredential, ResolvedLogin,
    generate_database_placeholder, resolve_credentials,
};
pub use error::Error;
pub use login::{HostLogin, LoginError, is_placeholder_login, resolve_login_path};
pub use placeholder::is_placeholder;
pub use replay::{
    ReplayArchiveWriter, TextDifference, compare_body_leaves, compare_request_bodies,
    is_model_request,
};
pub use server::{serve, serve_with_resolver};
pub use suggest::suggest_network_rules;
pub use upstream::NameResolver;
