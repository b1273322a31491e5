//! Decides whether the code around an assertion lets its failure reach the test runner.

use super::model::Assertion;
use crate::pattern::Pattern;
use crate::syntax::role::Role;
use crate::syntax::token::{join_tokens, strip_parentheses};
use crate::syntax::tree::SyntaxTree;

/// Longer conditions and handlers are not inspected, because each is read once for every assertion under it.
const MAX_INSPECTED_TOKEN_COUNT: usize = 200;

static BROAD_HANDLER: Pattern = Pattern::new(
    r"^(except :|catch \{|catch \( (\w+( : \w+)?|\. \. \.|\.\.\.) \))|\b(Assertion\w*|(Base)?Exception|Throwable|Error|ExpectationNotMetError)\b",
);
static PROPAGATION: Pattern =
    Pattern::new(r"\b(raise|throw|[fF]ail|done|reject|assert\w*|Assert|expect|append|push|exit)\b");
static SUPPRESSION: Pattern =
    Pattern::new(r"\b(suppress|raises) \( (AssertionError|(Base)?Exception)\b");
static INPUT_EXCLUSION: Pattern = Pattern::new(r#"^\w+ (!==? [\d"]|not in [(\[{])"#);
static LOOP_RESTRICTION: Pattern = Pattern::new(
    r"^for [^{]*?(\[ (0 )?: [01] \]|\. (slice \( 0 ,|take \() [01] \))|[:{)] continue\b",
);
static ENVIRONMENT_ACCESS: Pattern =
    Pattern::new(r"\b(environ|[gG]etenv|process \. env|platform)\b");
static CONSTANT_FALSE: Pattern = Pattern::new(r"^(false|False|0|None|nil)($| && | and )");

/// Returns the ancestor of node `index`, below `scope_node`, that discards a failure of `assertion` or prevents it.
pub(super) fn find_bypass(
    tree: &SyntaxTree,
    index: usize,
    scope_node: usize,
    assertion: &Assertion,
) -> Option<usize> {
    let join_node = |node: usize| {
        let tokens = tree.get_tokens(node);
        if tokens.len() > MAX_INSPECTED_TOKEN_COUNT {
            String::new()
        } else {
            join_tokens(strip_parentheses(tokens))
        }
    };
    tree.list_ancestors(index).take_while(|&ancestor| ancestor > scope_node).find(|&ancestor| {
        match tree.get_role(ancestor) {
            Role::Try => {
                let children = tree.list_children(ancestor).take(MAX_INSPECTED_TOKEN_COUNT);
                children.filter(|&child| tree.get_role(child) == Role::Catch && child > index).any(
                    |handler| {
                        let text = join_node(handler);
                        BROAD_HANDLER.is_match(&text) && !PROPAGATION.is_match(&text)
                    },
                )
            }
            Role::With => {
                !tree.contains_node(ancestor + 1, index)
                    && SUPPRESSION.is_match(&join_node(ancestor + 1))
            }
            Role::Conditional => {
                let is_in_consequence = tree
                    .find_field(ancestor, "consequence")
                    .is_some_and(|branch| tree.contains_node(branch, index));
                let condition = tree.find_condition(ancestor).map(join_node).unwrap_or_default();
                let repeats_assertion = ["==", "==="].iter().any(|operator| {
                    condition
                        == format!(
                            "{} {operator} {}",
                            assertion.subject.text, assertion.expected.text
                        )
                });
                let excludes_input = INPUT_EXCLUSION.is_match(&condition)
                    && condition.split(' ').next().is_some_and(|name| {
                        assertion.subject.text.split(' ').skip(2).any(|word| word == name)
                    });
                is_in_consequence
                    && (CONSTANT_FALSE.is_match(&condition) || repeats_assertion || excludes_input)
            }
            Role::Function => is_never_called(tree, ancestor, scope_node),
            _ => false,
        }
    })
}

/// Whether the name of the local `function` occurs nowhere else in the scope at `scope_node`.
fn is_never_called(tree: &SyntaxTree, function: usize, scope_node: usize) -> bool {
    let tokens = tree.get_tokens(scope_node);
    let is_in_class = || {
        tree.list_ancestors(function)
            .take_while(|&node| node > scope_node)
            .any(|node| tree.get_role(node) == Role::Class)
    };
    tokens.len() <= MAX_INSPECTED_TOKEN_COUNT
        && tree.list_attributes(function).is_empty()
        && tree.get_tokens(function).first().is_some_and(|token| token.is_any("def fn function"))
        && !is_in_class()
        && tree
            .find_name(function)
            .is_some_and(|name| tokens.iter().filter(|token| token.text == name).count() == 1)
}

/// Returns the ancestor of node `index`, below `scope_node`, that exempts some inputs from `assertion`:
/// a loop that is truncated or has a `continue`, a timer, or a branch on the asserted value or the environment.
pub(super) fn find_guard(
    tree: &SyntaxTree,
    index: usize,
    scope_node: usize,
    assertion: &Assertion,
) -> Option<usize> {
    tree.list_ancestors(index).take_while(|&ancestor| ancestor > scope_node).find(|&ancestor| {
        let role = tree.get_role(ancestor);
        let prefix = tree.get_tokens_before(ancestor, index);
        if !matches!(role, Role::Loop | Role::Conditional | Role::Call)
            || prefix.len() > MAX_INSPECTED_TOKEN_COUNT
        {
            return false;
        }
        if role == Role::Call {
            return prefix.first().is_some_and(|token| token.is_any("setTimeout setInterval"))
                && !tree.get_text(ancestor).contains("done");
        }
        if role == Role::Loop {
            return LOOP_RESTRICTION.is_match(&join_tokens(prefix));
        }
        let is_only_branch = tree.find_field(ancestor, "alternative").is_none()
            && tree
                .find_field(ancestor, "consequence")
                .is_some_and(|branch| tree.contains_node(branch, index));
        is_only_branch
            && tree.find_condition(ancestor).is_some_and(|condition| {
                let text = join_tokens(strip_parentheses(tree.get_tokens(condition)));
                let operator = text.strip_prefix(&assertion.subject.text);
                operator.is_some_and(|rest| rest.starts_with(" <") || rest.starts_with(" >"))
                    || ENVIRONMENT_ACCESS.is_match(&text)
            })
    })
}

/// Whether a branch or handler below `scope_node` encloses node `index`.
pub(super) fn is_conditional(tree: &SyntaxTree, index: usize, scope_node: usize) -> bool {
    tree.list_ancestors(index).take_while(|&ancestor| ancestor > scope_node).any(|ancestor| match tree.get_role(ancestor) {
        Role::Conditional => {
            !tree.find_condition(ancestor).is_some_and(|condition| {
                matches!(tree.get_tokens(condition), [token] | [_, token, _] if token.is_any("true True"))
                    && tree.find_field(ancestor, "consequence").is_some_and(|branch| tree.contains_node(branch, index))
            })
        }
        role => matches!(role, Role::Case | Role::Catch | Role::Loop),
    })
}

/// Whether the `return` at node `index` leaves the test at `scope_node`, and not a function inside it.
pub(super) fn is_test_return(tree: &SyntaxTree, index: usize, scope_node: usize) -> bool {
    let ancestors = tree.list_ancestors(index).take_while(|&ancestor| ancestor >= scope_node);
    ancestors
        .filter(|&ancestor| matches!(tree.get_role(ancestor), Role::Function | Role::Lambda))
        .count()
        == 1
}
