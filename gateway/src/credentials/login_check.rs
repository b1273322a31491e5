//! Tracks whether a login's access token is current. The run process is asked before the token is
//! used, because another run or the agent on the host can replace it at any time.

use std::time::Instant;

use tokio::sync::watch;

use crate::limits::LOGIN_CHECK_INTERVAL;

#[derive(Default)]
pub struct LoginCheck(watch::Sender<CheckState>);

#[derive(Default)]
struct CheckState {
    /// A request to the run process is outstanding. Concurrent callers share it.
    is_pending: bool,
    is_rejected: bool,
    completion_time: Option<Instant>,
    error: Option<String>,
}

impl LoginCheck {
    /// Waits until the token is current. If that needs a request, this calls `send_request` with
    /// whether the token was rejected.
    pub async fn wait_until_current(&self, send_request: impl FnOnce(bool)) -> Result<(), String> {
        self.0.send_modify(|state| {
            let is_recent =
                state.completion_time.is_some_and(|time| time.elapsed() < LOGIN_CHECK_INTERVAL);
            if !state.is_pending && (state.is_rejected || !is_recent) {
                state.is_pending = true;
                send_request(std::mem::take(&mut state.is_rejected));
            }
        });
        let mut receiver = self.0.subscribe();
        let state = receiver
            .wait_for(|state| !state.is_pending)
            .await
            .map_err(|error| error.to_string())?;
        state.error.clone().map_or(Ok(()), Err)
    }

    /// Ends the outstanding request.
    pub fn complete(&self, error: Option<String>) {
        self.0.send_replace(CheckState {
            completion_time: Some(Instant::now()),
            error,
            ..CheckState::default()
        });
    }

    pub fn mark_rejected(&self) {
        self.0.send_modify(|state| state.is_rejected = true);
    }
}
