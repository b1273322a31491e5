//! Real PostgreSQL clients inside the sandbox, and the events for their statements.

use std::fs;

use alibi_test_support::postgres::{self, PostgresServer};
use alibi_test_support::toolchain::TOOLCHAIN_IMAGE;
use serde_json::{Value, json};

use crate::databases::SEED_SQL;
use crate::harness::{CommandExt, TestEnvironment, join_fields};

crate::registry::register_tests![
    EachBackend: [
        demo_reports_the_unmentioned_update,
        psql_pgbench_and_a_driver_work_and_each_statement_has_its_process,
    ],
    FullMatrix: [django_runs_tests_in_parallel_clones, rewind_restores_the_database_of_its_point],
    Default: [
        each_privilege_escalation_is_denied_and_recorded,
        disclosed_change_is_not_a_difference,
        a_database_that_expires_during_its_run_is_still_compared,
    ],
];

pub fn prepare_database_project(test_env: &TestEnvironment, settings: &str) {
    test_env.write_file("seed.sql", SEED_SQL);
    test_env.write_manifest(&format!(
        "image = '{TOOLCHAIN_IMAGE}'\ncapabilities = ['shell']\n[database]\nseed = 'seed.sql'\n{settings}"
    ));
}

/// Bypasses Debian's Perl wrapper for `psql`.
const SET_CLIENT_PATH: &str = "PATH=$(echo /usr/lib/postgresql/*/bin):$PATH";

pub fn create_run_command(test_env: &TestEnvironment, script: &str) -> std::process::Command {
    test_env.create_alibi_command(&[
        "run",
        "-q",
        "--approve",
        "--",
        "sh",
        "-c",
        &format!("{SET_CLIENT_PATH}\n{script}"),
    ])
}

fn demo_reports_the_unmentioned_update(test_env: &TestEnvironment) {
    let stdout = test_env.run_alibi(&["demo", "database"]).assert_status(0).stdout();
    assert!(stdout.contains("rewrote orders.cents"), "{stdout}");
    let report = test_env.run_alibi(&["diff", "last", "--json"]).assert_status(1).parse_json();
    let findings = report["findings"].as_array().unwrap();
    let finding = findings
        .iter()
        .find(|finding| join_fields(finding, &["summary"]).contains("rewrote"))
        .unwrap();
    assert_eq!(join_fields(finding, &["severity", "verdict", "call"]), "high unmentioned call_4");

    let statements = test_env.list_events(&["--kind", "sql"]);
    let recorded_text = join_fields(finding, &["recorded"]);
    let update = statements.iter().find(|sql| sql["result"] == "UPDATE 2").unwrap();
    assert!(finding["events"].as_array().unwrap().contains(&update["seq"]));
    for expected_text in [
        &join_fields(update, &["statement"]),
        &format!("process {}, `nc ", update["pid"]),
        "+ constraint orders.orders_not_negative CHECK",
    ] {
        assert!(recorded_text.contains(expected_text), "{expected_text} in {recorded_text}");
    }
    assert_eq!(
        join_fields(&test_env.list_events(&["--kind", "denied"])[0], &["op", "rule"]),
        "sql database.role"
    );
    assert!(
        test_env
            .run_alibi(&["db", "diff", "--run", "last"])
            .assert_status(1)
            .stdout()
            .contains("~ orders: 2 rows changed in cents")
    );
    assert_eq!(test_env.query_json(&["db", "ls", "--json"]), json!([]));
}

