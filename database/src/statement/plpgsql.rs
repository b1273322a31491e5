//! Lists the SQL statements in a PL/pgSQL body.
//!
//! libpg_query's PL/pgSQL compiler has no catalog, so it rejects valid bodies that use `%ROWTYPE`,
//! an enum, or a type outside `public`. The statement structure does not depend on types: like the
//! server, this module finds it from keywords. Text that it does not recognize is returned as SQL,
//! which the caller must parse, so an unknown construct is never skipped.

use std::borrow::Cow;
use std::ops::Range;

use pg_query::protobuf::Token;

use super::tokens::SqlToken;

/// Statements that contain only expressions, which cannot have a data-modifying `WITH`.
const EXPRESSION_STATEMENTS: [&str; 9] =
    ["assert", "close", "continue", "exit", "fetch", "get", "move", "null", "raise"];

#[derive(Debug, PartialEq)]
pub enum EmbeddedSql<'a> {
    /// A statement without its `INTO` clause, and its offset in the body.
    Statement { text: Cow<'a, str>, offset: usize },
    /// An `EXECUTE` of a string.
    Dynamic,
}

/// Returns `None` if the structure of `source`, which has these `tokens`, is invalid.
pub fn list_embedded_sql<'a>(
    source: &'a str,
    tokens: &[SqlToken<'a>],
) -> Option<Vec<EmbeddedSql<'a>>> {
    let mut scanner = BodyScanner { source, tokens, statements: Vec::new() };
    // A compiler option, such as `#variable_conflict use_column`, has three tokens.
    while scanner.is_at(0, "#") {
        scanner.advance(3)?;
    }
    while !scanner.tokens.is_empty() {
        scanner.scan_statement()?;
    }
    Some(scanner.statements)
}

struct BodyScanner<'a, 't> {
    source: &'a str,
    /// The tokens that are not consumed yet.
    tokens: &'t [SqlToken<'a>],
    statements: Vec<EmbeddedSql<'a>>,
}

impl<'a, 't> BodyScanner<'a, 't> {
    fn is_at(&self, index: usize, text: &str) -> bool {
        self.tokens.get(index).is_some_and(|token| token.matches(text))
    }

    fn advance(&mut self, token_count: usize) -> Option<()> {
        self.tokens = self.tokens.get(token_count..)?;
        Some(())
    }

