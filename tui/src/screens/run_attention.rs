//! Tracks which of the run list's live runs are paused, or wait for an approval.

use std::collections::HashMap;

use alibi_recorder::RunStore;
use alibi_schemas::{RunState, RunSummary};
use alibi_view::RunAttention;
use ratatui::text::Span;

use crate::context::AppContext;
use crate::jobs::{JobHandle, take_job_result};
use crate::theme;
use crate::widgets::detail::DetailContent;

#[derive(Default)]
pub struct AttentionTracker {
    /// Keyed by run id.
    states: HashMap<String, RunAttention>,
    job: Option<JobHandle<HashMap<String, RunAttention>>>,
}

impl AttentionTracker {
    /// Starts reading the new events of those of `runs` that are live.
    pub fn start_refresh(&mut self, runs: &[RunSummary], context: &AppContext) {
        if self.job.is_some() {
            return;
        }
        let live_runs = runs.iter().filter(|run| run.state == RunState::Live);
        let mut states: HashMap<_, _> = live_runs
            .map(|run| (run.id.clone(), self.states.get(&run.id).cloned().unwrap_or_default()))
            .collect();
        let store = context.store.clone();
        self.job = Some(context.spawner.spawn_oneshot(move || {
            for (run_id, attention) in &mut states {
                if let Err(error) = read_new_events(&store, run_id, attention) {
                    tracing::warn!(run_id, %error, "cannot read the run's held requests");
                }
            }
            states
        }));
    }

    pub fn poll_job(&mut self, context: &mut AppContext) {
        let Some(states) = take_job_result(&mut self.job) else { return };
        self.states = states;
        for (run_id, attention) in &self.states {
            context.announce_alerts(run_id, attention);
        }
    }

    fn find_state(&self, run: &RunSummary) -> Option<&RunAttention> {
        self.states.get(&run.id).filter(|_| run.state == RunState::Live)
    }

    /// Returns the status of a live `run`.
    pub fn format_status(&self, run: &RunSummary) -> Span<'static> {
        format_live_status(self.find_state(run).unwrap_or(&RunAttention::default()))
    }

    /// Adds what `run` is waiting for.
    pub fn add_details(&self, run: &RunSummary, details: &mut DetailContent) {
        let Some(attention) = self.find_state(run) else { return };
        if let Some((_, finding)) = &attention.pause_finding {
            details.add_styled_field("paused", &finding.summary, theme::WARNING);
        }
        for (_, request) in attention.iter_held_requests() {
            let text = format!("{} {}", request.method, request.url);
            details.add_styled_field("waiting", text, theme::WARNING);
        }
    }
}

fn read_new_events(
    store: &RunStore,
    run_id: &str,
    attention: &mut RunAttention,
) -> alibi_view::Result<()> {
    attention.read_new_events(&store.find_run(run_id)?.open()?)
}

pub fn format_live_status(attention: &RunAttention) -> Span<'static> {
    if attention.is_paused {
        Span::styled("‖ paused", theme::WARNING.bold())
    } else if attention.held_request_count() > 0 {
        Span::styled("◆ waiting", theme::WARNING.bold())
    } else {
        Span::styled("● live", theme::SUCCESS)
    }
}