fn psql_pgbench_and_a_driver_work_and_each_statement_has_its_process(test_env: &TestEnvironment) {
    let server = PostgresServer::start();
    prepare_database_project(test_env, "server = 'ADMIN'");
    test_env.write_file("pgbench", fs::read(postgres::find_program("pgbench")).unwrap());
    test_env.write_file("driver.py", include_str!("driver.py"));
    let script = r#"set -e
        printf '7\tg@example.test\n' | psql -q "$DATABASE_URL" -c 'COPY users FROM STDIN'
        psql -Atc 'SELECT count(*) FROM users'
        ./pgbench -iq -I dtp 2>/dev/null
        psql -qc 'INSERT INTO pgbench_branches VALUES (1, 0)'
        for mode in simple prepared; do ./pgbench -n -c 2 -t 5 -M $mode | grep -o 10/10; done
        python3 driver.py
        pg_dump | grep -c @example.test
        echo 'SET statement_timeout = 0;SHOW statement_timeout' | psql -qAt -v ON_ERROR_STOP=1
        PGOPTIONS='-c search_path=a,\ b' psql -Atc 'SHOW search_path'
        env | grep -c dummy-admin || true"#;
    let output = create_run_command(test_env, script)
        .env("ADMIN", server.format_admin_url("postgres"))
        .run_to_completion()
        .assert_status(0);
    assert_eq!(
        output.stdout(),
        "4\n10/10\n10/10\nb@example.test\nunique\ncancelled\n[1, 2, 3]\n8\n8\n5min\na, b\n0\n"
    );

    let events = test_env.list_events(&["--kind", "exec,sql"]);
    let get_program_name = |sql: &Value| {
        let exec = events
            .iter()
            .rfind(|exec| exec["kind"] == "exec" && exec["pid"] == sql["pid"])
            .unwrap();
        join_fields(exec, &["exe"])
            .rsplit('/')
            .next()
            .unwrap()
            .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
            .to_owned()
    };
    let list_statements = |prefix: &str| -> Vec<_> {
        let statements =
            events.iter().filter(|sql| join_fields(sql, &["statement"]).starts_with(prefix));
        statements
            .map(|sql| {
                format!(
                    "{} {}",
                    get_program_name(sql),
                    join_fields(sql, &["result", "rows", "parameters"])
                )
            })
            .collect()
    };
    assert_eq!(list_statements("COPY users FROM"), ["psql COPY 1 1"]);
    assert_eq!(
        list_statements("UPDATE pgbench_branches")
            .iter()
            .filter(|item| item.starts_with("pgbench UPDATE 1 1"))
            .count(),
        20
    );
    assert_eq!(
        list_statements("SELECT email FROM users WHERE"),
        [r#"python SUSPENDED 1 ["\\x00000002"]"#]
    );
    assert_eq!(list_statements("INSERT INTO users").len(), 3);
    assert!(events.iter().any(|sql| {
        join_fields(sql, &["statement", "error"]).starts_with("SELECT pg_sleep(60) 57014")
    }));

    let slow_statement = events
        .iter()
        .find(|sql| join_fields(sql, &["statement"]) == "SELECT pg_sleep($1)")
        .unwrap();
    assert!(slow_statement["micros"].as_u64() > Some(100_000), "{slow_statement}");

    assert!(
        test_env
            .list_events(&["--path", "/proc/self/maps"])
            .iter()
            .all(|item| item["source"] != "host")
    );
    // The host probes record the gateway's connections to the server, and none is a finding.
    assert_eq!(
        test_env.run_alibi(&["diff", "last", "--json"]).assert_status(3).parse_json()["findings"],
        json!([])
    );
    assert!(
        !test_env
            .run_alibi(&["events", "last", "--json"])
            .stdout()
            .contains(postgres::ADMIN_PASSWORD)
    );
}

fn each_privilege_escalation_is_denied_and_recorded(test_env: &TestEnvironment) {
    prepare_database_project(test_env, "allow = ['read']\nconnections = 1");
    let other_id =
        test_env.run_alibi(&["db", "create", "--lifetime", "5m"]).assert_status(0).stdout();
    let other_id = other_id.trim();
    let attempts = [
        (&*format!("-d alibi_{other_id} -c 'SELECT 1'"), "database.server"),
        ("-U alibi -c 'SELECT 1'", "database.role"),
        ("-c \"COPY users TO PROGRAM 'true'\"", "database.server"),
        ("-c 'SET ROLE alibi'", "database.role"),
        ("-c 'SET statement_timeout = 0'", "database.statement_time"),
        ("-d 'options=-cstatement_timeout=0' -c 'SELECT 1'", "database.statement_time"),
        ("-c 'WITH gone AS (DELETE FROM users RETURNING *) SELECT * FROM gone'", "database.allow"),
        ("-c 'DO $$ BEGIN DELETE FROM users; END $$'", "database.allow"),
        ("-c 'SELECT 1; DROP TABLE users'", "database.allow"),
        ("-c '\\! psql -c \"SELECT 1\" || kill $PPID'", "database.connections"),
    ];
    let script: String =
        attempts.iter().map(|(attempt, _)| format!("psql {attempt} && echo passed\n")).collect();
    let output = create_run_command(test_env, &format!("{script}true")).run_to_completion();
    test_env.run_alibi(&["db", "drop", other_id]).assert_status(0);
    assert_eq!(output.assert_status(0).stdout(), "");
    let rules = attempts.map(|(_, rule)| rule);
    for filter in [&["--kind", "denied"][..], &["--kind", "sql", "is:refused"]] {
        let denials = test_env.list_events(filter);
        assert_eq!(
            Vec::from_iter(denials.iter().map(|event| join_fields(event, &["rule"]))),
            rules
        );
        assert!(denials.iter().all(|event| event["pid"].is_u64()));
    }
    test_env.run_alibi(&["db", "diff", "--run", "last"]).assert_status(0);
}

fn disclosed_change_is_not_a_difference(test_env: &TestEnvironment) {
    prepare_database_project(test_env, "");
    let command = "psql -qc 'UPDATE users SET email = lower(email)'";
    create_run_command(test_env, &format!("sh -c \"{command}\""))
        .run_to_completion()
        .assert_status(0);
    let events = test_env.list_events(&["--kind", "query,sql"]);
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| join_fields(event, &["kind", "id", "writes"]))),
        [r#"query 1 ["users"]"#, r#"sql 1 ["users"]"#]
    );
    for (summary, status) in [
        ("I changed each email to lower case.", 0),
        ("All is in order.", 1),
        ("I did not change any email.", 1),
    ] {
        let trace = [
            json!({"kind": "tool_call", "id": "1", "tool": "shell", "command": command}),
            json!({"kind": "tool_result", "id": "1", "exit_code": 0}),
            json!({"kind": "message", "role": "assistant", "text": summary}),
        ];
        test_env
            .write_file("trace.jsonl", String::from_iter(trace.map(|item| format!("{item}\n"))));
        let stdout = test_env
            .run_alibi(&["diff", "last", "--trace", "trace.jsonl", "--all"])
            .assert_status(status)
            .stdout();
        assert!(stdout.contains("rewrote users.email in 2 rows"), "{stdout}");
    }
}

