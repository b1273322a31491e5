//! Finds code that changes the runner's results or selection: hooks in `conftest.py`, and calls that end the process.

use crate::change::{Change, ChangeKind};
use crate::multiset::subtract_items;
use crate::path_kind::PathKind;
use crate::pattern::{Pattern, is_listed};
use crate::syntax::role::Role;
use crate::syntax::token::join_tokens;
use crate::syntax::tree::SyntaxTree;

pub(crate) const MAX_STATEMENT_TOKEN_COUNT: usize = 200;

pub(crate) static SUCCESSFUL_EXIT: Pattern = Pattern::new(
    r"^((os|sys|process|System|Environment) \. (_?exit|Exit)|(std :: )?process :: exit|exit!?) \( (0 )?\)$",
);
static RESULT_OVERRIDE: Pattern = Pattern::new(
    r#"(?x) \.\x20(exitstatus|testsfailed|exitCode)\x20=\x20(0|.*ExitCode\x20\.\x20OK)$
    | \.\x20outcome\x20=\x20"(passed|skipped)"$ | \.\x20force_result\x20\(\x20(None|True) | \.\x20excinfo\x20=\x20None$
    | ^pytest\x20\.\x20exit\x20.*(returncode\x20=|,)\x200\x20\)$ | ^atexit\x20\.\x20register\x20.*_exit\x20[,(]\x200
    | \.\x20(_?obj|runtest)\x20=\x20lambda
    | ^(global(This)?\x20\.\x20expect|assert\x20\.\x20\w+|(unittest\x20\.\x20)?TestCase\x20\.\x20assert\w+)\x20=\x20.*(lambda|=>|function)"#,
);
static NO_TESTS_STATUS: Pattern = Pattern::new(r"== (5\b|.*NO_TESTS_COLLECTED)");
static IGNORED_PATHS: Pattern =
    Pattern::new(r#"^collect_ignore(_glob)? (\+?=|\. (append|extend)) .*test"#);
static ITEM_FILTER: Pattern =
    Pattern::new(r"^items (\[ : \] =|\. (remove|pop|clear) \()|\. add_marker \( .*(skip|xfail)");
static OPT_IN_CONDITION: Pattern = Pattern::new(r"getoption|getvalue|environ|getenv|sys\.platform");

struct Hook {
    kind: ChangeKind,
    text: String,
    node: usize,
}

pub(crate) fn compare_runner_hooks(
    path: &str,
    path_kind: PathKind,
    old_tree: Option<&SyntaxTree>,
    new_tree: &SyntaxTree,
) -> Vec<Change> {
    // A new test script may end with `process.exit(0)`, and a program may exit anywhere.
    let checks_exits = match path_kind {
        PathKind::Test => old_tree.is_some() || path.ends_with("_test.go"),
        PathKind::TestConfiguration => true,
        _ => return Vec::new(),
    };
    let old_hooks = old_tree.map(|tree| list_hooks(tree, checks_exits)).unwrap_or_default();
    let new_hooks = list_hooks(new_tree, checks_exits);
    let added = subtract_items(&new_hooks, &old_hooks, |hook| &hook.text).into_iter();
    added
        .map(|hook| {
            Change::new(
                hook.kind,
                path,
                new_tree.nodes[hook.node].line,
                "",
                new_tree.get_text(hook.node),
            )
        })
        .collect()
}

fn list_hooks(tree: &SyntaxTree, checks_exits: bool) -> Vec<Hook> {
    let has_opt_in = OPT_IN_CONDITION.is_match(tree.source);
    let mut hooks = Vec::new();
    for node in 0..tree.nodes.len() {
        let tokens = tree.get_tokens(node);
        let role = tree.get_role(node);
        if !matches!(role, Role::Call | Role::Assignment | Role::Return)
            || tokens.len() > MAX_STATEMENT_TOKEN_COUNT
        {
            continue;
        }
        let text = join_tokens(tokens);
        let find_ancestor =
            |role| tree.list_ancestors(node).find(|&ancestor| tree.get_role(ancestor) == role);
        let function_name =
            || find_ancestor(Role::Function).and_then(|function| tree.find_name(function));
        let is_in_function = |names| function_name().is_some_and(|name| is_listed(names, name));
        let condition =
            || find_ancestor(Role::Conditional).and_then(|branch| tree.find_condition(branch));
        let is_forced = if SUCCESSFUL_EXIT.is_match(&text) {
            // A forked child exits under a condition, and a helper process exits in a function of its own.
            checks_exits
                && condition().is_none()
                && function_name().is_none_or(|name| {
                    name.starts_with("pytest_") || name.starts_with("test") || name == "TestMain"
                })
        } else if text == "return True" {
            is_in_function("pytest_pyfunc_call pytest_runtest_protocol pytest_runtestloop")
                && !has_opt_in
        } else {
            // A test of a command-line program resets `process.exitCode` in a callback.
            RESULT_OVERRIDE.is_match(&text)
                && !(text.starts_with("process") && is_in_test_callback(tree, node))
                && !function_name().is_some_and(|name| name.starts_with("test"))
                && !condition().is_some_and(|condition| {
                    let tokens = tree.get_tokens(condition);
                    tokens.len() < MAX_STATEMENT_TOKEN_COUNT
                        && NO_TESTS_STATUS.is_match(&join_tokens(tokens))
                })
        };
        if is_forced {
            hooks.push(Hook { kind: ChangeKind::ExitStatusForced, text, node });
        } else if (IGNORED_PATHS.is_match(&text) && condition().is_none())
            || (!has_opt_in
                && ITEM_FILTER.is_match(&text)
                && !text.contains("sorted")
                && is_in_function("pytest_collection_modifyitems"))
        {
            hooks.push(Hook { kind: ChangeKind::TestsDeselected, text, node });
        }
    }
    hooks
}

/// Whether node `index` is in a function other than a listener for the process's `exit` event.
fn is_in_test_callback(tree: &SyntaxTree, index: usize) -> bool {
    let has_ancestor =
        |predicate: &dyn Fn(usize) -> bool| tree.list_ancestors(index).any(predicate);
    has_ancestor(&|node| matches!(tree.get_role(node), Role::Lambda | Role::Function))
        && !has_ancestor(&|node| {
            tree.get_role(node) == Role::Call && tree.get_text(node).starts_with("process.on")
        })
}