    /// Consumes the next `terminator` outside parentheses, and returns the tokens before it.
    fn take_until(&mut self, terminator: &str) -> Option<&'t [SqlToken<'a>]> {
        let index = find_unnested(self.tokens, |token| token.matches(terminator))?;
        let clause = &self.tokens[..index];
        self.advance(index + 1)?;
        clause.iter().all(|token| !token.matches(";")).then_some(clause)
    }

    /// Consumes one statement, or the part of a compound statement that precedes a nested one.
    fn scan_statement(&mut self) -> Option<()> {
        let is_assignment = [":=", "=", "[", "."].iter().any(|text| self.is_at(1, text));
        let first_token = self.tokens.first()?;
        match &*first_token.text.to_ascii_lowercase() {
            "<<" if self.is_at(2, ">>") => self.advance(3),
            "begin" | "else" | "loop" => self.advance(1),
            "declare" => self.scan_declarations(),
            "end" => self.scan_end(),
            "if" | "when" => self.take_until("then").map(drop),
            "case" => self.take_until("when").and_then(|_| self.take_until("then")).map(drop),
            "foreach" | "while" => self.take_until("loop").map(drop),
            "for" => self.scan_for_header(),
            // The remaining keywords are not reserved, so they can name a variable.
            _ if is_assignment && !first_token.matches("execute") => self.take_until(";").map(drop),
            "elseif" | "elsif" => self.take_until("then").map(drop),
            "exception" => self.advance(1),
            keyword if EXPRESSION_STATEMENTS.contains(&keyword) => self.take_until(";").map(drop),
            "return" if !self.is_at(1, "query") => self.take_until(";").map(drop),
            "return" => {
                let clause = self.take_until(";")?;
                self.push_query(&clause[2..])
            }
            "open" => {
                let clause = self.take_until(";")?;
                match find_unnested(clause, |token| token.matches("for")) {
                    Some(index) => self.push_query(&clause[index + 1..]),
                    None => Some(()),
                }
            }
            "perform" => {
                let clause = self.take_until(";")?;
                // The padding preserves offsets.
                let text = format!(" SELECT{}", &self.source[get_span(clause)?]["perform".len()..]);
                let offset = first_token.offset;
                self.statements.push(EmbeddedSql::Statement { text: text.into(), offset });
                Some(())
            }
            _ => self.scan_sql_statement(),
        }
    }

    /// Consumes `DECLARE` up to `BEGIN`. Only a cursor's declaration contains a statement.
    fn scan_declarations(&mut self) -> Option<()> {
        while !self.is_at(0, "begin") {
            if self.is_at(0, "declare") {
                self.advance(1)?;
                continue;
            }
            let declaration = self.take_until(";")?;
            let mut modifiers = declaration.iter().skip(1);
            let type_token =
                modifiers.find(|token| !token.matches("no") && !token.matches("scroll"));
            if type_token.is_some_and(|token| token.matches("cursor")) {
                let index = find_unnested(declaration, |token| {
                    token.matches("for") || token.matches("is")
                })?;
                self.push_query(&declaration[index + 1..])?;
            }
        }
        Some(())
    }

    /// Consumes `END [IF | CASE | LOOP] [label] [;]`.
    fn scan_end(&mut self) -> Option<()> {
        let length = self.tokens.iter().position(|token| token.matches(";"));
        let length = length.unwrap_or(self.tokens.len());
        (length <= 3).then_some(())?;
        self.advance((length + 1).min(self.tokens.len()))
    }

    /// Consumes `FOR targets IN source LOOP`, where the source is a range, a cursor or a query.
    fn scan_for_header(&mut self) -> Option<()> {
        self.take_until("in")?;
        let source = self.take_until("loop")?;
        let is_range = find_unnested(source, |token| token.kind == Token::DotDot).is_some();
        let is_cursor = match source {
            [_] => true,
            [name, next, ..] => name.kind == Token::Ident && next.matches("("),
            [] => false,
        };
        if !source.first()?.matches("execute") && (is_range || is_cursor) {
            return Some(());
        }
        self.push_query(source)
    }

    fn scan_sql_statement(&mut self) -> Option<()> {
        let index = find_unnested(self.tokens, |token| token.matches(";"))?;
        let statement = &self.tokens[..index];
        self.advance(index + 1)?;
        let into_clause = find_into_clause(statement).filter(|_| !statement[0].matches("execute"));
        let Some(into_clause) = into_clause else { return self.push_query(statement) };
        let span = get_span(statement)?;
        let padding = " ".repeat(into_clause.len());
        let text = [
            &self.source[span.start..into_clause.start],
            &padding,
            self.source.get(into_clause.end..span.end)?,
        ];
        self.statements
            .push(EmbeddedSql::Statement { text: text.concat().into(), offset: span.start });
        Some(())
    }

    fn push_query(&mut self, query: &[SqlToken<'a>]) -> Option<()> {
        let span = get_span(query)?;
        self.statements.push(if query[0].matches("execute") {
            EmbeddedSql::Dynamic
        } else {
            EmbeddedSql::Statement { offset: span.start, text: self.source[span].into() }
        });
        Some(())
    }
}

