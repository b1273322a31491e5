//! Forwards this process's signals to a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use alibi_engine::{ControlCommand, RunController, UserProcessController};
use alibi_schemas::error::IoContext;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use signal_hook::flag;
use signal_hook::iterator::Signals;

use super::attached::get_window_size;

pub const TERMINATION_SIGNALS: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// The time that the command has to exit after a termination signal.
const GRACE_PERIOD: Duration = Duration::from_secs(5);
const STOP_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The time that the main thread has to exit normally, before a forced exit.
const FORCED_EXIT_DELAY: Duration = Duration::from_millis(500);

/// Sends the first termination signal to the command. A second signal, or the end of the grace
/// period, stops the run. With `has_terminal`, also forwards window size changes.
pub fn forward_signals(controller: RunController, has_terminal: bool) -> io::Result<()> {
    let handled_signals = TERMINATION_SIGNALS.into_iter().chain(has_terminal.then_some(SIGWINCH));
    let mut signals = Signals::new(handled_signals).context("install signal handlers")?;
    thread::spawn(move || {
        let mut is_terminating = false;
        for signal in &mut signals {
            if signal == SIGWINCH {
                controller.send(ControlCommand::Resize(get_window_size()));
                continue;
            }
            tracing::info!(signal, is_terminating, "received a termination signal");
            let command = if is_terminating {
                ControlCommand::Stop
            } else {
                is_terminating = true;
                spawn_grace_timer(controller.clone(), signal);
                ControlCommand::Signal(signal)
            };
            if !controller.send(command) {
                force_exit(signal);
            }
        }
    });
    Ok(())
}

/// Sends the first termination signal to the command of `alibi exec`. A second signal, or the end of
/// the grace period, ends this process, which kills the command.
pub fn forward_signals_to_process(
    controller: UserProcessController,
    has_terminal: bool,
) -> io::Result<()> {
    let handled_signals = TERMINATION_SIGNALS.into_iter().chain(has_terminal.then_some(SIGWINCH));
    let mut signals = Signals::new(handled_signals).context("install signal handlers")?;
    thread::spawn(move || {
        let mut is_terminating = false;
        for signal in &mut signals {
            if signal == SIGWINCH {
                controller.resize(get_window_size());
            } else if std::mem::replace(&mut is_terminating, true) {
                force_exit(signal);
            } else {
                thread::spawn(move || {
                    thread::sleep(GRACE_PERIOD);
                    force_exit(signal);
                });
                controller.send_signal(signal);
            }
        }
    });
    Ok(())
}

fn spawn_grace_timer(controller: RunController, signal: i32) {
    thread::spawn(move || {
        thread::sleep(GRACE_PERIOD);
        while controller.send(ControlCommand::Stop) {
            thread::sleep(STOP_RETRY_INTERVAL);
        }
        force_exit(signal);
    });
}

/// Returns a predicate that is true until SIGHUP, SIGINT or SIGTERM arrives. A second signal
/// terminates the process.
pub fn install_interrupt_handler() -> io::Result<impl Fn() -> bool + Sync> {
    let is_interrupted = Arc::<AtomicBool>::default();
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, is_interrupted.clone())
            .and_then(|_| flag::register(signal, is_interrupted.clone()))
            .context("install signal handlers")?;
    }
    Ok(move || !is_interrupted.load(Ordering::Relaxed))
}

/// Exits even if the main thread is blocked, as in a write to stdout or stderr.
fn force_exit(signal: i32) {
    thread::sleep(FORCED_EXIT_DELAY);
    let _ = crossterm::terminal::disable_raw_mode();
    std::process::exit(128 + signal);
}