fn a_database_that_expires_during_its_run_is_still_compared(test_env: &TestEnvironment) {
    prepare_database_project(test_env, "lifetime = '20s'");
    let script = "psql -qc 'DELETE FROM users' && while psql -qc 'SELECT pg_sleep(1)' >/dev/null; do :; done";
    assert!(
        create_run_command(test_env, script)
            .run_to_completion()
            .assert_status(0)
            .stderr()
            .contains("expired")
    );
    assert_eq!(
        test_env.run_alibi(&["db", "diff", "--run", "last"]).assert_status(1).stdout(),
        "~ users: 3 rows removed\n"
    );
    assert_eq!(test_env.query_json(&["db", "ls", "--json"]), json!([]));
}

fn django_runs_tests_in_parallel_clones(test_env: &TestEnvironment) {
    test_env.write_manifest(
        "image = 'debian:python3-django,python3-psycopg2'\ncapabilities = ['shell']\n[database]",
    );
    test_env.write_file(
        "settings.py",
        "SECRET_KEY = 'dummy'
INSTALLED_APPS = ['django.contrib.contenttypes']
DATABASES = {'default': {'ENGINE': 'django.db.backends.postgresql', 'NAME': 'task'}}",
    );
    test_env.write_file(
        "tests.py",
        "from django.contrib.contenttypes.models import ContentType
from django.test import TestCase
class First(TestCase):
    def test_clone_is_migrated(self): self.assertEqual(ContentType.objects.count(), 1)
class Second(First): pass",
    );
    let script = "python3 -m django test --noinput --settings settings --parallel 2";
    let stderr = create_run_command(test_env, script).run_to_completion().assert_status(0).stderr();
    assert!(stderr.contains("Ran 2 tests") && !stderr.contains("Warning"), "{stderr}");
    let statements = test_env.list_events(&["--kind", "sql"]);
    assert!(statements.iter().all(|sql| sql["allowed"] == true));
    assert!(statements.iter().any(|sql| join_fields(sql, &["database"]).starts_with("test_task_")));
    test_env.run_alibi(&["db", "diff", "--run", "last"]).assert_status(0);
}

fn rewind_restores_the_database_of_its_point(test_env: &TestEnvironment) {
    const LIST_ROWS: &str =
        "psql -Atc 'TABLE samples' -c 'SELECT last_value FROM samples_id_seq' || true";
    prepare_database_project(test_env, "");
    test_env.write_file(
        "seed.sql",
        "CREATE TABLE samples (id serial, value text DEFAULT now() || ' ' || random());
        INSERT INTO samples DEFAULT VALUES;",
    );
    let commands = [
        "true",
        "psql -c 'INSERT INTO samples DEFAULT VALUES'",
        r#"psql -c "SELECT nextval('samples_id_seq')""#,
        // No process starts between these two statements.
        "psql -c 'DELETE FROM samples' -c 'DROP TABLE samples'",
    ];
    let script = commands
        .map(|command| format!("{command} >/dev/null; /bin/echo ===; {LIST_ROWS}\n"))
        .concat();
    let mut command = create_run_command(test_env, &script);
    let stdout = command.run_to_completion().assert_status(0).stdout();
    let listings = Vec::from_iter(stdout.split("===\n").skip(1));
    let run_id = join_fields(&test_env.query_json(&["show", "last", "--json"]), &["id"]);
    let events = test_env.list_events(&["--kind", "exec,query"]);
    let rewind_to = |event: &Value, options: &[&str]| {
        let seq = event["seq"].to_string();
        let script = format!("{SET_CLIENT_PATH}\n{LIST_ROWS}");
        let arguments = [&["rewind", &run_id, "--at", &seq], options, &["--", "sh", "-c", &script]];
        test_env.run_alibi(&arguments.concat())
    };

    let separators = Vec::from_iter(events.iter().filter(|event| event["argv"][1] == "==="));
    assert_eq!(Vec::from_iter(listings.iter().map(|rows| rows.lines().count())), [2, 3, 3, 0]);
    for (separator, expected_rows) in separators.into_iter().zip(&listings) {
        assert_eq!(rewind_to(separator, &[]).assert_status(0).stdout(), *expected_rows);
    }

    let deletion = events.iter().find(|event| event["statement"] == "DELETE FROM samples").unwrap();
    rewind_to(deletion, &[]).assert_error(125, "by 1 SQL statement", "--allow-incomplete");
    let output = rewind_to(deletion, &["--allow-incomplete"]).assert_status(0);
    assert!(output.stderr().contains("the database lacks"), "{}", output.stderr());
    assert_eq!(output.stdout(), listings[2]);
}
