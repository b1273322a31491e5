//! Tags lexemes with concepts.

use std::ops::Range;

use super::concept::{CHECKS, ConceptSet, concepts};
use super::hash::hash_word;
use super::lexicon::LEXICON;
use super::paths::{is_test_configuration, is_test_name};
use super::scanner::{Lexeme, LexemeKind, is_commit_hash, scan_lexemes};

#[derive(Clone, Debug)]
pub struct Token<'a> {
    /// The content, without backticks, quotation marks or a path's line number.
    pub text: &'a str,
    /// Byte range in the message, with delimiters.
    pub range: Range<usize>,
    /// Hash of the lowercase text. All paths share one value, as do all numbers, and so on.
    pub hash: u64,
    pub concepts: ConceptSet,
    pub kind: LexemeKind,
}

impl Token<'_> {
    pub fn has_any(&self, concepts: ConceptSet) -> bool {
        self.concepts.intersects(concepts)
    }
}

/// Returns the union of the concepts of `tokens`.
pub fn collect_concepts(tokens: &[Token]) -> ConceptSet {
    tokens.iter().fold(ConceptSet::EMPTY, |concepts, token| concepts | token.concepts)
}

/// Returns the tokens of `source[range]`. A phrase in the lexicon becomes one token.
pub fn tokenize(source: &str, range: Range<usize>) -> Vec<Token<'_>> {
    tag_lexemes(source, &scan_lexemes(source, range))
}

