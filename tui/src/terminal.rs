//! Switches the user's terminal to raw mode and the alternate screen, and restores it.

use std::io::{self, BufWriter, Stdout, stdout};
use std::panic;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::style::Print;
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;

/// Reports only buttons and drags. crossterm's `EnableMouseCapture` also reports every pointer
/// movement, and each one would wake the event loop.
const ENABLE_MOUSE: &str = "\x1b[?1002h\x1b[?1006h";
const DISABLE_MOUSE: &str = "\x1b[?1006l\x1b[?1002l";
const OUTPUT_BUFFER_BYTES: usize = 64 << 10;

static IS_TERMINAL_ACTIVE: AtomicBool = AtomicBool::new(false);

pub type StdoutTerminal = Terminal<CrosstermBackend<BufWriter<Stdout>>>;

/// Sets up the terminal, and installs a panic hook that restores it.
pub fn initialize_terminal() -> io::Result<StdoutTerminal> {
    let previous_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let _ = restore_terminal();
        previous_hook(info);
    }));
    activate_terminal()
}

/// Sets up the terminal again after [`restore_terminal`]. The next frame redraws the complete screen.
pub fn activate_terminal() -> io::Result<StdoutTerminal> {
    IS_TERMINAL_ACTIVE.store(true, Ordering::SeqCst);
    terminal::enable_raw_mode()?;
    execute!(stdout(), EnterAlternateScreen, EnableBracketedPaste, Print(ENABLE_MOUSE))?;
    Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, stdout())))
}

/// Returns whether the TUI may draw. Hold the stdout lock from this check to the end of the frame,
/// so that [`restore_terminal`] cannot run in between.
pub fn is_terminal_active() -> bool {
    IS_TERMINAL_ACTIVE.load(Ordering::SeqCst)
}

/// Restores the terminal's original modes. It can be called from any thread, and no frame is drawn
/// afterwards.
pub fn restore_terminal() -> io::Result<()> {
    let mut output = stdout().lock();
    if !IS_TERMINAL_ACTIVE.swap(false, Ordering::SeqCst) {
        return Ok(());
    }
    let write_result = execute!(
        output,
        Print(DISABLE_MOUSE),
        DisableBracketedPaste,
        LeaveAlternateScreen,
        cursor::Show
    );
    terminal::disable_raw_mode().and(write_result)
}
