//! Replaces the names that a task uses for its role and its databases with those of the server.
//!
//! Each edit replaces one token with a keyword or a constant name, so it cannot change what the
//! statement checks have found.

use std::ops::Range;

use alibi_schemas::database::DATABASE_ALIAS;
use pg_query::protobuf::Token;
use pg_query::{NodeEnum, ParserOptions};
use serde_json::Value;

use super::nodes::{get_inner_node, get_literal_text};
use super::parser_stack::run_with_parser_stack;
use super::plpgsql::{EmbeddedSql, list_embedded_sql};
use super::settings::is_role_setting;
use super::tokens::{SqlToken, tokenize_sql};

/// The first keywords of the statements that can name a role.
const ROLE_STATEMENT_KEYWORDS: [&str; 6] = ["alter", "create", "do", "grant", "revoke", "set"];

type TextEdit = (Range<usize>, String);

/// Returns `sql` with each reference to the role [`DATABASE_ALIAS`] replaced by the current role,
/// or `None` if it has none.
pub fn replace_role_alias(sql: &str) -> Option<String> {
    let edits = find_role_edits(sql, true);
    apply_edits(sql, edits)
}

/// Returns `sql` with the literal of each `datname = 'NAME'` replaced by the identifier that
/// `resolve_name` returns, or `None` if nothing was replaced. Clients find out with such a query
/// whether a database exists, and which sessions use it.
pub fn replace_catalog_names(
    sql: &str,
    resolve_name: impl Fn(&str) -> Option<String>,
) -> Option<String> {
    if !contains_ignoring_case(sql, "datname") {
        return None;
    }
    let tokens = tokenize_sql(sql).ok()?;
    tokens
        .iter()
        .find(|token| token.matches("pg_database") || token.matches("pg_stat_activity"))?;
    let edits = tokens.array_windows().filter_map(|[column, operator, literal]| {
        let name = literal.text.strip_circumfix('\'', '\'').filter(|name| !name.contains('\''))?;
        (column.matches("datname") && operator.matches("=")).then_some(())?;
        Some((literal.span(), format!("'{}'", resolve_name(name)?)))
    });
    apply_edits(sql, edits.collect())
}

fn contains_ignoring_case(text: &str, word: &str) -> bool {
    text.as_bytes().windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}

fn apply_edits(sql: &str, mut edits: Vec<TextEdit>) -> Option<String> {
    if edits.is_empty() {
        return None;
    }
    edits.sort_by_key(|(range, _)| range.start);
    let mut result = String::with_capacity(sql.len());
    let mut position = 0;
    for (range, replacement) in edits {
        result += sql.get(position..range.start)?;
        // A quoted token can be adjacent to a keyword.
        result += &format!(" {replacement} ");
        position = range.end;
    }
    Some(result + sql.get(position..)?)
}

/// `includes_bodies` adds the statements in dollar-quoted function bodies and `DO` blocks.
fn find_role_edits(sql: &str, includes_bodies: bool) -> Vec<TextEdit> {
    if !contains_ignoring_case(sql, DATABASE_ALIAS) {
        return Vec::new();
    }
    let tokens = tokenize_sql(sql).unwrap_or_default();
    let can_name_role = |statement: &[SqlToken<'_>]| {
        let keyword = statement.first();
        keyword.is_some_and(|token| ROLE_STATEMENT_KEYWORDS.iter().any(|text| token.matches(text)))
    };
    if !tokens.split(|token| token.matches(";")).any(can_name_role) {
        return Vec::new();
    }
    let parse_and_search = || {
        let mut edits = Vec::new();
        for statement in pg_query::parse(sql, ParserOptions::DEFAULT).ok()?.protobuf.stmts {
            let node = get_inner_node(statement.stmt.as_deref())?;
            let mut offsets = Vec::new();
            let mut replacement = "CURRENT_USER";
            match node {
                NodeEnum::VariableSetStmt(set) => {
                    if is_role_setting(&set.name)
                        && let Some(value @ NodeEnum::AConst(constant)) =
                            get_inner_node(set.args.first())
                        && get_literal_text(value).as_deref() == Some(DATABASE_ALIAS)
                    {
                        offsets.push(constant.location as usize);
                        let is_role = set.name.eq_ignore_ascii_case("role");
                        replacement = if is_role { "NONE" } else { "DEFAULT" };
                    }
                }
                NodeEnum::DoStmt(_) | NodeEnum::CreateFunctionStmt(_) if includes_bodies => {
                    let start = statement.stmt_location as usize;
                    let tokens = &tokens[tokens.partition_point(|token| token.offset < start)..];
                    for token in tokens.iter().take_while(|token| !token.matches(";")) {
                        edits.extend(find_body_edits(token).unwrap_or_default());
                    }
                }
                _ => collect_role_offsets(&serde_json::to_value(node).ok()?, &mut offsets),
            }
            for offset in offsets {
                let index = tokens.binary_search_by_key(&offset, |token| token.offset).ok()?;
                edits.push((tokens[index].span(), replacement.to_owned()));
            }
        }
        Some(edits)
    };
    run_with_parser_stack(sql.len(), parse_and_search).flatten().unwrap_or_default()
}

/// Returns `None` unless `token` is a dollar-quoted PL/pgSQL body.
fn find_body_edits(token: &SqlToken<'_>) -> Option<Vec<TextEdit>> {
    let text = (token.kind == Token::Sconst).then_some(token.text)?;
    let tag_length = text.strip_prefix('$')?.find('$')? + 2;
    let source = text.get(tag_length..text.len() - tag_length)?;
    let mut edits = Vec::new();
    for statement in list_embedded_sql(source, &tokenize_sql(source).ok()?)? {
        let EmbeddedSql::Statement { text, offset } = statement else { continue };
        let base = token.offset + tag_length + offset;
        for (range, replacement) in find_role_edits(&text, false) {
            edits.push((base + range.start..base + range.end, replacement));
        }
    }
    Some(edits)
}

/// Searches the serialized parse `tree` for `RoleSpec` nodes, which many statement types have.
fn collect_role_offsets(tree: &Value, offsets: &mut Vec<usize>) {
    match tree {
        Value::Object(_) if tree["rolename"] == DATABASE_ALIAS => {
            offsets.extend(tree["location"].as_u64().map(|offset| offset as usize));
        }
        Value::Object(fields) => {
            fields.values().for_each(|value| collect_role_offsets(value, offsets));
        }
        Value::Array(items) => items.iter().for_each(|item| collect_role_offsets(item, offsets)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_role_references_are_replaced() {
        for (sql, expected) in [
            ("ALTER TABLE task OWNER TO\"task\"", "ALTER TABLE task OWNER TO CURRENT_USER "),
            ("/*é*/GRANT ALL ON task TO a,TASK", "/*é*/GRANT ALL ON task TO a, CURRENT_USER "),
            ("SELECT 1; SET ROLE 'task'", "SELECT 1; SET ROLE  NONE "),
            (
                "DO $a$ BEGIN ALTER TYPE task OWNER TO task; END $a$",
                "DO $a$ BEGIN ALTER TYPE task OWNER TO  CURRENT_USER ; END $a$",
            ),
        ] {
            assert_eq!(replace_role_alias(sql).as_deref(), Some(expected));
        }
        for sql in [
            "ALTER TABLE t RENAME owner TO task",
            "COMMENT ON TABLE t IS 'OWNER TO task'",
            "SET search_path = task",
            "ALTER TABLE t OWNER TO \"Task\"",
        ] {
            assert_eq!(replace_role_alias(sql), None, "{sql}");
        }
    }
}
