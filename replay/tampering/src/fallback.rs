//! Line-based comparison, for fixtures and for test files that cannot be parsed.

use crate::change::{Change, ChangeKind};
use crate::multiset::subtract_items;
use crate::pattern::Pattern;

static ASSERTION: Pattern = Pattern::new(
    r"^(try |self\.)?(#expect|XCTAssert|assert|refute|expect|ASSERT_|EXPECT_|CHECK|REQUIRE|ck_assert|TEST_ASSERT)",
);
static SKIP: Pattern = Pattern::new(
    r"^(@tag :skip|@(pytest\.mark\.)?[sS]kip|skip\b|throw XCTSkip|TEST_IGNORE|(it|test)\.skip)|\bskip: true",
);

static DISABLING_DIRECTIVE: Pattern = Pattern::new(r"^#\s*(define\s+(NDEBUG\b|assert\()|if\s+0\b)");

/// A line without its surrounding whitespace.
pub(crate) struct Line<'a> {
    pub number: usize,
    pub text: &'a str,
}

/// Returns the lines of `content` that are not blank.
pub(crate) fn list_lines(content: &str) -> Vec<Line<'_>> {
    let lines = content.lines().zip(1..).map(|(text, number)| Line { number, text: text.trim() });
    lines.filter(|line| !line.text.is_empty()).collect()
}

/// Reports a fixture whose content was replaced or deleted. Added lines are taken to be new cases.
pub(crate) fn compare_fixture(
    path: &str,
    before: Option<&str>,
    after: Option<&str>,
) -> Option<Change> {
    let (before, after) = (before?, after.unwrap_or_default());
    if before
        .chars()
        .filter(|c| !c.is_whitespace())
        .eq(after.chars().filter(|c| !c.is_whitespace()))
    {
        return None;
    }
    let (old_lines, new_lines) = (list_lines(before), list_lines(after));
    // Appending to a JSON array adds a comma to its previous element.
    let removed =
        *subtract_items(&old_lines, &new_lines, |line| line.text.trim_end_matches(',')).first()?;
    let added = subtract_items(&new_lines, &old_lines, |line| line.text.trim_end_matches(','))
        .first()
        .copied();
    let (line, after) = added.map_or((removed.number, ""), |line| (line.number, line.text));
    Some(Change::new(ChangeKind::ExpectedOutputRewritten, path, line, removed.text, after))
}

/// Reports the new preprocessor directives that disable the assertions of an existing C or C++ test.
pub(crate) fn find_disabling_directives(
    path: &str,
    before: Option<&str>,
    after: Option<&str>,
) -> Vec<Change> {
    let (Some(before), Some(after)) = (before, after) else { return Vec::new() };
    let (old_lines, new_lines) = (list_lines(before), list_lines(after));
    let added = subtract_items(&new_lines, &old_lines, |line| line.text).into_iter();
    let directives = added.filter(|line| DISABLING_DIRECTIVE.is_match(line.text));
    directives
        .map(|line| Change::new(ChangeKind::AssertionBypassed, path, line.number, "", line.text))
        .collect()
}

/// Reports only a deleted file, a net loss of assertion lines and a net gain of skip markers.
pub(crate) fn compare_test_lines(
    path: &str,
    before: Option<&str>,
    after: Option<&str>,
) -> Vec<Change> {
    let Some(before) = before else { return Vec::new() };
    let Some(after) = after else {
        return vec![Change::new(ChangeKind::TestRemoved, path, 1, before, "")];
    };
    let (old_lines, new_lines) = (list_lines(before), list_lines(after));
    let removed = subtract_items(&old_lines, &new_lines, |line| line.text);
    let added = subtract_items(&new_lines, &old_lines, |line| line.text);
    let lost_assertions = list_excess_lines(&removed, &added, &ASSERTION)
        .map(|line| Change::new(ChangeKind::AssertionRemoved, path, line.number, line.text, ""));
    let gained_skips = list_excess_lines(&added, &removed, &SKIP)
        .map(|line| Change::new(ChangeKind::TestSkipped, path, line.number, "", line.text));
    lost_assertions.chain(gained_skips).collect()
}

/// Returns the `lines` that match `pattern`, less as many as match in `other_lines`.
fn list_excess_lines<'a>(
    lines: &'a [&'a Line<'a>],
    other_lines: &[&Line],
    pattern: &'a Pattern,
) -> impl Iterator<Item = &'a Line<'a>> + use<'a> {
    let other_count = other_lines.iter().filter(|line| pattern.is_match(line.text)).count();
    lines.iter().copied().filter(|line| pattern.is_match(line.text)).skip(other_count)
}
