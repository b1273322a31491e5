//! Re-executes the test binary on a pseudo-terminal, and makes the TUI panic there.
#![allow(clippy::unwrap_used, reason = "tests")]

use std::env;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use alibi_recorder::{RunDirectory, RunStore};
use alibi_tui::{ControllerCommand, InitialScreen, LaunchSource, RunController};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};

struct PanickingController;

impl RunController for PanickingController {
    fn list_launch_sources(&self) -> Vec<LaunchSource> {
        panic!("on the UI thread")
    }

    fn load_launch_source(&self, _: &Path) -> LaunchSource {
        unreachable!()
    }

    fn run_workspace_command(
        &self,
        _: &RunDirectory,
        _: alibi_tui::WorkspaceCommand,
    ) -> Result<String, String> {
        unreachable!()
    }

    fn send_command(&self, _: &RunDirectory, _: ControllerCommand) -> Result<(), String> {
        panic!("in a job")
    }

    fn suggest_rule(&self, _: &RunDirectory, _: u64) -> Result<String, String> {
        unreachable!()
    }
}

#[test]
fn panic_restores_the_terminal_before_printing_its_message() {
    if let Some(store) = env::var_os("PANIC_TEST_STORE") {
        // In a new session there is no controlling terminal, so crossterm uses standard input.
        nix::unistd::setsid().unwrap();
        let store = RunStore::new(store.into());
        return alibi_tui::run_interface(
            store,
            Arc::new(PanickingController),
            InitialScreen::RunList,
        )
        .unwrap()
        .unwrap();
    }
    let directory = tempfile::tempdir().unwrap();
    let plan = alibi_schemas::RunPlan { id: "a".into(), ..Default::default() };
    let _live_run = RunStore::new(directory.path().into()).create_run(plan, None).unwrap();
    for (keys, message) in [("n", "on the UI thread"), ("xy", "in a job")] {
        let pty =
            openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let clone_slave = || pty.slave.try_clone().unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .arg("--nocapture")
            .env("PANIC_TEST_STORE", directory.path())
            .env("RUST_BACKTRACE", "0");
        let mut child = command
            .stdin(clone_slave())
            .stdout(clone_slave())
            .stderr(clone_slave())
            .spawn()
            .unwrap();
        drop((command, pty.slave));

        let mut terminal = File::from(pty.master);
        let mut output = Vec::new();
        while !output.ends_with(b"quit") {
            output.push(0);
            terminal.read_exact(output.last_chunk_mut::<1>().unwrap()).unwrap();
        }
        terminal.write_all(keys.as_bytes()).unwrap();
        // Reading the master fails with EIO once every slave descriptor is closed.
        let _ = terminal.read_to_end(&mut output);
        assert!(!child.wait().unwrap().success());
        let output = String::from_utf8_lossy(&output);
        assert!(output.split_once("\x1b[?1049l").unwrap().1.contains(message), "{output}");
        assert!(
            tcgetattr(&terminal)
                .unwrap()
                .local_flags
                .contains(LocalFlags::ICANON | LocalFlags::ECHO)
        );
    }
}
