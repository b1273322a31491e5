//! Credentials: the run process resolves them, the sandbox receives placeholders, and the gateway
//! replaces the placeholders in allowed requests.

mod injector;
mod login_check;
mod login_service;
mod placeholder_credential;
mod resolve;

pub use injector::{CredentialInjector, is_token_endpoint};
pub use login_service::LoginService;
pub use placeholder_credential::PlaceholderCredential;
pub use resolve::{
    CredentialError, ResolvedCredential, ResolvedLogin, generate_database_placeholder,
    resolve_credentials,
};
