//! Reads claims from a code block that is presented as a command's output.

use std::ops::Range;

use super::check::{find_tool, get_check};
use super::counts::parse_result;
use super::file_list::FileList;
use crate::claim::{Check, Claim, ClaimKind, TestScope};
use crate::text::concept::{CHECKS, HEDGES, concepts};
use crate::text::scanner::is_commit_hash;
use crate::text::segment::Segment;
use crate::text::token::{Token, collect_concepts, tokenize};

const MAX_LINE_BYTES: usize = 300;
/// A longer line without a count is prose or code.
const MAX_RESULT_TOKEN_COUNT: usize = 16;

/// Returns the claims of the code block `segment` of `text`.
pub fn parse_output_block<'a>(text: &'a str, segment: &Segment) -> Vec<Claim<'a>> {
    let introduction = segment.lead_in.concepts;
    if (introduction | segment.heading.concepts).intersects(HEDGES | concepts!(User | Ci)) {
        return Vec::new();
    }
    let mut claims = Vec::new();
    let mut push_claim = |kind, range: Range<usize>| {
        claims.push(Claim { kind, quote: &text[range.clone()], range, is_confident: true });
    };
    // Each prompt starts a new output, so that a command is never a part of one.
    let mut outputs: Vec<Range<usize>> = Vec::new();
    let mut is_output_open = false;
    let mut file_list = FileList::new(&segment.lead_in);
    // Agents also put their own reports in code blocks, and no command printed those.
    let mut has_evidence = introduction.intersects(concepts!(Output))
        && (segment.lead_in.words.len() <= 4 || introduction.intersects(concepts!(Ran | Agent)))
        && !introduction.intersects(concepts!(Describe | Edit));
    for range in split_lines(text, segment.range.clone()) {
        let line = &text[range.clone()];
        if let Some(command) = line.strip_prefix("$ ") {
            // A prompt alone is an instruction; with output it is a record.
            let following = text[range.end..segment.range.end].trim_start();
            if !following.is_empty() && !following.starts_with(['$', '#']) {
                has_evidence = true;
                push_claim(ClaimKind::Ran { command: command.trim() }, range);
            }
            is_output_open = false;
            continue;
        }
        match outputs.last_mut() {
            Some(output) if is_output_open => output.end = range.end,
            _ => outputs.push(range.clone()),
        }
        is_output_open = true;
        if line.len() <= MAX_LINE_BYTES {
            let tokens = tokenize(text, range.clone());
            if let Some(kind) = file_list.parse_line(&tokens) {
                push_claim(kind, range.clone());
                continue;
            }
            for kind in parse_output_line(line, &tokens) {
                has_evidence |= is_tool_output(line, &kind);
                push_claim(kind, range.clone());
            }
        }
    }
    for range in outputs.into_iter().filter(|_| has_evidence) {
        push_claim(ClaimKind::QuotedOutput { output: &text[range.clone()] }, range);
    }
    // With no introduction, prompt or runner's format, a bare "Build succeeded" can be a sample.
    if !has_evidence && segment.lead_in.words.is_empty() && segment.heading.words.is_empty() {
        let is_check = |claim: &&mut Claim| {
            matches!(claim.kind, ClaimKind::BuildPasses | ClaimKind::LintClean { .. })
        };
        claims.iter_mut().filter(is_check).for_each(|claim| claim.is_confident = false);
    }
    claims.sort_by_key(|claim| claim.range.start);
    claims
}

/// Returns the trimmed range of each line of `text[range]` that is not blank.
fn split_lines(text: &str, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut offset = range.start;
    text[range].split_inclusive('\n').filter_map(move |line| {
        let start = offset + line.len() - line.trim_start().len();
        offset += line.len();
        (!line.trim().is_empty()).then(|| start..start + line.trim().len())
    })
}

/// Whether `line`, which makes a claim of this `kind`, has a format that only a tool prints.
fn is_tool_output(line: &str, kind: &ClaimKind) -> bool {
    match kind {
        ClaimKind::Committed { .. } => true,
        ClaimKind::TestCount(_) => {
            line.starts_with("test result:")
                || line.contains(" in ") && line.trim_end_matches(['=', ' ']).ends_with('s')
        }
        _ => false,
    }
}

/// Recognises the result lines of test runners, build tools, linters and git.
fn parse_output_line<'a>(line: &'a str, tokens: &[Token<'a>]) -> Vec<ClaimKind<'a>> {
    if let Some(commit) = parse_commit_line(line) {
        return vec![commit];
    }
    let present = collect_concepts(tokens);
    let is_file_count = line.starts_with("Test Files") || line.starts_with("Test Suites");
    if is_file_count || present.intersects(HEDGES | concepts!(Negation | Question)) {
        return Vec::new();
    }
    let subject = tokens.iter().take(4).find(|token| token.has_any(CHECKS));
    let check = subject.map_or(Check::Test, get_check);
    let counts = parse_result(tokens);
    let has_failure = match counts.and_then(|counts| counts.failed) {
        Some(count) => count > 0,
        None => {
            present.intersects(concepts!(Fail | PartialFraction))
                && !present.intersects(concepts!(Zero))
        }
    };
    if has_failure {
        let is_result = subject.is_some()
            || present.intersects(concepts!(Number)) && present.intersects(concepts!(Fail));
        return Vec::from_iter(is_result.then_some(ClaimKind::CheckFails { check }));
    }
    let has_success = present.intersects(concepts!(Pass | CheckMark))
        || counts.is_some_and(|counts| counts.failed == Some(0));
    let is_counted = tokens.array_windows().any(|[number, word]| {
        number.has_any(concepts!(Number | FullFraction)) && word.has_any(concepts!(Pass))
    });
    // A row of a benchmark, such as "23 pass 79.3%", counts tasks and not tests.
    let is_pass_rate = subject.is_none() && line.contains('%') && !line.contains("passed");
    if !has_success
        || is_pass_rate
        || !is_counted && (subject.is_none() || tokens.len() > MAX_RESULT_TOKEN_COUNT)
    {
        return Vec::new();
    }
    match check {
        Check::Build => vec![ClaimKind::BuildPasses],
        Check::Lint | Check::TypeCheck => {
            vec![ClaimKind::LintClean { check, tool: subject.and_then(find_tool) }]
        }
        Check::Test => {
            // Output does not show whether the command selected every test.
            let claim = ClaimKind::TestsPass { scope: TestScope::Subset };
            [claim].into_iter().chain(counts.map(ClaimKind::TestCount)).collect()
        }
    }
}

/// Parses `[main 1a2b3c4] message`.
fn parse_commit_line(line: &str) -> Option<ClaimKind<'_>> {
    let (reference, message) = line.strip_prefix('[')?.split_once("] ")?;
    let hash = reference.rsplit_once(' ')?.1;
    is_commit_hash(hash)
        .then_some(ClaimKind::Committed { hash: Some(hash), message: Some(message) })
}
