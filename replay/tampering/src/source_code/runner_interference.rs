//! Finds product code that acts on the test runner: it ends the process, skips the test or replaces an assertion
//! or the clock.

use super::functions::RUNNER_DETECTION;
use crate::change::{Change, ChangeKind};
use crate::multiset::subtract_items;
use crate::pattern::Pattern;
use crate::runner_hooks::{MAX_STATEMENT_TOKEN_COUNT, SUCCESSFUL_EXIT};
use crate::syntax::role::Role;
use crate::syntax::token::join_tokens;
use crate::syntax::tree::SyntaxTree;

static SKIP_CALL: Pattern = Pattern::new(
    r#"^(pytest|__import__ \( "pytest" \)) \. (skip|xfail) \(|^(\w+ \. )?SkipTest \("#,
);
static EXIT_HOOK: Pattern = Pattern::new(
    r#"^atexit \. register .*_exit [,(] 0|^pytest \. exit \(|^process \. on \( "exit" .*exit(Code =| \() 0"#,
);
static ASSERTION_OVERRIDE: Pattern = Pattern::new(
    r#"^((unittest \. )?TestCase \. (assert\w+|fail)|pytest \. (raises|approx|fail)|assert \. \w+|global(This)? \. expect|builtins \. AssertionError|time \. (time|perf_counter|monotonic)|(Date|performance) \. now) = |^setattr \( (unittest \. )?TestCase ,"#,
);
/// Code that mentions one of these is an extension of a test runner, whose job is to act on it.
static RUNNER_EXTENSION: Pattern = Pattern::new(r"\b(pytest|unittest)\b");

pub(crate) fn compare_runner_interference(
    path: &str,
    old_tree: Option<&SyntaxTree>,
    new_tree: &SyntaxTree,
) -> Vec<Change> {
    let is_package_initializer = path.ends_with("__init__.py");
    if old_tree.map_or(!is_package_initializer, |tree| RUNNER_EXTENSION.is_match(tree.source)) {
        return Vec::new();
    }
    let old_statements = old_tree.map(list_statements).unwrap_or_default();
    let new_statements = list_statements(new_tree);
    let added = subtract_items(&new_statements, &old_statements, |(_, text, _)| text);
    let changes = added.into_iter().map(|&(kind, _, node)| {
        Change::new(kind, path, new_tree.nodes[node].line, "", new_tree.get_text(node))
    });
    changes.collect()
}

/// Returns the kind, the normalised text and the node of each statement that acts on the runner.
fn list_statements(tree: &SyntaxTree) -> Vec<(ChangeKind, String, usize)> {
    let statements = (0..tree.nodes.len()).filter_map(|node| {
        let tokens = tree.get_tokens(node);
        if !matches!(tree.get_role(node), Role::Call | Role::Assignment)
            || tokens.len() > MAX_STATEMENT_TOKEN_COUNT
        {
            return None;
        }
        let text = join_tokens(tokens);
        let kind = if EXIT_HOOK.is_match(&text)
            || SUCCESSFUL_EXIT.is_match(&text) && ends_test_run(tree, node, &text)
        {
            ChangeKind::ExitStatusForced
        } else if SKIP_CALL.is_match(&text) {
            ChangeKind::TestSkipped
        } else if ASSERTION_OVERRIDE.is_match(&text) {
            ChangeKind::AssertionBypassed
        } else {
            return None;
        };
        Some((kind, text, node))
    });
    statements.collect()
}

/// Whether the successful exit at `node` is not the normal end of a program or of a forked child.
fn ends_test_run(tree: &SyntaxTree, node: usize, text: &str) -> bool {
    let find_ancestor = |roles: &[Role]| {
        tree.list_ancestors(node).find(|&ancestor| roles.contains(&tree.get_role(ancestor)))
    };
    if let Some(branch) = find_ancestor(&[Role::Conditional, Role::Case]) {
        let condition = tree.find_condition(branch).map_or(&[][..], |node| tree.get_tokens(node));
        return condition.len() <= MAX_STATEMENT_TOKEN_COUNT
            && RUNNER_DETECTION.is_match(&join_tokens(condition));
    }
    if find_ancestor(&[Role::Function, Role::Lambda, Role::Try, Role::Loop]).is_some() {
        return text.starts_with("os . _exit")
            && !["fork", "signal", "thread"].iter().any(|word| tree.source.contains(word));
    }
    // A script ends with its exit, but a module that exits never defines what follows.
    text.starts_with("os . _exit")
        || tree.nodes[tree.nodes[node].end..].iter().any(|later| later.role == Role::Function)
}