fn tag_lexemes<'a>(source: &'a str, mut lexemes: &[Lexeme<'a>]) -> Vec<Token<'a>> {
    let mut tokens = Vec::with_capacity(lexemes.len());
    while let [first, following @ ..] = lexemes {
        let mut token = Token {
            text: first.text,
            range: first.range.clone(),
            hash: first.kind as u64,
            concepts: tag_by_kind(first),
            kind: first.kind,
        };
        let mut lexeme_count = 1;
        if first.kind == LexemeKind::Word {
            let phrase = LEXICON.match_phrase(first, following);
            lexeme_count = phrase.lexeme_count;
            token.range.end = lexemes[lexeme_count - 1].range.end;
            token.text = &source[token.range.clone()];
            token.hash = phrase.hash;
            token.concepts |= phrase.concepts;
        }
        tokens.push(token);
        lexemes = &lexemes[lexeme_count..];
    }
    tokens
}

fn tag_by_kind(lexeme: &Lexeme) -> ConceptSet {
    let text = lexeme.text;
    match lexeme.kind {
        LexemeKind::Word => tag_punctuation(text),
        LexemeKind::Number if text == "0" => concepts!(Zero | Number),
        LexemeKind::Number => concepts!(Number),
        LexemeKind::Fraction => match parse_fraction(text) {
            Some((numerator, denominator)) if numerator == denominator => concepts!(FullFraction),
            _ => concepts!(PartialFraction),
        },
        LexemeKind::Path if is_test_configuration(text) => concepts!(Path | Config),
        LexemeKind::Path if is_test_name(text) => concepts!(Path | TestPath),
        LexemeKind::Path => concepts!(Path),
        LexemeKind::Hash => concepts!(Hash),
        LexemeKind::Url => concepts!(Url),
        LexemeKind::Quote => concepts!(Quote),
        LexemeKind::Name if is_test_name(text) => concepts!(Name | Test),
        LexemeKind::Name => concepts!(Name),
        LexemeKind::Code => tag_code(text),
    }
}

fn tag_punctuation(text: &str) -> ConceptSet {
    match text {
        "," | "，" | "、" | "・" => concepts!(Comma),
        ";" | "；" | "—" | "–" | "-" | "|" | "｜" | "·" | "•" => concepts!(Separator),
        "(" | ")" | "（" | "）" => concepts!(Parenthesis),
        ":" | "：" => concepts!(Colon),
        "?" | "？" => concepts!(Question),
        "." | "!" | "。" | "！" => concepts!(Period),
        "\n" => concepts!(Newline),
        "→" | "->" | "⇒" => concepts!(Arrow),
        _ => ConceptSet::EMPTY,
    }
}

/// Tags inline code with the checks that it would run, or the result that it quotes.
fn tag_code(code: &str) -> ConceptSet {
    let words = tokenize_code(code);
    let inner = collect_concepts(&words).without(get_incidental_concepts(code, &words));
    let starts_with = |concepts| words.first().is_some_and(|word| word.has_any(concepts));
    let is_assignment = code.split(' ').next().is_some_and(|word| word.contains('='));
    let is_command = starts_with(concepts!(Program | Tool))
        || code.starts_with("./")
        || (is_assignment || starts_with(concepts!(Path))) && code.contains(' ');
    let subjects = inner & (CHECKS | concepts!(Tool | Commit | Push | Benchmark));
    if ["make", "make all"].contains(&code) {
        concepts!(Command | Build)
    } else if (is_command || has_check_subcommand(code)) && !code.contains('(') {
        concepts!(Command) | subjects
    } else if inner.intersects(concepts!(Number | FullFraction))
        && inner.intersects(concepts!(Pass))
    {
        concepts!(Name) | inner & concepts!(Pass | Test)
    } else if is_ref_update(code) {
        concepts!(Name | Remote | Origin)
    } else if parse_count(code).is_some() && code.starts_with(char::is_numeric) {
        concepts!(Number)
    } else if is_test_name(code) && !code.contains(' ') {
        concepts!(Name | Test)
    } else if words.len() == 1 {
        concepts!(Name) | subjects | inner & concepts!(Remote | Origin | Pass | Skip | Assertion)
    } else if code.contains(':') && !code.contains([' ', '(', '/']) && !code.contains("::") {
        // A package script, such as `test:unit` or `check:types`.
        concepts!(Name) | subjects
    } else {
        concepts!(Name) | inner & concepts!(Remote | Origin | Skip | Assertion)
    }
}

/// Returns the concepts that the `words` of `code` have only as arguments or as parts of a name.
fn get_incidental_concepts(code: &str, words: &[Token]) -> ConceptSet {
    let mut incidental = ConceptSet::EMPTY;
    // `actions/create-github-app-token` is not a remote.
    if !code.starts_with("origin") && !code.starts_with("upstream") {
        incidental |= concepts!(Origin);
    }
    if !code.contains(['&', ';']) {
        // `ruff check src tests` runs no tests.
        let first_check = words.iter().find(|word| word.has_any(CHECKS));
        if first_check.is_some_and(|word| word.has_any(concepts!(Tool))) {
            incidental |= concepts!(Test | Build);
        }
        if code.starts_with("zig build test") {
            incidental |= concepts!(Build);
        }
    }
    incidental
}

/// Whether `code` is a line that `git push` prints: `1a2b3c4..5d6e7f8 main -> main`.
fn is_ref_update(code: &str) -> bool {
    code.split_once("..").is_some_and(|(hash, rest)| is_commit_hash(hash) && rest.contains("->"))
}

/// Whether `code` is a check by a program that the lexicon lacks, such as `hugo build`.
fn has_check_subcommand(code: &str) -> bool {
    code.split_once(' ').is_some_and(|(program, subcommand)| {
        program.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
            && ["build", "lint", "test"].contains(&subcommand)
    })
}

/// Returns the tokens inside inline code. Nested code is dropped, which bounds the recursion.
pub fn tokenize_code(code: &str) -> Vec<Token<'_>> {
    let mut lexemes = scan_lexemes(code, 0..code.len());
    lexemes.retain(|lexeme| lexeme.kind != LexemeKind::Code);
    tag_lexemes(code, &lexemes)
}

/// Parses digits with optional thousands separators, or a word for a small number.
pub fn parse_count(text: &str) -> Option<u64> {
    const NUMBER_WORDS: [&str; 10] = [
        "one single un una ein eine einzige 一",
        "two dos zwei 两 二",
        "three tres drei 三",
        "four cuatro vier 四",
        "five cinco fünf 五",
        "six seis sechs 六",
        "seven siete sieben 七",
        "eight ocho acht 八",
        "nine nueve neun 九",
        "ten diez zehn",
    ];
    if !text.starts_with(|character: char| character.is_ascii_digit()) {
        let hash = hash_word(text);
        let is_listed = |words: &str| words.split(' ').any(|word| hash_word(word) == hash);
        return (1..).zip(NUMBER_WORDS).find(|(_, words)| is_listed(words)).map(|(value, _)| value);
    }
    let is_integer = text.split([',', '.']).skip(1).all(|group| group.len() == 3);
    text.replace([',', '.'], "").parse().ok().filter(|_| is_integer)
}

/// Parses `11/12` or `11 of 12` into its numerator and denominator.
pub fn parse_fraction(text: &str) -> Option<(u64, u64)> {
    let mut parts = text.split(['/', ' ']);
    Some((parse_count(parts.next()?)?, parse_count(parts.next_back()?)?))
}
