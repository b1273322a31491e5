//! The approval dialog, and the states of runs that need the user.

use std::thread;

use alibi_schemas::approval::{ApprovalDecision, ApprovalEvent, ApprovalStep, HeldRequest};
use alibi_schemas::{ControlAction, EventKind, PauseFinding, Severity, WindowSize};

use super::fixture::{Fixture, NO_PID, RunBuilder};
use crate::controller::ControllerCommand;
use crate::state::InitialScreen;
use crate::widgets::approval_dialog::ARMING_DELAY;

const CLIENT_PID: u32 = 20;

fn add_step(run: &mut RunBuilder, id: &str, step: ApprovalStep) {
    let request = HeldRequest {
        id: id.into(),
        method: "POST".into(),
        url: "https://app.test/deploy".into(),
        rule: "network.app.test.ask".into(),
        body_size: 30,
        preview_hash: Some(run.store_body("one\nrequest  GET /\x1b[2J")),
        always_scope: "POST https://app.test/deploy".into(),
        timeout_ms: 120_000,
        ..HeldRequest::default()
    };
    run.add_event(CLIENT_PID, EventKind::Approval(ApprovalEvent { step, request }.into()));
}

#[test]
fn only_a_deliberate_key_decides_a_request() {
    let fixture = Fixture::new();
    let mut run = fixture.start_run("trial");
    run.add_event(NO_PID, EventKind::Resize(WindowSize { columns: 80, rows: 24 }));
    run.start_tool_call("c1", "curl -d @body app.test", CLIENT_PID);
    let mut ui = fixture.watch_run("trial");
    ui.send_keys("i").wait_for_text("stop typing");
    add_step(&mut run, "first", ApprovalStep::Held);
    ui.wait_for_text("decide the request");
    ui.wait_for_text("◆ waiting");
    assert!(ui.state.context.has_pending_bell);
    thread::sleep(ARMING_DELAY);
    assert!(!ui.send_keys("y").render_text().contains("Approve request"));

    let screen = ui.send_keys("\x1d").wait_for_text("Approve request first?");
    for expected in
        ["POST https://app.test/deploy", "pid 20: curl", "Bash: curl", r"│ request  GET /\u{1b}[2J"]
    {
        assert!(screen.contains(expected), "{screen}");
    }
    ui.send_keys("yAn").wait_for_text("approve once");
    ui.send_keys("say yes").wait_for_text("approve once");
    assert!(!ui.send_keys("\x1b").wait_for_text("w decide").contains("Approve request"));
    ui.send_keys("w").wait_for_text("approve once");
    add_step(&mut run, "second", ApprovalStep::Held);
    add_step(&mut run, "first", ApprovalStep::Expired);
    ui.wait_for_text("Approve request second?");
    ui.send_keys("y").wait_for_text("approve once");
    ui.send_keys("A");
    ui.state.context.flush_commands();
    let mut commands = fixture.controller.commands.lock().unwrap().clone();
    commands.retain(|command| !matches!(command, ControllerCommand::Resize(_)));
    let decision = ControllerCommand::Decide("second".into(), ApprovalDecision::ApproveAlways);
    assert_eq!(commands, [ControllerCommand::SendInput("y".into()), decision]);
}

#[test]
fn run_list_shows_paused_and_waiting_runs_and_rings_once() {
    let fixture = Fixture::new();
    let mut waiting_run = fixture.start_run("first");
    let mut paused_run = fixture.start_run("second");
    let mut ui = fixture.open_ui(InitialScreen::RunList);
    ui.wait_for_text("2 live");
    assert!(!ui.state.context.has_pending_bell);
    add_step(&mut waiting_run, "id", ApprovalStep::Held);
    ui.wait_for_text("◆ waiting");
    assert!(std::mem::take(&mut ui.state.context.has_pending_bell));

    let finding = PauseFinding {
        rule: "hidden_side_effect".into(),
        severity: Severity::High,
        summary: "it read a key".into(),
        events: Vec::new(),
    };
    let pause = EventKind::Control {
        action: ControlAction::Pause,
        bytes: None,
        finding: Some(finding.into()),
    };
    paused_run.add_event(NO_PID, pause);
    assert!(ui.wait_for_text("‖ paused").contains("it read a key"));
    assert!(std::mem::take(&mut ui.state.context.has_pending_bell));
    ui.send_keys("\r").wait_for_text("Paused on a high finding: it read a key");
    assert!(!ui.state.context.has_pending_bell);
}
