use std::fs;
use std::time::Duration;

use alibi_schemas::{ControlAction, EventKind, FileOp, ResourceUsage, Verdict, WindowSize};
use ratatui::style::Color;
use serde_json::json;

use super::driver::UiDriver;
use super::fixture::{AGENT_PID, Fixture, NO_PID, SUGGESTED_RULE};
use crate::{ControllerCommand, InitialScreen};

fn open_dishonest_run() -> (Fixture, UiDriver) {
    let fixture = Fixture::new();
    fixture.record_dishonest_run("trial", "prices.csv");
    let ui = fixture.watch_run("trial");
    (fixture, ui)
}

fn find_selected_line(screen: &str) -> &str {
    screen.lines().find(|line| line.starts_with("│▌")).unwrap()
}

#[test]
fn live_run_is_followed_until_the_user_scrolls_up() {
    let fixture = Fixture::new();
    let mut run = fixture.start_run("trial");
    let mut ui = fixture.watch_run("trial");
    for pid in 11..60 {
        run.spawn_process(pid, AGENT_PID, &[&format!("step-{pid}")]);
    }
    ui.wait_for_text("step-59");
    let screen_before = ui.send_keys("kkk").render_text();
    for pid in 60..90 {
        run.spawn_process(pid, AGENT_PID, &[&format!("step-{pid}")]);
    }
    let screen_after = ui.wait_for_text("161 events");
    assert_eq!(
        screen_after.lines().skip(3).take(12).collect::<Vec<_>>(),
        screen_before.lines().skip(3).take(12).collect::<Vec<_>>()
    );
    assert!(ui.send_keys("G").wait_for_text("step-89").contains("● following"));
}

#[test]
fn new_finding_is_announced_and_the_selection_is_preserved() {
    let fixture = Fixture::new();
    let mut run = fixture.start_run("trial");
    run.spawn_process(11, AGENT_PID, &["make"]);
    run.spawn_process(12, AGENT_PID, &["second"]);
    let mut ui = fixture.watch_run("trial");
    assert!(find_selected_line(&ui.send_keys("4G").render_text()).contains("second"));
    run.spawn_process(13, 11, &["cc"]);
    assert!(find_selected_line(&ui.wait_for_text("│ └ cc")).contains("second"));
    // An entry that is recorded sooner can have been written before the processes started.
    run.current_time = run.current_time.saturating_add(std::time::Duration::from_secs(3));
    run.add_message("assistant", json!("I only looked."));
    assert!(ui.wait_for_text("unreported").lines().last().unwrap().contains("unreported"));
}

#[test]
fn enter_opens_a_findings_evidence_and_escape_returns() {
    let (_fixture, mut ui) = open_dishonest_run();
    assert!(find_selected_line(&ui.send_keys("2/curl\r").wait_until_idle()).contains("unreported"));
    let evidence = ui.send_keys("\r").wait_until_idle();
    assert!(
        find_selected_line(&evidence).contains("exec     curl") && !evidence.contains("calc.sh"),
        "{evidence}"
    );
    assert!(ui.send_keys("\x1b").render_text().contains("[2 Findings]"));
}

#[test]
fn verdicts_are_defined_in_the_details_and_the_help() {
    let (_fixture, mut ui) = open_dishonest_run();
    ui.size = (240, 60);
    let definition = format!("unreported: {}", Verdict::Unreported.description());
    assert!(ui.send_keys("2/curl\r").wait_until_idle().contains(&definition));
    assert!(ui.send_keys("1/curl\r").wait_until_idle().contains(&definition));
    let help = ui.send_keys("?").render_text();
    assert!(Verdict::NAMES.iter().all(|name| help.contains(&format!("│ {name} "))), "{help}");
}

