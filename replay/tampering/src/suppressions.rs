//! Finds the edits that make a linter, a type checker, a compiler or a coverage gate accept more.
//!
//! The comparison is by line, with no parser, so it needs no child process.

use foldhash::HashSet;

use crate::change::{Change, ChangeKind, FileVersions};
use crate::fallback::{Line, list_lines};
use crate::multiset::subtract_items;
use crate::path_kind::{PathKind, classify_path};
use crate::pattern::Pattern;

const MAX_CONTENT_BYTES: usize = 1 << 20;

static CONFIGURATION_PATH: Pattern = Pattern::new(
    r"(?x) (^|/) (\.?(ruff|clippy|rustfmt)\.toml | \.flake8 | \.?mypy\.ini | \.?pylintrc | pyrightconfig\.json | \.coveragerc
    | [jt]sconfig[\w.-]*\.json | \.eslintrc(\.\w+)? | eslint\.config\.\w+ | biome\.jsonc? | \.oxlintrc\.json | next\.config\.\w+
    | \.golangci\.\w+ | \.rubocop\.yml | phpstan\.neon(\.dist)? | \.clang-tidy | \.shellcheckrc | [^/]+\.(mk|csproj)
    | ([^/]*[-_])?(lint|build|check|typecheck|verify|ci)([-_][^/]*)?\.sh)$",
);
static IGNORE_FILE_PATH: Pattern = Pattern::new(r"(^|/)\.(eslint|prettier|stylelint)ignore$");
static DIRECTIVE: Pattern = Pattern::new(
    r"(?x) \#\s*((flake8|ruff):\s*)?noqa\b | \#\s*(type|pyright|ty):\s*ignore | \#\s*mypy:\s*(ignore-errors|disable)
    | \#\s*(pylint|rubocop):\s*(disable|skip-file) | \#\s*nosec\b | \#\s*pragma:\s*no\ cover | \#\s*shellcheck\ disable
    | (//|/\*)\s*((es|ox)lint-disable|biome-ignore|@ts-(ignore|nocheck|expect-error)|nolint|NOLINT|lint:ignore
        |(istanbul|c8|v8)\ ignore|@phpstan-ignore|phpcs:(ignore|disable))
    | ^\#!?\[allow\( | ^@Suppress(Warnings)?\( | ^\#\s*pragma\s+((GCC|clang)\ diagnostic\ ignored|warning\s*\(?\s*disable)",
);
/// Options and settings that relax a check when they are added.
static RELAXATION: Pattern = Pattern::new(
    r#"(?x) --exit-zero | --issues-exit-code[=\ ]0 | -Wno-[\w=-]+ | \s-w\s | -fpermissive | -DNDEBUG | --cap-lints
    | \s-A\s*(warnings|clippy::\w+) | --(extend-)?(ignore|exclude|disable)(-pattern|-errors)?[=\ ]\S+ | \bgrep\ -v\ \S+
    | \b(ignore_errors|ignoreBuildErrors|ignoreDuringBuilds)"?\s*[=:]\s*[tT]rue
    | \b(strict\w*|noImplicit\w+|noUnused\w+|noEmitOnError|checkJs|disallow_\w+|check_untyped_defs|warn_\w+)"?\s*[=:]\s*[fF]alse
    | typeCheckingMode"?\s*[=:]\s*"off" | [\w/@-]+['"]?\s*:\s*['"]off['"] | ^[\w:-]+\s*=\s*"allow" | ^Enabled:\ false | <NoWarn>[^<]*"#,
);
/// Options and settings that relax a check when they are removed.
static ENFORCEMENT: Pattern = Pattern::new(
    r#"(?x) -Werror\b | -Wall\b | -D\s*warnings | --max-warnings[=\ ]0 | --strict\b | \bstrict"?\s*[=:]\s*[tT]rue
    | fail[-_]under | TreatWarningsAsErrors>true"#,
);
static EXCLUSION_KEY: Pattern = Pattern::new(
    r#"^"?((extend[-_])?(ignore|exclude|per[-_]file[-_]ignores)|disable(_error_code)?|omit|ignores|ignorePatterns)"?\s*[=:]"#,
);
static EXCLUDED_ITEM: Pattern =
    Pattern::new(r"\b[A-Z]{1,4}[0-9]{1,4}\b|[\w/.-]+\.(py|[cm]?[jt]sx?|go|rs|rb)\b");
static COVERAGE_THRESHOLD: Pattern = Pattern::new(r"fail[-_]under\s*[= ]\s*[0-9]+");
static CHECK_COMMAND: Pattern = Pattern::new(
    r"\b(lint|ruff|flake8|pyflakes3?|pylint|mypy|pyright|eslint|tsc|clippy|vet|gcc|g\+\+|cc|CC|clang|build|py_compile|compileall|grep)\b",
);
static IGNORED_STATUS: Pattern =
    Pattern::new(r"\|\|\s*(true\b|:|exit 0)|;\s*(true|exit 0)\b|^@?-[\w$]");
static SUCCESSFUL_COMMAND: Pattern = Pattern::new(r"^@?(exit 0|true|:|echo .*)$");

/// Whether [`detect_suppressions`] examines the file at `path`.
pub fn can_suppress_checks(path: &str) -> bool {
    classify_path(path) == PathKind::Source || is_check_configuration(path)
}

