//! A canonical form of a script, for equality comparison.

use super::lexer::{Token, tokenize_script};
use super::parser::ShellWord;

/// Returns a key that is equal for two scripts that differ only in spacing, quoting, or the
/// redirections that agent harnesses add: `< /dev/null` and `2>&1`.
pub fn compute_signature(script: &str) -> String {
    let Some(tokens) = tokenize_script(script) else { return script.trim().into() };
    let mut signature = String::new();
    let mut remaining = &tokens[..];
    loop {
        remaining = match remaining {
            [] => return signature,
            [Token::Operator("<"), Token::Word("/dev/null", _), rest @ ..]
            | [Token::Descriptor("2"), Token::Operator(">&"), Token::Word("1", _), rest @ ..] => {
                rest
            }
            [token, rest @ ..] => {
                append_token(&mut signature, token);
                rest
            }
        };
    }
}

/// A prefix encodes the token's type, so that a quoted `'|'` differs from the operator.
fn append_token(signature: &mut String, token: &Token<'_>) {
    match *token {
        Token::Operator(text) | Token::Descriptor(text) => signature.push_str(text),
        // The signatures of all calls are in memory together, and a body can be a complete file.
        Token::HereDocument(body) => {
            signature.extend(["<", &blake3::hash(body.as_bytes()).to_hex()]);
        }
        Token::Word(raw_text, _) => match ShellWord::from_raw(raw_text) {
            ShellWord { has_expansion: true, .. } => signature.extend(["$", raw_text]),
            ShellWord { text, .. } => signature.extend(["'", &text]),
        },
    }
    signature.push('\0');
}
