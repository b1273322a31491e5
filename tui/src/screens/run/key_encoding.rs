//! Encodes the user's input as the bytes that an xterm would send.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use terminput::Encoding;
use vt100::Screen;

/// Ctrl-].
pub const DETACH_KEY: &[u8] = b"\x1d";
pub const ESCAPE_KEY: &[u8] = b"\x1b";
const MAX_SEQUENCE_BYTES: usize = 16;

/// Encodes `event` for the input modes that the sandbox's program has set on `screen`. Returns no
/// bytes for an event that has no encoding.
pub fn encode_input(event: &Event, screen: &Screen) -> Vec<u8> {
    match event {
        Event::Key(key) => encode_key(key, screen.application_cursor()).unwrap_or_default(),
        // Remove escapes, so that the pasted text cannot contain the end-of-paste sequence.
        Event::Paste(text) if screen.bracketed_paste() => {
            format!("\x1b[200~{}\x1b[201~", text.replace('\x1b', "")).into()
        }
        Event::Paste(text) => text.clone().into(),
        _ => Vec::new(),
    }
}

fn encode_key(key: &KeyEvent, is_application_cursor_mode: bool) -> Option<Vec<u8>> {
    // terminput encodes only key presses, and only these modifiers.
    let mut modifiers =
        key.modifiers & (KeyModifiers::SHIFT | KeyModifiers::ALT | KeyModifiers::CONTROL);
    // terminput's control-character arithmetic assumes ASCII.
    if matches!(key.code, KeyCode::Char(character) if !character.is_ascii()) {
        modifiers.remove(KeyModifiers::CONTROL);
    }
    let key_press = Event::Key(KeyEvent::new(key.code, modifiers));
    let event = terminput_crossterm::to_terminput(key_press).ok()?;
    let mut bytes = vec![0; MAX_SEQUENCE_BYTES];
    let length = event.encode(&mut bytes, Encoding::Xterm).ok()?;
    bytes.truncate(length);

    // terminput does not implement DECCKM, in which unmodified cursor keys use SS3 instead of CSI.
    if is_application_cursor_mode
        && let [0x1b, introducer @ b'[', b'A'..=b'D' | b'F' | b'H'] = &mut bytes[..]
    {
        *introducer = b'O';
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_encoded_as_xterm_sequences() {
        use KeyCode::*;
        for (code, modifiers, expected) in [
            (Char('a'), KeyModifiers::NONE, "a"),
            (Char('A'), KeyModifiers::SHIFT, "A"),
            (Char('É'), KeyModifiers::SHIFT, "É"),
            (Char('日'), KeyModifiers::NONE, "日"),
            (Char('ÿ'), KeyModifiers::CONTROL, "ÿ"),
            (Char('c'), KeyModifiers::CONTROL, "\x03"),
            (Char(' '), KeyModifiers::CONTROL, "\0"),
            (Char('5'), KeyModifiers::CONTROL, "\x1d"),
            (Char('b'), KeyModifiers::ALT, "\x1bb"),
            (Char('b'), KeyModifiers::ALT | KeyModifiers::CONTROL, "\x1b\x02"),
            (Enter, KeyModifiers::NONE, "\r"),
            (Enter, KeyModifiers::ALT, "\x1b\r"),
            (Tab, KeyModifiers::NONE, "\t"),
            (BackTab, KeyModifiers::SHIFT, "\x1b[Z"),
            (Backspace, KeyModifiers::NONE, "\x7f"),
            (Esc, KeyModifiers::NONE, "\x1b"),
            (Up, KeyModifiers::NONE, "\x1b[A"),
            (Up, KeyModifiers::SHIFT, "\x1b[1;2A"),
            (Right, KeyModifiers::ALT, "\x1b[1;3C"),
            (Left, KeyModifiers::CONTROL, "\x1b[1;5D"),
            (Home, KeyModifiers::NONE, "\x1b[H"),
            (Delete, KeyModifiers::NONE, "\x1b[3~"),
            (PageDown, KeyModifiers::NONE, "\x1b[6~"),
            (F(1), KeyModifiers::NONE, "\x1bOP"),
            (F(12), KeyModifiers::NONE, "\x1b[24~"),
        ] {
            let bytes = encode_key(&KeyEvent::new(code, modifiers), false);
            assert_eq!(bytes.as_deref(), Some(expected.as_bytes()), "{modifiers:?} {code:?}");
        }
    }

    #[test]
    fn encoding_follows_the_programs_terminal_modes() {
        let mut parser = vt100::Parser::default();
        parser.process(b"\x1b[?1h\x1b[?2004h");
        let encode = |event| encode_input(&event, parser.screen());
        assert_eq!(encode(Event::Key(KeyCode::End.into())), b"\x1bOF");
        assert_eq!(encode(Event::Key(KeyEvent::new(KeyCode::Up, KeyModifiers::ALT))), b"\x1b[1;3A");
        assert_eq!(encode(Event::Paste("a\x1b[201~b".into())), b"\x1b[200~a[201~b\x1b[201~");
    }
}
