//! Checks a complete query, and caches the result for queries that differ only in their literals.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use alibi_schemas::manifest::{HumanSize, StatementKind, StatementLimits};
use foldhash::HashMap;
use pg_query::ParserOptions;
use pg_query::protobuf::Token;

use super::checked::{CheckedStatement, StatementEffects};
use super::database_command::DatabaseCommand;
use super::denial::{SYNTAX_RULE, StatementDenial, require_kind};
use super::nodes::get_inner_node;
use super::parser_stack::run_with_parser_stack;
use super::tokens::{SqlToken, compute_fingerprint, tokenize_sql};
use super::tree::TreeChecker;
use crate::util::lock_mutex;

const MAX_CACHE_ENTRY_COUNT: usize = 4096;
const MAX_CACHED_QUERY_BYTES: usize = 4096;
const SQLSTATE_INVALID_BYTE_SEQUENCE: &str = "22021";
const SQLSTATE_STATEMENT_TOO_COMPLEX: &str = "54001";

pub struct StatementChecker {
    limits: StatementLimits,
    /// The single-statement queries that are allowed with any literals.
    effects_by_fingerprint: Mutex<HashMap<Vec<u8>, Arc<StatementEffects>>>,
}

struct CheckedQuery {
    statements: Vec<CheckedStatement>,
    depends_on_literals: bool,
}

impl StatementChecker {
    pub fn new(limits: StatementLimits) -> Self {
        Self { limits, effects_by_fingerprint: Mutex::default() }
    }

    pub fn limits(&self) -> &StatementLimits {
        &self.limits
    }

    /// Returns all statements of `query`, or a denial if any one of them is denied.
    pub fn check_query(&self, query: &[u8]) -> Result<Vec<CheckedStatement>, StatementDenial> {
        if query.len() as u64 > self.limits.statement_size {
            let message =
                format!("the query is longer than {}", HumanSize(self.limits.statement_size));
            return Err(StatementDenial::from_exceeded_limit("database.statement_size", message));
        }
        let Ok(query) = str::from_utf8(query).map(Arc::<str>::from) else {
            let message = "the query is not valid UTF-8";
            return Err(StatementDenial::new(
                SYNTAX_RULE,
                SQLSTATE_INVALID_BYTE_SEQUENCE,
                message,
                None,
            ));
        };
        let tokens = tokenize_sql(&query).map_err(StatementDenial::from_parse_error)?;
        let fingerprint =
            (query.len() <= MAX_CACHED_QUERY_BYTES).then(|| compute_fingerprint(&tokens));
        if let Some(fingerprint) = &fingerprint
            && let Some(effects) =
                lock_mutex(&self.effects_by_fingerprint).get(fingerprint).cloned()
        {
            let range = get_text_range(&query);
            return Ok(vec![CheckedStatement::new(query, range, effects)]);
        }

        let parse_and_check = || self.parse_and_check(&query, &tokens);
        let Some(result) = run_with_parser_stack(estimate_token_count(&tokens), parse_and_check)
        else {
            let message = "the query could not be parsed";
            return Err(StatementDenial::new(
                SYNTAX_RULE,
                SQLSTATE_STATEMENT_TOO_COMPLEX,
                message,
                None,
            ));
        };
        let CheckedQuery { statements, depends_on_literals } = result?;
        if !depends_on_literals
            && let Some(fingerprint) = fingerprint
            && let [statement] = &statements[..]
        {
            let mut cache = lock_mutex(&self.effects_by_fingerprint);
            if cache.len() >= MAX_CACHE_ENTRY_COUNT {
                cache.clear();
            }
            cache.insert(fingerprint, statement.effects.clone());
        }
        Ok(statements)
    }

    fn parse_and_check(
        &self,
        query: &Arc<str>,
        tokens: &[SqlToken<'_>],
    ) -> Result<CheckedQuery, StatementDenial> {
        let parse_result = pg_query::parse(query, ParserOptions::DEFAULT)
            .map_err(StatementDenial::from_parse_error)?;
        if let [raw_statement] = &parse_result.protobuf.stmts[..]
            && let Some(node) = get_inner_node(raw_statement.stmt.as_deref())
            && let Some(command) = DatabaseCommand::from_statement(node)?
        {
            return self.check_database_command(query, command);
        }
        let mut tree_checker = TreeChecker::new(&self.limits);
        tree_checker.check_tokens(tokens)?;
        let mut statements = Vec::new();
        for raw_statement in &parse_result.protobuf.stmts {
            tree_checker.check_statement(raw_statement.stmt.as_deref())?;
            let start = raw_statement.stmt_location as usize;
            let end = match raw_statement.stmt_len {
                0 => query.len(),
                length => start + length as usize,
            };
            let effects = tree_checker.take_effects().into();
            statements.push(CheckedStatement::new(query.clone(), start..end, effects));
        }
        Ok(CheckedQuery { statements, depends_on_literals: tree_checker.depends_on_literals() })
    }

    fn check_database_command(
        &self,
        query: &Arc<str>,
        command: DatabaseCommand,
    ) -> Result<CheckedQuery, StatementDenial> {
        require_kind(&self.limits, StatementKind::Schema, "creating or dropping a database")?;
        let effects = StatementEffects {
            is_mutation: true,
            database_command: Some(command),
            ..StatementEffects::default()
        };
        let statement = CheckedStatement::new(query.clone(), get_text_range(query), effects.into());
        Ok(CheckedQuery { statements: vec![statement], depends_on_literals: true })
    }
}

/// Returns the range of the only statement in `query`, without its terminator.
fn get_text_range(query: &str) -> Range<usize> {
    0..query.trim_end().trim_end_matches(';').len()
}

/// Includes an estimate for each string literal, because it can be a function body with its own tokens.
fn estimate_token_count(tokens: &[SqlToken<'_>]) -> usize {
    let string_literals =
        tokens.iter().filter(|token| matches!(token.kind, Token::Sconst | Token::Usconst));
    tokens.len() + string_literals.map(|token| token.text.len() / 2).sum::<usize>()
}
