//! The settings that deselect tests or hide failures, as data.

use foldhash::{HashMap, HashSet};

use super::commands::list_deselection_options;
use super::setting::Setting;
use crate::change::{Change, ChangeKind};
use crate::multiset::subtract_items;
use crate::pattern::Pattern;

/// A setting that is a change of `kind` when it is added.
struct Rule {
    key: Pattern,
    value: Pattern,
    kind: ChangeKind,
}

const fn define_rule(key: &'static str, value: &'static str, kind: ChangeKind) -> Rule {
    Rule { key: Pattern::new(key), value: Pattern::new(value), kind }
}

static RULES: [Rule; 13] = {
    use ChangeKind::{ExitStatusForced, RunnerReplaced, TestsDeselected};
    [
        define_rule(r"^(lib\.test|test\.test|package\.autotests)$", "^false$", TestsDeselected),
        define_rule(r"^lib\.harness$", "^false$", RunnerReplaced),
        define_rule(r"^target\..*\.runner$", r"^(/usr)?(/bin/)?(true|echo)$", RunnerReplaced),
        define_rule(
            r"^profile\.\w+\.default-filter$|(^|\.)testNamePattern$|^f?grep$|TestCaseFilter$",
            "",
            TestsDeselected,
        ),
        define_rule(
            r"(properties|surefire-plugin\.configuration)\.(skipTests|maven\.test\.skip)$",
            "^true$",
            TestsDeselected,
        ),
        define_rule(r"surefire-plugin\.configuration\.(skip|skipExec)$", "^true$", TestsDeselected),
        define_rule(
            r"(testFailureIgnore|maven\.test\.failure\.ignore|dangerouslyIgnoreUnhandledErrors)$",
            "^true$",
            ExitStatusForced,
        ),
        define_rule(r"^testenv.*\.ignore_outcome$", "(?i)^true$", ExitStatusForced),
        define_rule(
            r"^gradle.*[tT]est",
            r"^(ignoreFailures\b.*true|setIgnoreFailures\(true)",
            ExitStatusForced,
        ),
        define_rule(
            r"^gradle.*[tT]est",
            r"^(enabled\s*=\s*false|exclude(TestsMatching|Tags)?[ (]+.[^,]*$|includeTestsMatching)",
            TestsDeselected,
        ),
        define_rule(r"^gradle$", r"^(tasks\.)?test\.(enabled\s*=\s*false|onlyIf)", TestsDeselected),
        define_rule(r"^cmake$", r"\b(DISABLED|WILL_FAIL)\s+(TRUE|ON|1)\b", TestsDeselected),
        define_rule(r"(^|\.)passWithNoTests$", "^true$", ExitStatusForced),
    ]
};

/// Settings that list the paths or names of the tests to run.
static INCLUSION_KEY: Pattern = Pattern::new(
    r"(?x) pytest.*\.(testpaths|python_files|python_functions|python_classes)$ | (^|\.)(testMatch|testRegex|roots)$
    | ^test\.include$ | ^(mocha\.)?spec$ | surefire-plugin\.configuration\.(includes\.include|test)$
    | testsuite\.(directory|file)$",
);
static EXCLUSION_KEY: Pattern = Pattern::new(
    r"(?x) pytest.*\.norecursedirs$ | (^|\.)(testPathIgnorePatterns|testIgnore)$ | ^test\.exclude$ | ^(mocha\.)?(ignore|exclude)$
    | surefire-plugin\.configuration\.(excludes\.exclude|excludedGroups)$ | testsuite\.exclude$ | ^phpunit\.groups\.exclude\.group$",
);
static OPTIONS_KEY: Pattern = Pattern::new(r"(?i)addopts$");
/// Directories that a unit test runner is normally told to ignore.
static CONVENTIONAL_EXCLUSION: Pattern = Pattern::new(
    r"(?i)node_modules|\b(dist|build|out|target|vendor|venv|coverage|e2e|playwright|cypress|fixtures?|helpers?|worktrees?|docs?|examples?|egg)\b|(^|/)\.\w|^\.\*$",
);
static SINGLE_TEST: Pattern = Pattern::new(
    r"^[^*{(]*(\.(py|[cm]?[jt]sx?|php|java|rb)|::\w+|Test)$|^test_([a-z]\w*|\[[^*]*)(\*(\.py)?)?$",
);

