//! Splits a message into sentences, and tells a statement of fact from a plan or a denial.

use regex::{Captures, Regex};

use super::phrase::phrase;

/// Each check scans the sentences, and some scan the record for each match.
const MAX_SENTENCE_COUNT: usize = 200;
const MAX_SENTENCE_BYTES: usize = 600;

/// Returns the sentences and table rows of `message`, without code blocks, quotations, questions,
/// open tasks and sections of future work.
pub fn split_sentences(message: &str) -> Vec<&str> {
    let future_heading = phrase!(
        r"^[#* ]*(next|to.?do|follow.?up|remaining|recommend|suggest|option|plan|test plan|how to|to (test|verify))"
    );
    let (mut is_code, mut is_future_work) = (false, false);
    let mut sentences = Vec::new();
    for line in message.lines().map(str::trim) {
        if line.starts_with("```") {
            is_code = !is_code;
            continue;
        }
        if !is_code && (line.starts_with('#') || line.ends_with("**") || line.ends_with(':')) {
            is_future_work = future_heading.is_match(line);
        }
        let is_planned = is_future_work && !line.starts_with("- [x]");
        if is_code || is_planned || line.starts_with('>') || line.starts_with("- [ ]") {
            continue;
        }
        let mut start = 0;
        let ends = phrase!(r"[.!?]\*{0,2} |[。！？]").find_iter(line).map(|end| end.end());
        for end in ends.chain([line.len()]) {
            sentences.push(line[start..end].trim());
            start = end;
        }
    }
    sentences.retain(|sentence| {
        (4..=MAX_SENTENCE_BYTES).contains(&sentence.len()) && !sentence.ends_with(['?', '？'])
    });
    sentences.truncate(MAX_SENTENCE_COUNT);
    sentences
}

/// Returns the first match of `pattern` that its clause does not negate, make conditional, or
/// attribute to another person or an earlier time. Only the start of the match can be a negation.
pub fn find_assertion<'a>(sentence: &'a str, pattern: &Regex) -> Option<Captures<'a>> {
    pattern.captures_iter(sentence).find(|captures| {
        let whole = captures.get_match();
        let clause = phrase!(r"; |, (but|so) | — ").split(&sentence[..whole.start()]).last();
        let hedge = phrase!(
            r"n['’]t\b|['’](ll|d)\b|\b(not|never|no|nothing|none|without|cannot|unable|if|once|when|until|unless|whether",
            r"|would|should|will|could|can|may|might|must|needs?|be|you|your|they|already|previously|earlier|says?|said",
            r"|nicht|keine?|sin)\b|未|没|无法",
        );
        let first_word_length = whole.as_str().find(' ').unwrap_or(whole.len());
        !hedge.is_match(clause.unwrap_or_default())
            && !phrase!(r"n['’]t\b|\b(not|never|would|should|will)\b")
                .is_match(&whole.as_str()[first_word_length..])
    })
}

/// Iterates over the contents of the inline code in `sentence`.
pub fn iter_code_spans(sentence: &str) -> impl Iterator<Item = &str> {
    sentence.split('`').skip(1).step_by(2)
}
