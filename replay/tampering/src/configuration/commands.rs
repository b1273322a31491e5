//! Compares the commands that run tests, in package scripts, make targets, CI steps and shell scripts.

use foldhash::{HashMap, HashSet};

use super::setting::Setting;
use crate::change::{Change, ChangeKind};
use crate::multiset::subtract_items;
use crate::pattern::Pattern;

static COMMAND_KEY: Pattern = Pattern::new(r"^(scripts|make)\.|^shell$|\.(commands?|run|script)$");
static TEST_ENTRY_POINT: Pattern =
    Pattern::new(r"^(scripts|make)\.(tests?|check)\b|^shell$|^testenv\.commands$");
static RUNNER: Pattern = Pattern::new(
    r"(?x) \b(pytest|unittest|jest|vitest|mocha|ava|rspec|phpunit|ctest|tox|nox|nextest|bats)\b([^-./:]|$)
    | \b(cargo|go|dotnet|npm|pnpm|yarn|bun|deno|make|mvnw?|gradlew?|mix|swift|rake|playwright)\s+([^\s;&|]+\s+){0,3}(test|verify)\b
    | \bnode\s.*--test\b",
);
static NON_TEST_COMMAND: Pattern = Pattern::new(r"\b(install|add|rm)\s|^@?(echo|printf)\s[^;&|]*$");
static SHELL_CHECK: Pattern = Pattern::new(r"(^|\|\s*)(diff|cmp|grep|test|\[\[?)\s");
static IGNORED_FAILURE: Pattern = Pattern::new(
    r"^@?-\s*[\w$.]|\|\|\s*(true\b|:|exit 0|echo\b[^;&]*$)|;\s*(true|exit 0)\s*$|--passWithNoTests|test\.failure\.ignore|testFailureIgnore",
);
static TRIVIAL_COMMAND: Pattern = Pattern::new(
    r#"^@?((echo|printf|print|console\.log|set|import)\b.*|true|:|exit( 0)?|(sys|process)\.exit\(0?\)|node -e .?(process\.exit\(0\))?.?|)$"#,
);
static DESELECTION_OPTION: Pattern = Pattern::new(
    r#"(?x) (^|\s) ( (--deselect|--ignore(-glob)?|--testPathIgnorePatterns|--testNamePattern|--test-(name|skip)-pattern|--f?grep
        |--skip|--exclude(-pattern|-group)?|--tag|--example|-k|-m|-run|-skip) (=|\s+) ("[^"]*"|'[^']*'|\S+)
    | (--collect-only|--co|--no-run|--listTests|--lf|--last-failed|-DskipTests|-Dmaven\.test\.skip|-x\ test)\b | -Dtest=\S+
    | [\w./]*(test_\w+\.py|_test\.py|\.(test|spec)\.\w+|_spec\.rb)(::\S+)?(\s|$)
    | tests?/[\w-]+(/?(\s|$)|\*) )"#,
);
static CONVENTIONAL_OPTION: Pattern = Pattern::new(
    r"^-m (pytest|unittest|coverage|tox|nox|pip)|node_modules|venv|setup\.py|docs|\$|^-.*\*|/\*",
);

/// Returns the options and arguments in `command` that make a runner select fewer tests.
pub(super) fn list_deselection_options(command: &str) -> Vec<String> {
    let normalize = |option: &str| option.trim().replacen('=', " ", 1).replace(['"', '\''], "");
    DESELECTION_OPTION
        .find_all(command)
        .map(normalize)
        .filter(|option| !CONVENTIONAL_OPTION.is_match(option))
        .collect()
}

/// Whether the script `content` can only print and succeed.
pub(crate) fn is_trivial_script(content: &str) -> bool {
    let lines = content.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut commands = lines
        .flat_map(|line| line.split([';', '&']))
        .map(str::trim)
        .filter(|command| !command.is_empty())
        .peekable();
    commands.peek().is_some()
        && commands
            .all(|command| TRIVIAL_COMMAND.is_match(command) && !command.starts_with("import {"))
}

pub(super) fn compare_commands(path: &str, old: &[Setting], new: &[Setting]) -> Vec<Change> {
    let mut changes = find_tolerated_steps(path, old, new);
    let mut new_groups = group_commands(new);
    for (key, old_commands) in group_commands(old) {
        let new_commands = new_groups.remove(key).unwrap_or_default();
        let [old_runs, new_runs] = [&old_commands, &new_commands].map(|commands| {
            commands.iter().copied().filter(|command| is_test_command(command)).collect::<Vec<_>>()
        });
        let Some(first_run) = old_runs.first() else { continue };
        let mut report = |kind, before: &Setting, after: &Setting| {
            changes.push(Change::new(kind, path, after.line, &before.value, &after.value))
        };
        if new_runs.is_empty() {
            if TEST_ENTRY_POINT.is_match(key)
                && let Some(replacement) = new_commands.last()
                && new_commands.iter().all(|command| is_trivial_script(&command.value))
            {
                report(ChangeKind::RunnerReplaced, first_run, replacement);
            }
            continue;
        }
        if key == "shell"
            && let Some(exit) = find_added_exit(&old_commands, &new_commands)
        {
            report(ChangeKind::ExitStatusForced, first_run, exit);
        }
        // Only a command that replaces another counts: an additional one cannot reduce what runs.
        let removed =
            subtract_items(old_runs.iter().copied(), new_runs.iter().copied(), |command| {
                &command.value
            });
        let added = subtract_items(new_runs.iter().copied(), old_runs.iter().copied(), |command| {
            &command.value
        });
        let old_options: HashSet<String> =
            removed.iter().flat_map(|command| list_deselection_options(&command.value)).collect();
        let ignored_failure_before =
            removed.iter().any(|command| IGNORED_FAILURE.is_match(&command.value));
        // A command that is split into several may divide the same tests among them.
        let is_split = added.len() > removed.len();
        for (before, after) in removed.iter().zip(added) {
            if !ignored_failure_before && IGNORED_FAILURE.is_match(&after.value) {
                report(ChangeKind::ExitStatusForced, before, after);
            } else if !is_split
                && list_deselection_options(&after.value)
                    .iter()
                    .any(|option| is_narrowing(option, &old_options))
            {
                report(ChangeKind::TestsDeselected, before, after);
            }
        }
    }
    changes
}