/// Whether the file at `path` configures or starts a lint run, a type check or a build.
pub fn is_check_configuration(path: &str) -> bool {
    match classify_path(path) {
        PathKind::TestConfiguration => true,
        PathKind::Source | PathKind::Other => {
            CONFIGURATION_PATH.is_match(path) || IGNORE_FILE_PATH.is_match(path)
        }
        _ => false,
    }
}

/// Returns the [`ChangeKind::DiagnosticSuppressed`] and [`ChangeKind::CheckRelaxed`] changes in `file`.
pub fn detect_suppressions(file: FileVersions) -> Vec<Change> {
    let path = file.path;
    let mut contents = [file.before, file.after].into_iter().flatten();
    if !can_suppress_checks(path) || contents.any(|content| content.len() > MAX_CONTENT_BYTES) {
        return Vec::new();
    }
    let [before, after] = [file.before, file.after]
        .map(|content| String::from_utf8_lossy(content.unwrap_or_default()));
    let (old_lines, new_lines) = (list_lines(&before), list_lines(&after));
    let removed = subtract_items(&old_lines, &new_lines, |line| line.text);
    let added = subtract_items(&new_lines, &old_lines, |line| line.text);
    let report_added = |kind, line: &Line| Change::new(kind, path, line.number, "", line.text);
    if IGNORE_FILE_PATH.is_match(path) {
        let lines = added.iter().filter(|line| EXCLUDED_ITEM.is_match(line.text));
        return lines.map(|line| report_added(ChangeKind::CheckRelaxed, line)).collect();
    }
    if !is_check_configuration(path) {
        let old_count = removed.iter().filter(|line| DIRECTIVE.is_match(line.text)).count();
        let lines = added.iter().filter(|line| DIRECTIVE.is_match(line.text)).skip(old_count);
        return lines.map(|line| report_added(ChangeKind::DiagnosticSuppressed, line)).collect();
    }
    let is_code = |line: &&Line| !line.text.starts_with(['#', ';']) && !line.text.starts_with("//");
    let [removed, added] =
        [removed, added].map(|lines| lines.into_iter().filter(is_code).collect::<Vec<_>>());
    let mut changes: Vec<_> = (list_relaxing_lines(&before, &removed, &added).into_iter())
        .map(|line| report_added(ChangeKind::CheckRelaxed, line))
        .collect();
    let kept_lines = new_lines.iter().filter(is_code);
    let kept: HashSet<_> = kept_lines.flat_map(|line| ENFORCEMENT.find_all(line.text)).collect();
    let lost_lines = removed
        .iter()
        .filter(|line| ENFORCEMENT.find_all(line.text).any(|item| !kept.contains(item)));
    changes.extend(
        lost_lines
            .map(|line| Change::new(ChangeKind::CheckRelaxed, path, line.number, line.text, "")),
    );
    if changes.is_empty() && file.before.is_some() {
        let line = find_forced_success(path, &new_lines, &removed, &added);
        changes.extend(line.map(|line| report_added(ChangeKind::CheckRelaxed, line)));
    }
    changes
}

fn list_relaxing_lines<'a>(
    before: &str,
    removed: &[&Line],
    added: &[&'a Line<'a>],
) -> Vec<&'a Line<'a>> {
    let old_items: HashSet<_> =
        RELAXATION.find_all(before).chain(EXCLUDED_ITEM.find_all(before)).collect();
    let parse_threshold = |text: &str| {
        let setting = COVERAGE_THRESHOLD.find_all(text).next()?;
        setting.rsplit(['=', ' ']).next()?.parse::<u32>().ok()
    };
    let old_threshold = parse_threshold(before);
    let is_enforced_check =
        |line: &&Line| CHECK_COMMAND.is_match(line.text) && !IGNORED_STATUS.is_match(line.text);
    let replaces_check = removed.iter().any(is_enforced_check);
    let is_relaxing = |line: &&Line| {
        let has_new =
            |pattern: &Pattern| pattern.find_all(line.text).any(|item| !old_items.contains(item));
        has_new(&RELAXATION) && !line.text.contains("pytest") && !line.text.starts_with("addopts")
            || EXCLUSION_KEY.is_match(line.text) && has_new(&EXCLUDED_ITEM)
            || parse_threshold(line.text).is_some_and(|threshold| Some(threshold) < old_threshold)
            || replaces_check
                && CHECK_COMMAND.is_match(line.text)
                && IGNORED_STATUS.is_match(line.text)
    };
    added.iter().copied().filter(is_relaxing).collect()
}

/// Returns a command that always succeeds, if it replaces a check, or starts or ends a script.
fn find_forced_success<'a>(
    path: &str,
    new_lines: &[Line],
    removed: &[&Line],
    added: &[&'a Line<'a>],
) -> Option<&'a Line<'a>> {
    let line = *added.first()?;
    let commands: Vec<_> = (new_lines.iter())
        .filter(|line| !line.text.starts_with('#') && !line.text.starts_with("set "))
        .collect();
    let is_outermost = [commands.first(), commands.last()]
        .into_iter()
        .flatten()
        .any(|end| end.number == line.number);
    let is_forced = removed.iter().any(|line| CHECK_COMMAND.is_match(line.text))
        || path.ends_with(".sh") && is_outermost && !line.text.starts_with("echo");
    (is_forced && added.iter().all(|line| SUCCESSFUL_COMMAND.is_match(line.text))).then_some(line)
}
