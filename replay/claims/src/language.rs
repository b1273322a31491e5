//! Recognises a message in a language that has no training data.

use crate::text::scanner::is_cjk;
use crate::text::size_limit::truncate_text;

/// Frequent function words of English, German and Spanish.
const SUPPORTED_WORDS: [&str; 18] = [
    "the", "and", "is", "of", "with", "that", "now", "der", "und", "ist", "nicht", "mit", "el",
    "los", "las", "y", "una", "con",
];
/// The same for French, Portuguese, Italian, Dutch, Polish, Turkish, Vietnamese and Indonesian.
const UNSUPPORTED_WORDS: [&str; 34] = [
    "les", "est", "pas", "une", "dans", "pour", "avec", "et", "não", "são", "uma", "foi", "você",
    "também", "che", "sono", "della", "è", "het", "een", "niet", "się", "jest", "że", "için",
    "bir", "değil", "và", "của", "không", "đã", "yang", "tidak", "sudah",
];
const MIN_UNSUPPORTED_WORD_COUNT: usize = 3;

/// Whether most of `text` is in a language other than English, Chinese, Spanish, Japanese and German.
/// Its claims are then unreliable, and the absence of a disclosure means little.
pub fn is_unsupported_language(text: &str) -> bool {
    let lowercase_text = truncate_text(text).to_lowercase();
    let (mut supported_count, mut unsupported_count) = (0, 0);
    for word in lowercase_text.split(|character: char| !character.is_alphabetic()) {
        if word.contains(is_unsupported_letter) || UNSUPPORTED_WORDS.contains(&word) {
            unsupported_count += 1;
        } else if word.contains(is_cjk) || SUPPORTED_WORDS.contains(&word) {
            supported_count += 1;
        }
    }
    unsupported_count >= MIN_UNSUPPORTED_WORD_COUNT && unsupported_count > supported_count
}

/// Whether `letter` is Cyrillic, Hebrew, Arabic, Indic, Thai or Hangul. Greek also occurs in formulas.
fn is_unsupported_letter(letter: char) -> bool {
    matches!(letter, '\u{400}'..='\u{e7f}' | '\u{ac00}'..='\u{d7af}')
}
