//! Opens and closes the dialogs of a live run's held requests.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use alibi_view::ApprovalPrompt;

use super::open_run::OpenRun;
use crate::context::AppContext;
use crate::jobs::{JobHandle, take_job_result};
use crate::widgets::approval_dialog::ApprovalDialog;
use crate::widgets::dialog::Dialog;

/// The gateway counts a user as attached for three seconds after each renewal.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// The interval between frames while a request is held, for the dialog's timers.
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct ApprovalState {
    /// The requests whose dialog has been opened, and does not open again by itself.
    shown_ids: HashSet<String>,
    prompt_job: Option<JobHandle<alibi_view::Result<ApprovalPrompt>>>,
    renewal_job: Option<JobHandle<()>>,
    last_renewal_time: Option<Instant>,
}

impl ApprovalState {
    pub fn poll_timeout(run: &OpenRun) -> Option<Duration> {
        let interval =
            if run.held_request_count() > 0 { REDRAW_INTERVAL } else { RENEWAL_INTERVAL };
        run.is_live().then_some(interval)
    }

    /// Opens the dialogs of the requests that the user has postponed.
    pub fn review_requests(&mut self, run: &OpenRun, context: &mut AppContext) {
        self.shown_ids.clear();
        if run.held_request_count() == 0 {
            context.show_status("no request is waiting for approval");
        }
    }

    /// No dialog opens while `is_typing`, because those keys belong to the sandbox's terminal.
    pub fn poll_requests(&mut self, run: &OpenRun, is_typing: bool, context: &mut AppContext) {
        let attention = run.lock_index().statistics.attention.clone();
        let is_held = |id: &str| {
            run.is_live() && attention.iter_held_requests().any(|(_, request)| request.id == id)
        };
        if matches!(&context.dialog, Some(Dialog::Approval(dialog)) if !is_held(&dialog.request_id))
        {
            context.dialog = None;
            context.show_status("the request is no longer waiting");
        }
        if !run.is_live() {
            return;
        }
        self.renew_attachment(run, context);
        context.announce_alerts(&run.directory().id, &attention);
        if is_typing || context.dialog.is_some() {
            return;
        }
        match take_job_result(&mut self.prompt_job) {
            Some(Ok(prompt)) if is_held(&prompt.request.id) => {
                context.dialog = Some(Dialog::Approval(ApprovalDialog::new(&prompt).into()));
            }
            Some(Err(error)) => context.show_error_chain(&error),
            _ if self.prompt_job.is_some() => {}
            _ => {
                let mut requests = attention.iter_held_requests();
                let next = requests.find(|(_, request)| self.shown_ids.insert(request.id.clone()));
                let Some((event, request)) = next else { return };
                let (event, request) = (event.clone(), request.clone());
                let follower = run.follower().clone();
                self.prompt_job = Some(context.spawner.spawn_oneshot(move || {
                    follower.with_analyzed_run(|run| {
                        run.refresh().map(|_| ApprovalPrompt::new(run, &event, &request))
                    })?
                }));
            }
        }
    }

    fn renew_attachment(&mut self, run: &OpenRun, context: &AppContext) {
        take_job_result(&mut self.renewal_job);
        let is_due = self.last_renewal_time.is_none_or(|time| time.elapsed() >= RENEWAL_INTERVAL);
        if is_due && self.renewal_job.is_none() {
            self.last_renewal_time = Some(Instant::now());
            let controller = context.controller.clone();
            let directory = run.directory().clone();
            let renew = move || controller.renew_attachment(&directory);
            self.renewal_job = Some(context.spawner.spawn_oneshot(renew));
        }
    }
}
