//! `alibi pause`, `resume`, `kill` and `type`.

use std::ffi::OsString;

use alibi_engine::{ControlCommand, send_control, wait_for_end};
use alibi_recorder::RunStore;
use anyhow::Result;

pub fn send_command(store: &RunStore, run: &str, command: ControlCommand) -> Result<()> {
    Ok(send_control(&store.find_run(run)?, command)?)
}

/// Kills `run`. The wait is bounded, because the run process destroys an unresponsive VM.
pub fn kill_run(store: &RunStore, run: &str) -> Result<()> {
    let directory = store.find_run(run)?;
    send_control(&directory, ControlCommand::Stop)?;
    wait_for_end(&directory)?;
    Ok(())
}

pub fn send_text(store: &RunStore, run: &str, text: OsString, no_enter: bool) -> Result<()> {
    let mut keys = text.into_encoded_bytes();
    if !no_enter {
        keys.push(b'\r');
    }
    send_command(store, run, ControlCommand::SendKeys(keys))
}
