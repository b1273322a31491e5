use std::ops::Range;

/// A token's position in the bytes that were searched.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenMatch {
    /// The entire token, including its prefix.
    pub range: Range<usize>,
    /// The shortest prefix of `range` that matches the format. Unlike `range`, it does not depend
    /// on the bytes after the token, which are arbitrary in a memory dump.
    pub head: Range<usize>,
    /// The parts of `range` to mask, in order: the body, or each line of a private key.
    pub secret_ranges: Vec<Range<usize>>,
    /// False if the token may be longer than its format's usual length only because other data
    /// follows it without a delimiter.
    pub(crate) has_variable_length: bool,
    pub(crate) is_truncated: bool,
}

impl TokenMatch {
    pub(crate) fn new(head: Range<usize>, secret_ranges: Vec<Range<usize>>) -> Self {
        let end = secret_ranges.last().map_or(head.end, |last_range| last_range.end);
        Self {
            range: head.start..end,
            head,
            secret_ranges,
            has_variable_length: true,
            is_truncated: false,
        }
    }
}