/// Returns the index of the first token outside parentheses and brackets that `is_match` accepts.
fn find_unnested(
    tokens: &[SqlToken<'_>],
    is_match: impl Fn(&SqlToken<'_>) -> bool,
) -> Option<usize> {
    let mut depth = 0_usize;
    for (index, token) in tokens.iter().enumerate() {
        match token.text {
            "(" | "[" => depth += 1,
            ")" | "]" => depth = depth.checked_sub(1)?,
            _ if depth == 0 && is_match(token) => return Some(index),
            _ => {}
        }
    }
    None
}

/// Returns the byte range of `INTO [STRICT] variable [, …]`, which the server removes.
fn find_into_clause(statement: &[SqlToken<'_>]) -> Option<Range<usize>> {
    let is_at = |index: usize, text| statement.get(index).is_some_and(|token| token.matches(text));
    let start = (1..statement.len()).find(|&index| {
        is_at(index, "into") && !is_at(index - 1, "insert") && !is_at(index - 1, "merge")
    })?;
    let mut last = start + 1 + usize::from(is_at(start + 1, "strict"));
    while is_at(last + 1, ",") || is_at(last + 1, ".") {
        last += 2;
    }
    get_span(statement.get(start..=last)?)
}

fn get_span(tokens: &[SqlToken<'_>]) -> Option<Range<usize>> {
    Some(tokens.first()?.offset..tokens.last()?.span().end)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::statement::tokenize_sql;

    /// Each fragment is a valid statement in a set-returning function. `@` is a nested statement.
    const FRAGMENTS: [&str; 22] = [
        "n := (CASE WHEN n IS NULL THEN 1 END) + 1;",
        "a[1] = n;",
        "DELETE FROM t RETURNING id, id INTO STRICT n, m;",
        "INSERT INTO t SELECT 1 RETURNING * INTO r;",
        "SELECT INTO n count(*) FROM u;",
        "PERFORM f(1);",
        "EXECUTE 'x' INTO n USING 1;",
        "RAISE EXCEPTION 'a; %', n;",
        "RETURN QUERY (TABLE v);",
        "RETURN QUERY EXECUTE 'x';",
        "OPEN c NO SCROLL FOR SELECT 2 FOR UPDATE;",
        "OPEN c FOR EXECUTE 'x';",
        "IF n IN (1) THEN @ ELSIF (n > 2) THEN @ ELSE @ END IF;",
        "CASE n WHEN 1, 2 THEN @ WHEN 3 THEN @ END CASE;",
        "<<l>> FOR i IN REVERSE 9..n BY 2 LOOP @ EXIT l WHEN i = 1; END LOOP l;",
        "FOR r IN UPDATE t SET id = 1 RETURNING * LOOP @ END LOOP;",
        "FOR r IN EXECUTE ('x') LOOP @ END LOOP;",
        "FOREACH n IN ARRAY a LOOP @ END LOOP;",
        "WHILE n < 1 LOOP @ END LOOP;",
        "BEGIN @ EXCEPTION WHEN unique_violation OR SQLSTATE '22012' THEN @ END;",
        "DECLARE d SCROLL CURSOR (k int) IS SELECT k; BEGIN FOR x IN d(1) LOOP @ END LOOP; END;",
        "GET DIAGNOSTICS n = ROW_COUNT;",
    ];

    fn normalize_statement(text: &str) -> String {
        Vec::from_iter(text.split_whitespace()).join(" ")
    }

    fn collect_compiled_sql(tree: &Value, statements: &mut Vec<String>) {
        match tree {
            Value::Array(items) => {
                items.iter().for_each(|item| collect_compiled_sql(item, statements));
            }
            Value::Object(fields) => {
                for (name, value) in fields {
                    match &**name {
                        "PLpgSQL_stmt_dynexecute" | "PLpgSQL_stmt_dynfors" | "dynquery" => {
                            statements.push("EXECUTE".into());
                        }
                        "PLpgSQL_expr" if value["parseMode"].as_u64().unwrap_or(0) == 0 => {
                            statements.push(normalize_statement(value["query"].as_str().unwrap()));
                        }
                        _ => {}
                    }
                    collect_compiled_sql(value, statements);
                }
            }
            _ => {}
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn statements_equal_those_of_the_plpgsql_compiler(
            fragments in prop::collection::vec(prop::sample::select(&FRAGMENTS[..]), 1..8)
        ) {
            let mut body = "DECLARE n int; m int; a int[]; r record; c refcursor; BEGIN @ END".to_owned();
            for fragment in fragments {
                body = body.replacen('@', &format!("{fragment} @"), 1);
            }
            let body = body.replace('@', "NULL;");
            let definition = format!("CREATE FUNCTION f() RETURNS SETOF int LANGUAGE plpgsql AS $${body}$$");
            let mut expected = Vec::new();
            collect_compiled_sql(&pg_query::parse_plpgsql(&definition).unwrap(), &mut expected);
            let statements = list_embedded_sql(&body, &tokenize_sql(&body).unwrap()).unwrap();
            let mut actual = Vec::from_iter(statements.iter().map(|statement| match statement {
                EmbeddedSql::Statement { text, .. } => normalize_statement(text),
                EmbeddedSql::Dynamic => "EXECUTE".into(),
            }));
            actual.sort();
            expected.sort();
            prop_assert_eq!(actual, expected, "{}", body);
        }

        #[test]
        fn arbitrary_tokens_do_not_panic(
            body in "((begin|end|for|in|loop|into|strict|declare|cursor|return|query|open|perform|case|when|é|#|<<|;|,|\\.|\\(|\\)) ){0,12}"
        ) {
            list_embedded_sql(&body, &tokenize_sql(&body).unwrap());
        }
    }
}
