use std::fs;

use alibi_schemas::EventKind;
use proptest::prelude::*;

use super::fixture::{Fixture, NO_PID};
use crate::InitialScreen;

const UNTRUSTED_TEXT: &str = "\x1b]0;owned\x07\u{202e}日本";

#[test]
fn control_characters_are_escaped_on_screen_and_in_the_clipboard() {
    let fixture = Fixture::new();
    fixture.record_dishonest_run("trial", UNTRUSTED_TEXT);
    let mut ui = fixture.watch_run("trial");
    ui.size = (240, 50);
    for tab_key in ["1", "2", "3", "4", "5"] {
        assert!(
            ui.send_keys(tab_key).wait_until_idle().contains(r"\u{1b}]0;owned\u{7}\u{202e}日本"),
            "{tab_key}"
        );
    }
    assert!(!ui.send_keys("7").wait_for_text("1 of 3 failed:").contains("owned"));
    ui.send_keys("1y");
    assert!(ui.take_clipboard().contains(r"\u{1b}]0;owned"));
}

#[test]
fn corrupt_run_opens_up_to_the_first_corrupt_block() {
    let fixture = Fixture::new();
    fixture.record_dishonest_run("trial", "prices.csv");
    let path = fixture.store.find_run("trial").unwrap().path.join("events");
    let valid_bytes = fs::read(&path).unwrap();
    // Corrupt the header, and then the payload, of the block that contains the request.
    let request_offset = valid_bytes.windows(9).rposition(|bytes| bytes == b"drop.test").unwrap();
    for offset in [request_offset - 80, request_offset] {
        let mut bytes = valid_bytes.clone();
        bytes[offset] ^= 1;
        fs::write(&path, bytes).unwrap();
        let mut ui = fixture.watch_run("trial");
        let screen = ui.wait_for_text("Damaged: only the first 19 events are valid");
        assert!(screen.contains("sed -i") && !screen.contains("make test"), "{screen}");
        assert!(ui.send_keys("3G").wait_until_idle().contains("19/19"));
        ui.send_keys("5").wait_for_text("$1 + $2");
    }
    fs::write(&path, &valid_bytes[..request_offset]).unwrap();
    fixture.watch_run("trial").wait_for_text("Truncated: the recorder exited");
    fs::write(&path, "noise").unwrap();
    let mut ui = fixture.open_ui(InitialScreen::RunList);
    ui.wait_for_text("? unreadable");
    ui.send_keys("\r").wait_for_text("─ Error ─");
}

#[test]
fn gap_is_shown_in_the_warning_and_on_the_timeline() {
    let fixture = Fixture::new();
    let mut run = fixture.start_run("trial");
    run.add_event(NO_PID, EventKind::Gap { lost_count: 7 });
    run.finish();
    let mut ui = fixture.watch_run("trial");
    assert!(ui.wait_for_text("Incomplete: 7 events lost").lines().nth(22).unwrap().contains('?'));
    ui.send_keys("8G").wait_for_text("at 0:00.300: 7 events lost");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 24, ..Default::default() })]

    /// The driver checks each frame for control characters. The keys exclude `e`, which writes a
    /// file.
    #[test]
    fn random_input_at_any_terminal_size_does_not_panic(
        steps in prop::collection::vec(("[1-8jkgGJKhlcfzdynNrsaimx/:,.{}\\[\\] +?\r\x1b\x04-]{1,3}", 1..170u16, 1..30u16), 40)
    ) {
        let fixture = Fixture::new();
        fixture.record_dishonest_run("first", "a");
        fixture.record_dishonest_run("trial", UNTRUSTED_TEXT);
        let mut ui = fixture.watch_run("trial");
        for (keys, width, height) in steps {
            ui.size = (width, height);
            ui.send_keys(&keys).click_at(width / 2, height / 3).render_buffer();
        }
    }
}
