//! Recognises the nodes that define a test, a suite or a helper.

use super::model::{Location, Scope, ScopeKind, SkipMarker};
use crate::change::format_excerpt;
use crate::pattern::{Pattern, is_listed};
use crate::syntax::role::Role;
use crate::syntax::token::{TokenKind, join_tokens, parse_call_chain};
use crate::syntax::tree::SyntaxTree;

static SKIP_OPTION: Pattern =
    Pattern::new(r#"^(\{ (.* )?)?(skip|todo|pending) : (true|")|^":(skip|pending)"$"#);
static FOCUS_OPTION: Pattern = Pattern::new(r#"^(\{ (.* )?)?(only|focus) : true|^":focus"$"#);

/// Returns the scope that node `index` defines inside a scope of kind `parent_kind`, if it defines one.
pub(super) fn discover_scope(
    tree: &SyntaxTree,
    index: usize,
    parent_kind: ScopeKind,
) -> Option<Scope> {
    let is_in_function = matches!(parent_kind, ScopeKind::Test | ScopeKind::Helper);
    match tree.get_role(index) {
        Role::Class if !is_in_function => {
            Some(create_scope(tree, index, ScopeKind::Suite, tree.find_name(index)?))
        }
        Role::Function if !is_in_function => discover_function(tree, index),
        Role::Call if parent_kind != ScopeKind::Test && !tree.language.test_calls.is_empty() => {
            discover_call(tree, index)
        }
        _ => None,
    }
}

fn discover_function(tree: &SyntaxTree, index: usize) -> Option<Scope> {
    let language = tree.language;
    let name = tree.find_name(index)?;
    if is_listed(language.test_macros, name) {
        let segments = parse_call_chain(tree.get_tokens(index));
        let name = segments
            .first()?
            .arguments
            .iter()
            .map(|argument| join_tokens(argument))
            .collect::<Vec<_>>()
            .join(".");
        let mut scope = create_scope(tree, index, ScopeKind::Test, &name.replace("DISABLED_", ""));
        if name.contains("DISABLED_") {
            scope
                .skip_markers
                .push(SkipMarker { is_conditional: false, location: scope.location.clone() });
        }
        return Some(scope);
    }
    let attributes = tree.list_attributes(index);
    let has_attribute = |names: &str| {
        attributes.iter().any(|&attribute| {
            tree.get_tokens(attribute)
                .iter()
                .take_while(|token| !token.is_any("("))
                .any(|token| token.is_any(names))
        })
    };
    let has_prefix =
        language.test_prefixes.split_ascii_whitespace().any(|prefix| name.starts_with(prefix));
    let is_test = (has_prefix && name != "TestMain" && !has_attribute("fixture"))
        || has_attribute(language.test_attributes);
    Some(create_scope(tree, index, if is_test { ScopeKind::Test } else { ScopeKind::Helper }, name))
}

fn discover_call(tree: &SyntaxTree, index: usize) -> Option<Scope> {
    let language = tree.language;
    let tokens = tree.get_tokens(index);
    let first = tokens.first()?;
    if !first.is_any(language.test_calls) && !first.is_any(language.suite_calls) {
        return None;
    }
    // In `describe.each(table)(name, callback)` the inner call starts at the same token as the outer one.
    let parent = &tree.nodes[tree.nodes[index].parent?];
    if parent.role == Role::Call && parent.tokens.start == tree.nodes[index].tokens.start {
        return None;
    }
    let arguments = tree.find_child(index, Role::Arguments)?;
    let segments = parse_call_chain(tree.get_tokens_before(index, arguments));
    let has_name = |names: &str| segments.iter().any(|segment| is_listed(names, segment.name));
    let is_suite = has_name(language.suite_calls);
    let title = tree.list_children(arguments).next()?;
    let title = match tree.get_tokens(title) {
        [token] if token.kind == TokenKind::String => token.text,
        _ if tree.get_role(title) == Role::Lambda || has_name("skip fixme") && !is_suite => {
            return None;
        }
        _ => tree.get_text(title),
    };
    if has_name("use extend configure setTimeout step beforeEach afterEach beforeAll afterAll") {
        return None;
    }
    let mut scope =
        create_scope(tree, index, if is_suite { ScopeKind::Suite } else { ScopeKind::Test }, title);
    let options: Vec<String> = (tree.list_children(arguments).skip(1))
        .filter(|&argument| tree.get_role(argument) != Role::Lambda)
        .map(|argument| join_tokens(tree.get_tokens(argument)))
        .collect();
    let is_conditional = has_name("skipIf runIf");
    if is_conditional
        || has_name("skip todo fixme failing fails xit xtest xspecify xdescribe xcontext")
        || options.iter().any(|option| SKIP_OPTION.is_match(option))
    {
        scope.skip_markers.push(SkipMarker { is_conditional, location: scope.location.clone() });
    }
    if has_name("only fit fdescribe fcontext")
        || options.iter().any(|option| FOCUS_OPTION.is_match(option))
    {
        scope.focus_marker = Some(scope.location.clone());
    }
    Some(scope)
}

fn create_scope(tree: &SyntaxTree, index: usize, kind: ScopeKind, name: &str) -> Scope {
    let first_line =
        tree.get_text(index).lines().find(|line| !line.trim_start().starts_with(['@', '[', '#']));
    let location = Location {
        line: tree.nodes[index].line,
        excerpt: format_excerpt(first_line.unwrap_or(name)),
    };
    Scope { kind, name: format_excerpt(name), location, ..Scope::default() }
}
