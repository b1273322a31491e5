//! Sends input to the TUI, and renders it into memory.

use std::time::{Duration, Instant};

use alibi_schemas::text::is_control_character;
use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::text::Span;

use crate::render::render;
use crate::state::State;
use crate::update::{handle_input, poll_background};

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(3);
/// The texts that the screen shows while a background job is running.
const BUSY_INDICATORS: [&str; 5] =
    ["Reading…", "reading…", "searching…", "exporting…", "finding the cause…"];

pub struct UiDriver {
    pub state: State,
    /// The terminal's width and height.
    pub size: (u16, u16),
}

impl UiDriver {
    /// `\r` is Enter, `\x1b` is Esc, `↑` is Up, and other control characters are Ctrl combinations.
    pub fn send_keys(&mut self, keys: &str) -> &mut Self {
        let build_control_key =
            |character| KeyEvent::new(KeyCode::Char(character), KeyModifiers::CONTROL);
        for character in keys.chars() {
            let key = match character {
                '\r' => KeyCode::Enter.into(),
                '\x1b' => KeyCode::Esc.into(),
                '↑' => KeyCode::Up.into(),
                // crossterm reports Ctrl-] as Ctrl-5.
                '\x1d' => build_control_key('5'),
                ..' ' => build_control_key((character as u8 + 0x60).into()),
                character => KeyCode::Char(character).into(),
            };
            handle_input(&mut self.state, &Event::Key(key));
        }
        self
    }

    pub fn click_at(&mut self, column: u16, row: u16) -> &mut Self {
        let kind = MouseEventKind::Down(MouseButton::Left);
        let event = MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE };
        handle_input(&mut self.state, &Event::Mouse(event));
        self
    }

    pub fn take_clipboard(&mut self) -> String {
        self.state.context.pending_clipboard.take().unwrap()
    }

    /// Renders one frame, and asserts that no cell contains a control character.
    pub fn render_buffer(&mut self) -> Buffer {
        poll_background(&mut self.state);
        let (width, height) = self.size;
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| render(&self.state, frame)).unwrap();
        let buffer = terminal.backend().buffer().clone();
        assert!(buffer.content().iter().all(|cell| !cell.symbol().contains(is_control_character)));
        buffer
    }

    pub fn render_text(&mut self) -> String {
        let buffer = self.render_buffer();
        let mut text = String::new();
        for row in buffer.content().chunks(buffer.area.width.into()) {
            let mut line = String::new();
            let mut follows_wide_character = false;
            for cell in row {
                // A wide character covers the next cell.
                if !follows_wide_character {
                    line.push_str(cell.symbol());
                }
                follows_wide_character = Span::raw(cell.symbol()).width() == 2;
            }
            text.extend([line.trim_end(), "\n"]);
        }
        text
    }

    #[track_caller]
    fn wait_until(&mut self, description: &str, predicate: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            let screen = self.render_text();
            if predicate(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "timed out waiting for {description:?}:\n{screen}");
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, expected: &str) -> String {
        self.wait_until(expected, |screen| screen.contains(expected))
    }

    #[track_caller]
    pub fn wait_until_idle(&mut self) -> String {
        self.wait_until("background jobs to finish", |screen| {
            !BUSY_INDICATORS.iter().any(|indicator| screen.contains(indicator))
        })
    }
}
