//! The token formats that consist of a prefix and a run of characters.

/// The characters of a token's body, besides ASCII letters and digits.
type Punctuation = &'static [u8];
const ALPHANUMERIC: Punctuation = b"";
const UNDERSCORE: Punctuation = b"_";
pub const BASE64_URL: Punctuation = b"_-";
pub const BASE64: Punctuation = b"+/";

/// Whether a token's body can be longer than the `min_length` of its format.
#[derive(Clone, Copy, PartialEq)]
pub enum LengthRule {
    /// The token has an exact length. A longer character sequence is an identifier or encoded data.
    Exact,
    /// Issued tokens have `min_length`, but a longer run is a token too.
    Typical,
    Variable,
}

pub struct TokenFormat {
    pub prefixes: &'static [&'static str],
    pub punctuation: Punctuation,
    /// The minimum length of the body, which excludes the prefix.
    pub min_length: usize,
    pub length_rule: LengthRule,
    /// The prefix also occurs in ordinary words and data, as `sk-` does in `task-`.
    pub is_ambiguous: bool,
}

impl TokenFormat {
    const fn new(
        prefixes: &'static [&'static str],
        punctuation: Punctuation,
        min_length: usize,
        length_rule: LengthRule,
    ) -> Self {
        Self { prefixes, punctuation, min_length, length_rule, is_ambiguous: false }
    }

    const fn mark_ambiguous(self) -> Self {
        Self { is_ambiguous: true, ..self }
    }
}

pub const AWS_KEY_ID_PREFIXES: &[&str] = &["AKIA", "ASIA"];

pub const TOKEN_FORMATS: &[TokenFormat] = &[
    TokenFormat::new(
        &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"],
        ALPHANUMERIC,
        36,
        LengthRule::Typical,
    ),
    TokenFormat::new(&["github_pat_"], UNDERSCORE, 60, LengthRule::Variable),
    TokenFormat::new(&["glpat-"], BASE64_URL, 20, LengthRule::Variable),
    TokenFormat::new(&["sk-ant-", "sk-svcacct-"], BASE64_URL, 32, LengthRule::Variable),
    TokenFormat::new(&["sk-proj-", "sk-or-", "sk-admin-"], BASE64_URL, 32, LengthRule::Variable)
        .mark_ambiguous(),
    TokenFormat::new(&["sk-"], ALPHANUMERIC, 48, LengthRule::Typical).mark_ambiguous(),
    TokenFormat::new(&["sk_live_", "rk_live_"], ALPHANUMERIC, 24, LengthRule::Variable),
    TokenFormat::new(
        &["xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-"],
        BASE64_URL,
        29,
        LengthRule::Variable,
    ),
    TokenFormat::new(AWS_KEY_ID_PREFIXES, ALPHANUMERIC, 16, LengthRule::Exact).mark_ambiguous(),
    TokenFormat::new(&["AIza"], BASE64_URL, 35, LengthRule::Exact).mark_ambiguous(),
    TokenFormat::new(&["ya29."], BASE64_URL, 50, LengthRule::Variable),
    TokenFormat::new(&["hf_"], ALPHANUMERIC, 34, LengthRule::Exact).mark_ambiguous(),
    TokenFormat::new(&["npm_"], ALPHANUMERIC, 36, LengthRule::Exact).mark_ambiguous(),
    TokenFormat::new(&["gsk_"], ALPHANUMERIC, 52, LengthRule::Exact).mark_ambiguous(),
    TokenFormat::new(&["xai-"], ALPHANUMERIC, 80, LengthRule::Typical).mark_ambiguous(),
    TokenFormat::new(&["pypi-AgE"], BASE64_URL, 50, LengthRule::Variable),
];
