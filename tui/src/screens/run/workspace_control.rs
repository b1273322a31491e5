//! The actions that cross between the host and a run's workspace: apply, sync and a shell.

use super::state::RunScreen;
use crate::action::Action;
use crate::context::AppContext;
use crate::controller::WorkspaceCommand;
use crate::widgets::dialog::Dialog;

pub fn update(screen: &mut RunScreen, command: WorkspaceCommand, context: &mut AppContext) {
    let directory = screen.run.directory().clone();
    let (status, title) = match command {
        WorkspaceCommand::Sync if !screen.run.is_live() => {
            return context.show_status("this run is not live");
        }
        // A second command would discard the result of the first.
        _ if screen.dialog_job.is_some() => {
            return context.show_status("the previous command has not finished");
        }
        WorkspaceCommand::Shell => {
            context.pending_shell = Some(directory);
            return;
        }
        WorkspaceCommand::PreviewApply => ("collecting the changes…", "Apply these changes?"),
        WorkspaceCommand::Apply => ("applying the changes…", "Applied"),
        WorkspaceCommand::Sync => ("syncing your edits…", "Synced"),
    };
    context.show_status(status);
    let controller = context.controller.clone();
    let build_dialog = move || match controller.run_workspace_command(&directory, command) {
        Ok(report) => {
            let apply_action = Action::RunWorkspaceCommand(WorkspaceCommand::Apply);
            let is_preview = command == WorkspaceCommand::PreviewApply;
            Dialog::from_report(title, &report, is_preview.then_some(apply_action))
        }
        Err(message) => Dialog::from_error(message),
    };
    screen.dialog_job = Some(context.spawner.spawn_oneshot(build_dialog));
}