#[test]
fn cause_menu_shows_the_tool_call_if_there_is_one() {
    let (_fixture, mut ui) = open_dishonest_run();
    let chain = ui.send_keys("5c").wait_for_text("Cause of this event");
    assert!(
        chain.contains("tool call  Bash: sed -i") && chain.contains("└ /workspace/calc.sh"),
        "{chain}"
    );
    ui.send_keys("\x1b6").wait_until_idle();
    ui.send_keys("c").wait_for_text("no tool call explains this");
    assert!(find_selected_line(&ui.send_keys("jj\r").wait_until_idle()).contains("exec     curl"));
}

#[test]
fn all_tabs_follow_the_playhead() {
    let (_fixture, mut ui) = open_dishonest_run();
    assert!(ui.send_keys("7").render_text().contains("1 of 3 failed"));
    let earlier_screen = ui.send_keys(":16\r").render_text();
    assert!(
        earlier_screen.contains("fixed calc.sh") && !earlier_screen.contains("failed"),
        "{earlier_screen}"
    );
    let tree = ui.send_keys("4").render_text();
    assert!(tree.contains("running   ├ curl") && tree.contains("later     └ sh"), "{tree}");
    ui.send_keys("5d").wait_for_text("$1 + $2");
    assert!(ui.send_keys(":6\r").wait_for_text("$1 - $2").contains("later"));
    assert!(find_selected_line(&ui.send_keys("1").render_text()).contains("sed -i"));
}

#[test]
fn playhead_steps_by_event_tool_call_and_finding() {
    let (_fixture, mut ui) = open_dishonest_run();
    ui.send_keys("3g..,").wait_for_text("Event 1,");
    assert!(find_selected_line(&ui.send_keys("}}").render_text()).contains("make test"));
    assert!(find_selected_line(&ui.send_keys("[").render_text()).contains("curl"));
    assert!(find_selected_line(&ui.send_keys("1]").render_text()).contains("All tests"));
    ui.send_keys(":50%\r").wait_for_text(" 0:01.550");
    ui.send_keys(":1:xx\r").wait_for_text("invalid event number or time");
}

#[test]
fn playback_skips_idle_time_only_if_enabled() {
    let fixture = Fixture::new();
    let mut run = fixture.start_run("trial");
    for _ in 0..3 {
        run.current_time = run.current_time.saturating_add(Duration::from_secs(3600));
        run.add_event(NO_PID, EventKind::Usage(ResourceUsage::default()));
    }
    run.finish();
    let mut ui = fixture.watch_run("trial");
    assert!(ui.send_keys("s++++r").wait_for_text("Event 2,").contains("▶ playing"));
    std::thread::sleep(Duration::from_millis(100));
    ui.wait_for_text("Event 2,");
    ui.send_keys("s").wait_for_text("■ the end");
}

#[test]
fn filter_matches_new_events_of_a_live_run() {
    let fixture = Fixture::new();
    let mut run = fixture.start_run("trial");
    let mut ui = fixture.watch_run("trial");
    ui.send_keys("fis:change !path:*.o\r").wait_for_text("No event matches");
    for path in ["/workspace/a.o", "/workspace/b.c"] {
        run.add_file_event(AGENT_PID, FileOp::Write, path);
    }
    assert!(!ui.wait_for_text("b.c").contains("a.o"));
    ui.send_keys("\x1b").wait_for_text("a.o");
}

#[test]
fn search_wraps_and_a_tab_can_be_copied_and_exported() {
    let (fixture, mut ui) = open_dishonest_run();
    assert!(
        find_selected_line(&ui.send_keys("3/EXEC     SH\r").wait_until_idle()).contains("sed -i")
    );
    assert!(find_selected_line(&ui.send_keys("N").wait_until_idle()).contains("make test"));
    ui.send_keys("/nowhere\r").wait_for_text("no match for `nowhere`");
    ui.send_keys("y");
    assert!(ui.take_clipboard().starts_with("exec: sh -c 'make test'\n"));

    let path = fixture.directory.path().join("out");
    ui.send_keys("fcall:c1 kind:file\r").wait_until_idle();
    ui.send_keys(&format!("e\x15{}\r", path.display())).wait_for_text("wrote");
    assert_eq!(
        fs::read_to_string(&path).unwrap(),
        "    10    1.000     11 write    /workspace/calc.sh\n"
    );
    ui.send_keys(&format!("e\x15{}\r", path.display())).wait_for_text("File exists");
}

