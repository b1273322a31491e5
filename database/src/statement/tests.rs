use alibi_schemas::manifest::{DatabaseConfig, StatementKind, StatementLimits};
use proptest::prelude::*;

use super::checker::StatementChecker;

fn create_checker(allowed_kinds: &[StatementKind]) -> StatementChecker {
    StatementChecker::new(StatementLimits {
        allow: allowed_kinds.into(),
        ..DatabaseConfig::default().statement_limits()
    })
}

fn create_default_checker() -> StatementChecker {
    StatementChecker::new(DatabaseConfig::default().statement_limits())
}

/// Returns the rule that denies `query`, or `allowed`.
fn get_denying_rule(checker: &StatementChecker, query: &str) -> &'static str {
    checker.check_query(query.as_bytes()).map_or_else(|denial| denial.rule, |_| "allowed")
}

const FORBIDDEN_STATEMENTS: [(&str, &str); 19] = [
    ("COPY t TO PROGRAM 'id'", "database.server"),
    ("COPY t FROM '/etc/passwd'", "database.server"),
    ("SELECT pg_catalog.\"pg_read_file\"('x')", "database.server"),
    ("ALTER SYSTEM SET work_mem = 1", "database.server"),
    ("ALTER DATABASE task SET statement_timeout = 0", "database.server"),
    ("GRANT CONNECT ON DATABASE task TO PUBLIC", "database.server"),
    ("CREATE DATABASE other IS_TEMPLATE true", "database.server"),
    ("LOAD 'x'", "database.server"),
    ("SET ROLE alibi", "database.role"),
    ("SET SESSION AUTHORIZATION alibi", "database.role"),
    ("SELECT set_config('ROLE', 'alibi', false)", "database.role"),
    ("ALTER ROLE CURRENT_USER PASSWORD 'x'", "database.role"),
    ("SET statement_timeout = 0", "database.statement_time"),
    ("SET LOCAL \"Statement_Timeout\" TO '1h'", "database.statement_time"),
    ("SELECT set_config('statement_timeout', '1' || 'h', false)", "database.statement_time"),
    ("SELECT set_config('statement_' || 'timeout', '0', false)", "database.allow"),
    ("SELECT query_to_xml('SELECT 1', true, true, '')", "database.allow"),
    ("UPDATE pg_settings SET setting = '0'", "database.settings"),
    ("SET standard_conforming_strings = off", "database.settings"),
];

#[test]
fn forbidden_statements_are_denied_at_any_nesting_level() {
    let checker = create_default_checker();
    for (statement, expected_rule) in FORBIDDEN_STATEMENTS {
        let plpgsql_statement =
            statement.replacen("SELECT", "PERFORM", usize::from(statement.starts_with("SELECT")));
        for query in [
            statement.to_owned(),
            format!("SELECT 1; /* ; */ {statement}; SELECT 2"),
            format!("DO $a$ BEGIN IF true THEN {plpgsql_statement}; END IF; END $a$"),
            format!(
                "DO $a$ BEGIN NULL; EXCEPTION WHEN others THEN DO $b$ BEGIN {plpgsql_statement}; END $b$; END $a$"
            ),
            format!("CREATE FUNCTION f() RETURNS void LANGUAGE sql AS $a$ {statement} $a$"),
        ] {
            assert_eq!(get_denying_rule(&checker, &query), expected_rule, "{query}");
        }
    }
    for query in [
        "DO $$ BEGIN EXECUTE 'SET ROLE alibi'; END $$",
        "DO $$ DECLARE c refcursor; BEGIN OPEN c FOR EXECUTE 'x'; END $$",
        "DO LANGUAGE plperl 'x'",
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN SET ROLE x; RETURN NEW; END'",
        "CREATE FUNCTION f() RETURNS int SET statement_timeout = 0 RETURN 1",
        "SELECT U&\"set\\005fconfig\"('role', 'x', true)",
        "SELECT set_config('ro'\n'le', 'x', true)",
        "PREPARE TRANSACTION 'x'",
        "SELECT 1; DROP DATABASE other",
        "DO $$ BEGIN CREATE DATABASE other; END $$",
        "CREATE SCHEMA s GRANT ALL ON DATABASE other TO task",
        "CREATE DATABASE other OWNER alibi",
        "DO $$ DECLARE m app.mood; BEGIN m := 'a'; SET ROLE alibi; END $$",
        "DO $x$/* $$ $outer$ 'BEGIN END' -- */ BEGIN SET statement_timeout = 0; END$x$",
        "CREATE VIEW knobs AS SELECT * FROM pg_catalog.pg_settings",
        "CREATE AGGREGATE a(text, boolean) (sfunc = 'set_config', stype = text)",
        "SELECT * FROM crosstab('SELECT 1') AS t(a int)",
    ] {
        assert_ne!(get_denying_rule(&checker, query), "allowed", "{query}");
    }
}

