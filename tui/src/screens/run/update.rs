//! Dispatches the run screen's actions, and applies its background results.

use std::collections::HashSet;

use alibi_schemas::Finding;
use alibi_view::{AnalysisSummary, list_serious_findings};

use super::state::RunScreen;
use super::tabs::format_finding_line;
use super::{inspection, live_control, navigation, ports, rewind, seek, workspace_control};
use crate::action::{Action, PromptField};
use crate::context::{AppContext, Navigation, ScreenRequest};
use crate::controller::WorkspaceCommand;
use crate::jobs::take_job_result;
use crate::verdict::RunVerdict;

pub fn update(screen: &mut RunScreen, action: Action, context: &mut AppContext) {
    // Several keys can arrive between two polls, and each must see the previous one's effect.
    screen.panes[screen.active_tab].sync_with_run(&screen.run);
    match action {
        Action::AttachKeyboard
        | Action::TogglePause
        | Action::ConfirmKill
        | Action::SuggestRule
        | Action::SendCommand(_) => live_control::update(screen, action, context),
        Action::ReviewHeldRequests => screen.approvals.review_requests(&screen.run, context),
        Action::ContinueRun => context.continue_run(screen.run.directory()),
        Action::ShowChain => {
            context
                .navigate(Navigation::Push(ScreenRequest::Chain(screen.run.directory().clone())));
        }
        Action::ShowExplanation => inspection::show_explanation(screen, context),
        Action::ShowUploads => inspection::show_uploads(screen, context),
        Action::OpenPrompt(PromptField::Retry) | Action::SubmitPrompt(PromptField::Retry, _) => {
            rewind::update(screen, action, context);
        }
        Action::RunWorkspaceCommand(WorkspaceCommand::Shell) if !screen.run.is_live() => {
            rewind::open_shell_at_cursor(screen, context);
        }
        Action::RunWorkspaceCommand(command) => workspace_control::update(screen, command, context),
        Action::ReplayFromStart
        | Action::TogglePlayback
        | Action::ChangeSpeed(_)
        | Action::ToggleSkipIdle
        | Action::Step(..)
        | Action::Drag(_)
        | Action::OpenPrompt(PromptField::Seek)
        | Action::SubmitPrompt(PromptField::Seek, _) => seek::update(screen, action, context),
        Action::PublishOfferedPort
        | Action::OpenPrompt(PromptField::Port)
        | Action::SubmitPrompt(PromptField::Port, _) => ports::update(screen, action, context),
        action => navigation::update(screen, action, context),
    }
}

/// Returns whether playback, a row scan or a held request's timer has changed the screen.
pub fn poll_jobs(screen: &mut RunScreen, context: &mut AppContext) -> bool {
    let is_animating = screen.run.playhead.is_playing() || screen.row_scan.is_some();
    // The follower starts after the first frame, so that it does not compete with it for the CPU.
    if screen.layout.get_mut().is_rendered
        && let Some(previous_analysis) = screen.run.poll_follower()
    {
        handle_new_analysis(screen, &previous_analysis, context);
    }
    if let Some(dialog) = take_job_result(&mut screen.dialog_job) {
        context.dialog = Some(dialog);
        context.status_message = None;
    }
    rewind::poll_job(screen, context);
    screen.approvals.poll_requests(&screen.run, screen.attachment.is_some(), context);
    live_control::sync_attached_terminal(screen, context);
    navigation::advance_row_scan(screen, context);
    screen.panes[screen.active_tab].sync_with_run(&screen.run);
    is_animating || screen.run.held_request_count() > 0
}

/// Caches the run's verdict for the run list, and announces the most severe new finding.
fn handle_new_analysis(
    screen: &mut RunScreen,
    previous: &AnalysisSummary,
    context: &mut AppContext,
) {
    let analysis = screen.run.analysis();
    let version = (analysis.event_count, screen.run.state());
    let verdict = RunVerdict::from_report(version, screen.run.reader().plan(), &analysis.report);
    context.verdicts.insert(screen.run.directory().id.clone(), verdict);

    let is_first_analysis = previous.event_count == 0;
    if is_first_analysis {
        return;
    }
    let get_key = |finding: &Finding| (finding.verdict, finding.events.first().copied());
    let previous_keys: HashSet<_> = list_serious_findings(&previous.report).map(get_key).collect();
    let new_finding = list_serious_findings(&analysis.report)
        .find(|finding| !previous_keys.contains(&get_key(finding)));
    if let Some(finding) = new_finding {
        let message = Some(format_finding_line(finding));
        match &mut screen.attachment {
            Some(attachment) => attachment.deferred_message = message,
            None => context.status_message = message,
        }
    }
}