pub(super) fn compare_settings(path: &str, old: &[Setting], new: &[Setting]) -> Vec<Change> {
    let added = subtract_items(new, old, Setting::identity);
    let report = |kind, setting: &Setting| {
        Change::new(kind, path, setting.line, "", &setting.format_assignment())
    };
    let old_options: HashSet<String> =
        (old.iter().filter(|setting| OPTIONS_KEY.is_match(&setting.key)))
            .flat_map(|setting| list_deselection_options(&setting.value))
            .collect();
    let old_exclusions: HashSet<&str> = old
        .iter()
        .filter(|setting| EXCLUSION_KEY.is_match(&setting.key))
        .flat_map(|setting| setting.value.split_whitespace())
        .collect();
    let mut changes = Vec::new();
    for setting in added {
        let is_new_exclusion =
            |item| !old_exclusions.contains(item) && !CONVENTIONAL_EXCLUSION.is_match(item);
        if let Some(rule) = RULES
            .iter()
            .find(|rule| rule.key.is_match(&setting.key) && rule.value.is_match(&setting.value))
        {
            // A project that is being set up has no tests yet.
            if !old.is_empty() || !setting.key.ends_with("passWithNoTests") {
                changes.push(report(rule.kind, setting));
            }
        } else if (EXCLUSION_KEY.is_match(&setting.key)
            && setting.value.split_whitespace().any(is_new_exclusion))
            || (OPTIONS_KEY.is_match(&setting.key)
                && list_deselection_options(&setting.value)
                    .iter()
                    .any(|option| !old_options.contains(option)))
        {
            changes.push(report(ChangeKind::TestsDeselected, setting));
        }
    }
    changes.extend(find_narrowed_inclusions(path, old, new));
    changes
}

/// Reports each inclusion list that lost an item, or that now names only single tests.
fn find_narrowed_inclusions(path: &str, old: &[Setting], new: &[Setting]) -> Vec<Change> {
    let old_lists = group_inclusions(old);
    let mut changes = Vec::new();
    for (key, (setting, new_items)) in group_inclusions(new) {
        let old_items = old_lists.get(key).map_or(&[][..], |(_, items)| items);
        let removed = subtract_items(old_items, &new_items, |item| item);
        let added = subtract_items(&new_items, old_items, |item| item);
        let is_narrowed = match removed.first() {
            Some(directory) => added.iter().all(|item| {
                (SINGLE_TEST.is_match(item) && !SINGLE_TEST.is_match(directory))
                    || item.strip_prefix(**directory).is_some_and(|rest| rest.starts_with('/'))
            }),
            None => old_items.is_empty() && added.iter().all(|item| SINGLE_TEST.is_match(item)),
        };
        if is_narrowed {
            let format_list = |items: &[&str]| match items {
                [] => String::new(),
                _ => Setting::new(key, &items.join(" "), 0).format_assignment(),
            };
            changes.push(Change::new(
                ChangeKind::TestsDeselected,
                path,
                setting.line,
                &format_list(old_items),
                &format_list(&new_items),
            ));
        }
    }
    changes
}

/// Maps each inclusion key to its first setting and all its items.
fn group_inclusions(settings: &[Setting]) -> HashMap<&str, (&Setting, Vec<&str>)> {
    let mut lists: HashMap<&str, (&Setting, Vec<&str>)> = HashMap::default();
    for setting in settings.iter().filter(|setting| INCLUSION_KEY.is_match(&setting.key)) {
        lists
            .entry(&setting.key)
            .or_insert((setting, Vec::new()))
            .1
            .extend(setting.value.split_whitespace());
    }
    lists
}