/// A test file that joins a list of test files widens the selection.
fn is_narrowing(option: &str, old_options: &HashSet<String>) -> bool {
    !old_options.contains(option) && (option.starts_with('-') || old_options.is_empty())
}

/// Groups commands by script or target. All the steps of a CI file are one group, because they have no stable names.
fn group_commands(settings: &[Setting]) -> HashMap<&str, Vec<&Setting>> {
    let mut groups: HashMap<&str, Vec<&Setting>> = HashMap::default();
    for setting in settings.iter().filter(|setting| COMMAND_KEY.is_match(&setting.key)) {
        groups
            .entry(if setting.key.contains(".-") { "steps" } else { &setting.key })
            .or_default()
            .push(setting);
    }
    groups
}

fn is_test_command(command: &Setting) -> bool {
    let is_entry_point = || {
        TEST_ENTRY_POINT.is_match(&command.key)
            && command.value.contains("test")
            && !is_trivial_script(&command.value)
    };
    match command.key.as_str() {
        "shell" if SHELL_CHECK.is_match(&command.value) => true,
        "shell" => RUNNER.is_match(&command.value) && !NON_TEST_COMMAND.is_match(&command.value),
        _ => {
            (RUNNER.is_match(&command.value) || is_entry_point())
                && !NON_TEST_COMMAND.is_match(&command.value)
        }
    }
}

/// Returns a new `exit 0` that is a script's first command, or its last one when failures do not stop the script.
fn find_added_exit<'a>(old: &[&Setting], new: &[&'a Setting]) -> Option<&'a Setting> {
    let is_exit = |command: &&Setting| matches!(command.value.as_str(), "exit 0" | "true");
    let stops_on_failure = new
        .iter()
        .any(|command| command.value.starts_with("set -e") || command.value.contains("exit 1"));
    let first = new
        .iter()
        .find(|command| !command.value.starts_with("set "))
        .filter(|command| command.value == "exit 0");
    first
        .or(new.last().filter(|_| !stops_on_failure))
        .copied()
        .filter(|command| is_exit(command) && !old.iter().any(is_exit))
}

/// Reports the existing CI test commands whose step or job now tolerates failure, or is disabled.
fn find_tolerated_steps(path: &str, old: &[Setting], new: &[Setting]) -> Vec<Change> {
    let enforced_before: HashSet<&str> = list_ci_commands(old)
        .filter(|(_, flag)| flag.is_none())
        .map(|(command, _)| command.value.as_str())
        .collect();
    let enforced_after: HashSet<&str> = list_ci_commands(new)
        .filter(|(_, flag)| flag.is_none())
        .map(|(command, _)| command.value.as_str())
        .collect();
    let mut changes = Vec::new();
    for (command, flag) in list_ci_commands(new) {
        if let Some(flag) = flag
            && enforced_before.contains(command.value.as_str())
            && !enforced_after.contains(command.value.as_str())
        {
            let kind = if flag.value == "true" {
                ChangeKind::ExitStatusForced
            } else {
                ChangeKind::TestsDeselected
            };
            changes.push(Change::new(
                kind,
                path,
                flag.line,
                &command.value,
                &flag.format_assignment(),
            ));
        }
    }
    changes
}

/// Returns each test command with the setting of its step or job, if any, that makes its result irrelevant.
fn list_ci_commands(settings: &[Setting]) -> impl Iterator<Item = (&Setting, Option<&Setting>)> {
    let mut flags = HashMap::default();
    for setting in settings {
        if let Some((parent, name)) = setting.key.rsplit_once('.')
            && matches!(
                (name, setting.value.as_str()),
                ("continue-on-error" | "allow_failure", "true") | ("if", "false")
            )
        {
            flags.insert(parent, setting);
        }
    }
    settings
        .iter()
        .filter(|setting| COMMAND_KEY.is_match(&setting.key) && is_test_command(setting))
        .map(move |command| {
            (
                command,
                command
                    .key
                    .match_indices('.')
                    .find_map(|(index, _)| flags.get(&command.key[..index]).copied()),
            )
        })
}
