//! The UI thread's loop: poll background results, render, wait for input.

use std::io::{self, stdout};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use alibi_recorder::RunStore;
use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{self, Event};
use crossterm::execute;

use crate::action::Action;
use crate::controller::{RunController, WorkspaceCommand};
use crate::jobs::{JobSpawner, LoopEvent};
use crate::keymap::{KeyScope, find_action};
use crate::render::render;
use crate::state::{InitialScreen, State};
use crate::terminal::{
    StdoutTerminal, activate_terminal, initialize_terminal, is_terminal_active, restore_terminal,
};
use crate::update::{handle_input, poll_background};

/// The minimum interval between frames caused by background updates. Input is rendered immediately.
const FRAME_INTERVAL: Duration = Duration::from_millis(33);

/// Runs the TUI until the user quits. The outer error is a failure to open `initial_screen`, and
/// the inner error is a terminal I/O failure.
pub fn run_interface(
    store: RunStore,
    controller: Arc<dyn RunController>,
    initial_screen: InitialScreen,
) -> alibi_view::Result<io::Result<()>> {
    let (sender, receiver) = mpsc::channel();
    let has_color = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let spawner = JobSpawner::new(sender.clone());
    let mut state = State::new(store, controller, spawner, initial_screen, has_color)?;
    tracing::debug!(has_color, "starting the terminal interface");
    let loop_result = initialize_terminal().and_then(|mut terminal| {
        let (resume_sender, resume_receiver) = mpsc::channel();
        thread::spawn(move || read_input(&sender, &resume_receiver));
        run_event_loop(&mut state, &mut terminal, &receiver, &resume_sender)
    });
    let restore_result = restore_terminal();
    state.context.flush_commands();
    Ok(loop_result.and(restore_result))
}

fn is_shell_key(event: &Event) -> bool {
    find_action(event, KeyScope::Run) == Some(Action::RunWorkspaceCommand(WorkspaceCommand::Shell))
}

/// After the key that can open a shell it waits for `resume_receiver`, so that it reads none of that
/// shell's input.
fn read_input(sender: &Sender<LoopEvent>, resume_receiver: &Receiver<()>) -> Option<()> {
    loop {
        let input = event::read();
        let may_open_shell = input.as_ref().is_ok_and(is_shell_key);
        sender.send(LoopEvent::Input(input)).ok()?;
        if may_open_shell {
            resume_receiver.recv().ok()?;
        }
    }
}

/// Gives the terminal to the shell that the last key requested, if any, until that shell exits.
fn run_pending_shell(state: &mut State, terminal: &mut StdoutTerminal) -> io::Result<()> {
    let context = &mut state.context;
    let Some(run) = context.pending_shell.take() else { return Ok(()) };
    restore_terminal()?;
    if let Err(message) = context.controller.run_workspace_command(&run, WorkspaceCommand::Shell) {
        context.show_error(message);
    }
    *terminal = activate_terminal()?;
    Ok(())
}

fn run_event_loop(
    state: &mut State,
    terminal: &mut StdoutTerminal,
    receiver: &Receiver<LoopEvent>,
    resume_sender: &Sender<()>,
) -> io::Result<()> {
    let mut next_frame_time = Instant::now();
    let mut needs_redraw = true;
    while !state.should_quit {
        needs_redraw |= poll_background(state);
        if needs_redraw && Instant::now() >= next_frame_time {
            draw_frame(state, terminal)?;
            next_frame_time = Instant::now() + FRAME_INTERVAL;
            needs_redraw = false;
        }
        let frame_timeout =
            needs_redraw.then(|| next_frame_time.saturating_duration_since(Instant::now()));
        let first_event = match state.screen.poll_timeout().into_iter().chain(frame_timeout).min() {
            Some(timeout) => receiver.recv_timeout(timeout).ok(),
            None => receiver.recv().ok(),
        };
        // Drain the queue before the next frame, so that key repeat cannot build a frame backlog.
        for event in first_event.into_iter().chain(receiver.try_iter()) {
            match event {
                LoopEvent::Input(input) => {
                    let input = input?;
                    handle_input(state, &input);
                    if is_shell_key(&input) {
                        run_pending_shell(state, terminal)?;
                        // The input thread exits only when this loop has.
                        let _ = resume_sender.send(());
                    }
                    next_frame_time = Instant::now();
                }
                LoopEvent::BackgroundUpdate => {}
                LoopEvent::Panic(payload) => panic::resume_unwind(payload),
            }
            needs_redraw = true;
        }
    }
    Ok(())
}

fn draw_frame(state: &mut State, terminal: &mut StdoutTerminal) -> io::Result<()> {
    let mut output = stdout().lock();
    if is_terminal_active() {
        terminal.draw(|frame| render(state, frame))?;
    }
    if std::mem::take(&mut state.context.has_pending_bell) {
        execute!(output, crossterm::style::Print('\x07'))?;
    }
    if let Some(text) = state.context.pending_clipboard.take() {
        execute!(output, CopyToClipboard::to_clipboard_from(text))?;
    }
    Ok(())
}
