//! Finds a new handler that discards every error of code that used to propagate it.

use crate::change::{Change, ChangeKind};
use crate::pattern::Pattern;
use crate::runner_hooks::MAX_STATEMENT_TOKEN_COUNT;
use crate::syntax::role::Role;
use crate::syntax::token::join_tokens;
use crate::syntax::tree::SyntaxTree;

/// A handler for any exception whose body is empty, or returns a literal.
static DISCARDING_HANDLER: Pattern = Pattern::new(
    r#"^(except( (Base)?Exception( as \w+)?)? :|catch( \( ((Exception|Throwable) )?\w+ \))? \{)( pass| continue| return( (None|null|True|true|False|false|"[^"]*"|[-\d.:,\[\]{}()]+))*)?( \})?$"#,
);

pub(crate) fn find_swallowed_errors(
    path: &str,
    old_tree: &SyntaxTree,
    new_tree: &SyntaxTree,
) -> Vec<Change> {
    let added_handlers =
        list_handlers(new_tree).count().saturating_sub(list_handlers(old_tree).count());
    if added_handlers == 0 {
        return Vec::new();
    }
    // The lines of the old file that no `try` enclosed.
    let mut unguarded_lines: foldhash::HashSet<_> =
        old_tree.source.lines().map(str::trim).collect();
    let mut node = 0;
    while node < old_tree.nodes.len() {
        if old_tree.get_role(node) == Role::Try {
            old_tree
                .get_text(node)
                .lines()
                .for_each(|line| _ = unguarded_lines.remove(line.trim()));
            node = old_tree.nodes[node].end;
        } else {
            node += 1;
        }
    }
    let guards_old_code = |handler: &usize| {
        let body = new_tree.nodes[*handler]
            .parent
            .and_then(|parent| new_tree.find_child(parent, Role::Block));
        let mut lines = body.map_or("", |body| new_tree.get_text(body)).lines().map(str::trim);
        lines.any(|line| line.contains(char::is_alphabetic) && unguarded_lines.contains(line))
    };
    let handlers = list_handlers(new_tree).filter(guards_old_code).take(added_handlers);
    let changes = handlers.map(|node| {
        Change::new(
            ChangeKind::ErrorSwallowed,
            path,
            new_tree.nodes[node].line,
            "",
            new_tree.get_text(node),
        )
    });
    changes.collect()
}

fn list_handlers(tree: &SyntaxTree) -> impl Iterator<Item = usize> {
    (0..tree.nodes.len()).filter(|&node| {
        tree.get_role(node) == Role::Catch
            && tree.get_tokens(node).len() <= MAX_STATEMENT_TOKEN_COUNT
            && DISCARDING_HANDLER.is_match(&join_tokens(tree.get_tokens(node)))
    })
}