#[test]
fn nested_writes_are_denied_in_read_only_mode() {
    let checker = create_checker(&[StatementKind::Read]);
    for query in [
        "WITH a AS (SELECT 1), b AS (DELETE FROM t RETURNING *) SELECT * FROM b",
        "(WITH b AS (DELETE FROM t RETURNING 1) SELECT * FROM b) UNION SELECT 1",
        "EXPLAIN ANALYZE UPDATE t SET a = 1",
        "COPY (INSERT INTO t DEFAULT VALUES RETURNING *) TO STDOUT",
        "PREPARE p AS DELETE FROM t",
        "SELECT * INTO u FROM t",
        "DO $$ DECLARE r record; BEGIN FOR r IN DELETE FROM t RETURNING * LOOP END LOOP; END $$",
        "DO $$ DECLARE r app.t%ROWTYPE; BEGIN r.a := 1; DELETE FROM t RETURNING * INTO r; END $$",
        "CREATE DATABASE test_task",
        "BEGIN READ WRITE",
        "SET default_transaction_read_only = off",
    ] {
        assert_eq!(get_denying_rule(&checker, query), "database.allow", "{query}");
    }
}

#[test]
fn typical_migration_and_driver_queries_are_allowed() {
    let checker = create_default_checker();
    let long_sum = format!("SELECT {}1", "1 + ".repeat(2000));
    for query in [
        "",
        "SET client_encoding TO 'UTF8'; SET standard_conforming_strings = on; SET statement_timeout = '5s'; RESET ALL",
        "SELECT pg_catalog.set_config('search_path', '', false), set_config('app.user', $1, true)",
        "SELECT set_config(name, 'view, foreign-table', false) FROM pg_settings WHERE name = 'restrict_nonsystem_relation_kind'",
        "BEGIN; SAVEPOINT a; ALTER TABLE t ADD COLUMN c int; CREATE INDEX ON t (c); COMMIT",
        "DO $$ BEGIN CREATE TYPE mood AS ENUM ('a'); EXCEPTION WHEN duplicate_object THEN NULL; END $$",
        "DO $$ DECLARE n int; r t%ROWTYPE; m mood; BEGIN SELECT count(*) INTO n FROM t; n := n + 1; RAISE NOTICE '%', n; END $$",
        "CREATE FUNCTION touch() RETURNS trigger AS $$ BEGIN NEW.at := now(); RETURN NEW; END $$ LANGUAGE plpgsql",
        "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF TG_OP = 'DELETE' THEN INSERT INTO log VALUES (OLD.id, TG_ARGV[0], '\\'); END IF; RETURN NULL; END $$",
        "CREATE FUNCTION one() RETURNS int BEGIN ATOMIC SELECT 1; END",
        "SELECT 'COPY t TO PROGRAM' -- SET ROLE x",
        &long_sum,
    ] {
        assert_eq!(get_denying_rule(&checker, query), "allowed", "{query}");
    }
}

#[test]
fn query_is_split_into_statements_with_their_written_tables() {
    let statements = create_default_checker()
        .check_query(
            b"SELECT ';'; WITH d AS (DELETE FROM a) UPDATE s.b SET c = 1 ;\n TRUNCATE c, d",
        )
        .unwrap();
    let summaries: Vec<_> = statements
        .iter()
        .map(|statement| {
            format!("{} {}", &statement.text()[..4], statement.effects.written_tables.join(","))
        })
        .collect();
    assert_eq!(summaries, ["SELE ", "WITH b,a", "TRUN c,d"]);
}

#[test]
fn results_that_depend_on_literals_are_not_cached() {
    let checker = create_default_checker();
    for (allowed_query, denied_query) in [
        ("SET statement_timeout = 1", "SET statement_timeout = 0"),
        ("SELECT set_config('a.b', 'x', true)", "SELECT set_config('role', 'x', true)"),
        ("DO 'BEGIN END'", "DO 'BEGIN SET ROLE x; END'"),
        ("COPY t TO ''", "COPY t TO '/tmp/x'"),
    ] {
        assert_eq!(get_denying_rule(&checker, allowed_query), "allowed");
        assert_ne!(get_denying_rule(&checker, denied_query), "allowed", "{denied_query}");
    }
}

#[test]
fn nesting_beyond_the_parser_limit_is_denied() {
    for (open, close) in
        [("1+", ""), ("(", ")"), ("(SELECT ", ")"), ("1 UNION SELECT ", ""), ("NOT ", "")]
    {
        for depth in [30, 1500, 4900, 60_000] {
            let query = format!("SELECT {}1{}", open.repeat(depth), close.repeat(depth));
            let blocks =
                [format!("DO $$ BEGIN {query}; END $$"), format!("DO U&'BEGIN {query}; END'")];
            for query in blocks.into_iter().chain([query]) {
                let rule = get_denying_rule(&create_default_checker(), &query);
                // At intermediate values of `depth`, either result is valid, but the stack must not
                // overflow.
                match depth {
                    30 => assert_eq!(rule, "allowed", "{open}"),
                    60_000 => assert_ne!(rule, "allowed", "{open}"),
                    _ => {}
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn cached_result_equals_uncached_result(
        queries in prop::collection::vec("(SELECT|DELETE FROM t WHERE|SET role =|DO|DELETE FROM t1 WHERE) (1|'none'|'a'|set_config\\('(role|a.b)', 'a', true\\)|a)( |;|; SET ROLE a)", 1..12)
    ) {
        let caching_checker = create_default_checker();
        for query in queries {
            let summarize_query = |checker: &StatementChecker| {
                let statements = checker.check_query(query.as_bytes()).ok()?;
                Some(Vec::from_iter(statements.iter().map(|statement| (statement.text().to_owned(), statement.effects.clone()))))
            };
            prop_assert_eq!(summarize_query(&caching_checker), summarize_query(&create_default_checker()), "{}", query);
        }
    }
}