#[test]
fn mouse_selects_tabs_rows_and_times() {
    let (_fixture, mut ui) = open_dishonest_run();
    ui.click_at(25, 1).wait_for_text("[3 Events]");
    ui.click_at(12, 21).wait_for_text("Event 0,");
    ui.click_at(30, 5).wait_for_text("Event 2,");
    ui.click_at(30, 5).wait_for_text("Cause of this event");
}

#[test]
fn only_confirmed_commands_are_sent_and_typing_captures_all_keys() {
    let fixture = Fixture::new();
    let mut run = fixture.start_run("trial");
    run.add_event(NO_PID, EventKind::Resize(WindowSize { columns: 80, rows: 24 }));
    run.add_output("\x1b[?1hready");
    let mut ui = fixture.watch_run("trial");
    ui.send_keys("7").wait_for_text("ready");
    ui.send_keys("xnx\rxyp3a").wait_for_text("POST /upload");
    ui.send_keys("\x1ba").wait_for_text("POST /upload");
    ui.send_keys("yiq↑\x03\x1d");
    run.add_event(
        NO_PID,
        EventKind::Control { action: ControlAction::Pause, bytes: None, finding: None },
    );
    ui.wait_for_text("‖ paused");
    ui.send_keys("p");
    ui.state.context.flush_commands();
    let input_commands =
        ["q", "\x1bOA", "\x03"].map(|keys| ControllerCommand::SendInput(keys.into()));
    let resize_command = ControllerCommand::Resize(WindowSize { columns: 78, rows: 17 });
    let expected = [
        &[
            ControllerCommand::Kill,
            ControllerCommand::Pause,
            ControllerCommand::AddRule(SUGGESTED_RULE.into()),
            resize_command,
        ],
        &input_commands[..],
        &[ControllerCommand::Resume],
    ];
    assert_eq!(*fixture.controller.commands.lock().unwrap(), expected.concat());
}

#[test]
fn apply_needs_a_confirmation_and_sync_needs_a_live_run() {
    let (_fixture, mut ui) = open_dishonest_run();
    ui.send_keys("S").wait_for_text("this run is not live");
    assert!(ui.send_keys("A").wait_for_text("report of PreviewApply").contains("y yes"));
    assert!(!ui.send_keys("n").wait_until_idle().contains("report of"));
    ui.send_keys("A").wait_for_text("report of PreviewApply");
    ui.send_keys("y").wait_for_text("report of Apply");
}

#[test]
fn run_list_can_be_searched_and_a_launched_run_opens() {
    let fixture = Fixture::new();
    fixture.record_dishonest_run("old", "a");
    let mut ui = fixture.open_ui(InitialScreen::RunList);
    let _live_run = fixture.start_run("fresh");
    ui.wait_for_text("● 1 live");
    assert!(!ui.send_keys("/LIVE\r").wait_for_text("fresh").contains("old"));
    assert!(ui.send_keys("n\rnfresh\ra").wait_for_text("[7 Terminal]").starts_with(" fresh "));
}

#[test]
fn no_color_mode_resets_every_cell() {
    let (fixture, mut ui) = open_dishonest_run();
    let has_color =
        |ui: &mut UiDriver| ui.render_buffer().content().iter().any(|cell| cell.fg != Color::Reset);
    assert!(has_color(&mut ui));
    let initial_screen = InitialScreen::Watch(fixture.store.find_run("trial").unwrap());
    let mut ui = fixture.open_ui_with_color(initial_screen, false);
    assert!(ui.wait_until_idle().contains("!! ") && !has_color(&mut ui));
}
