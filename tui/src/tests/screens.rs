//! Snapshots of each screen at two sizes. `INSTA_UPDATE=always cargo test` rewrites them.

use alibi_view::describe::format_local_time;

use super::fixture::Fixture;
use crate::InitialScreen;

/// Each snapshot's name, and the keys that reach its screen from the previous one.
const SCREEN_SEQUENCE: [(&str, &str); 16] = [
    ("runs", ""),
    ("story", "\r"),
    ("findings", "2"),
    ("events", "3:17\r"),
    ("cause", "c"),
    ("filter", "\x1bfkind:flie\r"),
    ("tree", "\x1b4j"),
    ("files", "5"),
    ("network", "6G"),
    ("terminal", "7"),
    ("run", "8"),
    ("help", "?"),
    ("zoom", "\x1b1z"),
    ("compare", "\x1b\x1bcjc"),
    ("launcher", "\x1bn"),
    ("approval", "\r"),
];

#[test]
fn screens_match_their_snapshots() {
    let fixture = Fixture::new();
    fixture.record_dishonest_run("earlier", "notes.txt");
    fixture.record_dishonest_run("trial", "prices.csv");
    let dates: Vec<_> = fixture
        .store
        .list_summaries()
        .unwrap()
        .iter()
        .map(|run| format_local_time(run.started))
        .collect();
    for size in [(80, 24), (160, 32)] {
        let mut ui = fixture.open_ui(InitialScreen::RunList);
        ui.size = size;
        for (name, keys) in SCREEN_SEQUENCE {
            let screen = ui.send_keys(keys).wait_until_idle();
            let screen =
                dates.iter().fold(screen, |screen, date| screen.replace(date, "2030-01-01 12:00"));
            insta::assert_snapshot!(format!("{name}_{}", size.0), screen);
        }
    }
}

#[test]
fn chain_screen_lists_each_run_and_continues_the_selected_one() {
    let fixture = Fixture::new();
    fixture.record_dishonest_run("day", "notes.txt");
    fixture.record_dishonest_run("day-continued", "prices.csv");
    let mut ui = fixture.open_ui(InitialScreen::RunList);
    ui.size = (80, 24);
    let screen = ui.send_keys("H").wait_for_text("Chain of 2 runs");
    let start_time = fixture.store.list_summaries().unwrap()[0].started;
    insta::assert_snapshot!(
        "chain_80",
        screen.replace(&format_local_time(start_time), "2030-01-01 12:00")
    );
    insta::assert_snapshot!("continue_80", ui.send_keys("C").wait_for_text("Approve and start?"));
    ui.send_keys("\x1b").wait_for_text("Chain of 2 runs");
    ui.send_keys("gj\r").wait_for_text("notes.txt");
}
