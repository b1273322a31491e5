//! Responds to the gateway's requests for logins' access tokens. This runs in the run process, on a
//! thread of its own, because a renewal can take a minute.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use alibi_schemas::error::format_error_chain;

use super::resolve::ResolvedCredential;

/// Dropping it waits for a renewal in progress, so that a rotated refresh token is not lost.
pub struct LoginService {
    worker: Option<(mpsc::Sender<TokenRequest>, JoinHandle<()>)>,
}

struct TokenRequest {
    name: String,
    is_rejected: bool,
}

impl LoginService {
    /// `send_token` is called with a credential's name, and its token or the reason for a failure.
    pub fn new(
        credentials: &[ResolvedCredential],
        send_token: impl Fn(String, Result<String, String>) + Send + 'static,
    ) -> Self {
        let mut credentials: Vec<_> =
            credentials.iter().filter(|credential| credential.login.is_some()).cloned().collect();
        if credentials.is_empty() {
            return Self { worker: None };
        }
        let (sender, receiver) = mpsc::channel();
        let span = tracing::Span::current();
        let thread = thread::spawn(move || {
            let _entered_span = span.entered();
            for TokenRequest { name, is_rejected } in receiver {
                let credential = credentials.iter_mut().find(|credential| credential.name == name);
                let token = credential.and_then(|credential| update_token(credential, is_rejected));
                send_token(
                    name,
                    token.unwrap_or_else(|| Err("the credential is not a login".into())),
                );
            }
        });
        Self { worker: Some((sender, thread)) }
    }

    /// `is_rejected` is whether the API has responded to the previous token with a 401.
    pub fn request_token(&self, credential_name: String, is_rejected: bool) {
        if let Some((sender, _)) = &self.worker {
            // The thread exits only after the sender is dropped.
            let _ = sender.send(TokenRequest { name: credential_name, is_rejected });
        }
    }
}

fn update_token(
    credential: &mut ResolvedCredential,
    is_rejected: bool,
) -> Option<Result<String, String>> {
    let login = &mut credential.login.as_mut()?.host_login;
    Some(match login.get_access_token(is_rejected.then_some(&credential.value)) {
        Ok(token) => {
            credential.value.clone_from(&token);
            Ok(token)
        }
        Err(error) => Err(format!("{}; {}", format_error_chain(&error), error.hint(login.agent()))),
    })
}

impl Drop for LoginService {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.worker.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}
