//! Checks the functions that a query names. Any expression can call a function, so the check uses
//! tokens, where it cannot miss a node type of the parse tree.

use alibi_schemas::manifest::{StatementKind, StatementLimits};
use pg_query::protobuf::Token;

use super::denial::{CheckResult, SYNTAX_RULE, StatementDenial, require_kind};
use super::settings::check_setting;
use super::tokens::SqlToken;

/// Functions that access the server's files or another database.
const EXTERNAL_ACCESS_FUNCTIONS: [&str; 12] = [
    "dblink",
    "dblink_connect",
    "dblink_connect_u",
    "dblink_exec",
    "dblink_open",
    "lo_export",
    "lo_import",
    "pg_file_write",
    "pg_ls_dir",
    "pg_read_binary_file",
    "pg_read_file",
    "pg_stat_file",
];
/// Functions that execute a string argument as a query.
const DYNAMIC_SQL_FUNCTIONS: [&str; 10] = [
    "connectby",
    "crosstab",
    "crosstab2",
    "crosstab3",
    "crosstab4",
    "query_to_xml",
    "query_to_xml_and_xmlschema",
    "query_to_xmlschema",
    "ts_rewrite",
    "ts_stat",
];
/// The tokens of a pg_dump query that is exempt, although the setting's name is not an argument.
const PG_DUMP_SET_CONFIG_QUERY: &str = "SELECT set_config ( name , 'view, foreign-table' , false ) FROM pg_settings WHERE name = 'restrict_nonsystem_relation_kind'";

/// Returns whether the result depends on the value of a literal in `tokens`.
pub fn check_function_names(
    tokens: &[SqlToken<'_>],
    limits: &StatementLimits,
) -> Result<bool, StatementDenial> {
    // A view or a rule would let a later statement write to `pg_settings` under another name.
    let may_define_alias =
        tokens.iter().any(|token| matches!(token.kind, Token::View | Token::Rule));
    let mut depends_on_literals = false;
    for (index, token) in tokens.iter().enumerate() {
        if token.kind == Token::Uident {
            let action = "use a Unicode-escaped identifier (U&\"…\")";
            return Err(StatementDenial::from_forbidden_action(SYNTAX_RULE, action));
        }
        if token.kind != Token::Ident {
            continue;
        }
        let name = token.text.trim_matches('"');
        let is_named = |candidate: &&str| name.eq_ignore_ascii_case(candidate);
        if EXTERNAL_ACCESS_FUNCTIONS.iter().any(is_named) {
            let action = format!("use {name}, which accesses data outside its database");
            return Err(StatementDenial::from_forbidden_action("database.server", action));
        } else if DYNAMIC_SQL_FUNCTIONS.iter().any(is_named) {
            require_kind(limits, StatementKind::Dynamic, name)?;
        } else if is_named(&"pg_settings") && may_define_alias {
            require_kind(limits, StatementKind::Dynamic, "a view or a rule over pg_settings")?;
        } else if is_named(&"set_config") {
            depends_on_literals = true;
            if index != 1 || !is_pg_dump_set_config(tokens) {
                check_set_config_call(&tokens[index + 1..], limits)?;
            }
        }
    }
    Ok(depends_on_literals)
}

fn is_pg_dump_set_config(tokens: &[SqlToken<'_>]) -> bool {
    tokens.iter().map(|token| token.text).collect::<Vec<_>>().join(" ") == PG_DUMP_SET_CONFIG_QUERY
}

/// `call_tokens` start after the function's name.
fn check_set_config_call(call_tokens: &[SqlToken<'_>], limits: &StatementLimits) -> CheckResult {
    let get_literal_argument = |index: usize| {
        let token = call_tokens.get(index)?;
        let next_token = call_tokens.get(index + 1)?;
        let value = token.text.strip_circumfix('\'', '\'')?;
        (token.kind == Token::Sconst && next_token.text == "," && !value.contains('\''))
            .then_some(value)
    };
    match get_literal_argument(1).filter(|_| call_tokens[0].text == "(") {
        Some(setting_name) => check_setting(limits, setting_name, get_literal_argument(3)),
        None => require_kind(limits, StatementKind::Dynamic, "set_config with a computed name"),
    }
}
