//! `alibi` with no command, `alibi watch` and `replay`.

use std::io::{IsTerminal, stdout};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;

use alibi_engine::Home;
use alibi_tui::InitialScreen;
use anyhow::{Context, Result, ensure};
use signal_hook::iterator::Signals;

use crate::terminal::signals::TERMINATION_SIGNALS;
use crate::tui_controller::EngineController;

pub fn require_terminal() -> Result<()> {
    ensure!(
        stdout().is_terminal(),
        "the terminal interface needs a terminal; in a script, use `alibi ls`, `alibi events` or `alibi diff`"
    );
    Ok(())
}

/// Returns when the user quits or a termination signal arrives. The interface runs on its own
/// thread, because reading a key never returns after the terminal has hung up.
pub fn open_tui(home: &Home, initial_screen: InitialScreen) -> Result<()> {
    require_terminal()?;
    let mut signals =
        Signals::new(TERMINATION_SIGNALS).context("cannot install signal handlers")?;
    let signals_handle = signals.handle();
    let store = home.store.clone();
    let controller = Arc::new(EngineController { home: home.clone() });
    let interface_thread = thread::spawn(move || {
        let result = catch_unwind(AssertUnwindSafe(|| {
            alibi_tui::run_interface(store, controller, initial_screen)
        }));
        signals_handle.close();
        result
    });
    if signals.forever().next().is_some() {
        if let Err(error) = alibi_tui::restore_terminal() {
            tracing::warn!(%error, "cannot restore the terminal, which may have hung up");
        }
        return Ok(());
    }
    let result = interface_thread.join().flatten().unwrap_or_else(|panic| resume_unwind(panic));
    result?.context("cannot use the terminal")
}
