//! `alibi db`, and the leases of databases, on real PostgreSQL.

use std::fs;
use std::process::Stdio;

use alibi_test_support::postgres::{self, PostgresServer};
use nix::sys::signal::SIGKILL;
use serde_json::{Value, json};

use crate::harness::{
    CommandExt, CommandOutput, RunningProcess, TestEnvironment, join_fields, wait_until,
};

crate::registry::register_tests![
    Default: [
        database_is_created_queried_diffed_and_dropped_without_a_vm,
        seed_encoding_and_line_endings_do_not_matter,
        database_starts_from_a_template_or_a_schema,
        exceeded_limit_is_an_error_not_a_truncated_result,
        role_privileges_deny_dynamic_sql,
        cleanup_after_kill_or_expiry_drops_only_own_objects,
        untrusted_or_unreachable_server_is_an_error,
    ],
];

pub const SEED_SQL: &str = "CREATE TABLE users (id int PRIMARY KEY, email text NOT NULL);\n\
    INSERT INTO users VALUES (1, 'A@example.test'), (2, 'b@example.test'), (3, 'C@example.test');\n";
pub const LIST_ALIBI_OBJECTS_SQL: &str = "SELECT datname FROM pg_database WHERE datname ~ '^alibi_' UNION ALL SELECT rolname FROM pg_roles WHERE rolname ~ '^alibi_'";

/// Runs `alibi db`, and drops the remaining databases on drop, so that no local server outlives the test.
struct DatabaseCli<'a>(&'a TestEnvironment, Option<&'a PostgresServer>);

impl DatabaseCli<'_> {
    fn create_command(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = self.0.create_alibi_command(arguments);
        command.envs(self.1.iter().flat_map(|server| {
            [
                ("ADMIN", server.format_admin_url("postgres")),
                ("SHOP", server.format_admin_url("shop")),
            ]
        }));
        command
    }

    fn run_db(&self, arguments: &[&str]) -> CommandOutput {
        self.create_command(&[&["db"], arguments].concat()).run_to_completion()
    }

    #[track_caller]
    fn read_stdout(&self, arguments: &[&str]) -> String {
        self.run_db(arguments).assert_status(0).stdout().trim_end().into()
    }

    #[track_caller]
    fn query_rows(&self, db: &str, sql: &str) -> Value {
        self.run_db(&["query", db, sql, "--json"]).assert_status(0).parse_json()[0]["rows"].take()
    }

    #[track_caller]
    fn assert_query_denied(&self, db: &str, sql: &str, cause: &str) {
        let output = self.run_db(&["query", db, sql]).assert_status(2);
        assert!(
            output.stderr().contains(cause) && output.stdout().is_empty(),
            "{sql}: {}",
            output.stderr()
        );
    }

    fn read_lease(&self, id: &str) -> Value {
        serde_json::from_slice(
            &fs::read(self.0.store_directory().join(format!("databases/{id}.lease"))).unwrap(),
        )
        .unwrap()
    }
}

impl Drop for DatabaseCli<'_> {
    fn drop(&mut self) {
        while self.run_db(&["drop", "last"]).0.status.success() {}
    }
}

fn database_is_created_queried_diffed_and_dropped_without_a_vm(test_env: &TestEnvironment) {
    let db = DatabaseCli(test_env, None);
    test_env.write_file("seed.sql", SEED_SQL);
    let id = db.read_stdout(&["create", "--name", "first", "--seed", "seed.sql"]);
    db.read_stdout(&["create", "--name", "twin", "--seed", "seed.sql"]);
    db.assert_query_denied("first", "BEGIN; DELETE FROM users", "rolled back");
    let digest = db.read_stdout(&["digest", "first"]);
    assert_eq!(db.read_stdout(&["digest", "twin"]), digest);
    assert_eq!(db.read_stdout(&["diff", "first"]), "");
    db.run_db(&["create", "--name", "first"]).assert_error(2, "exists already", "another name");
    db.create_command(&["db", "create"])
        .env("ALIBI_DATABASE_QUOTA", "2")
        .run_to_completion()
        .assert_error(2, "limit of 2", "alibi db ls");

    assert_eq!(
        db.read_stdout(&["query", "first", "SELECT E'\\x1b[2J' AS a, NULL AS b"]),
        "a          b\n\\u{1b}[2J  (null)\nSELECT 1"
    );
    let change = "\u{feff}UPDATE users SET email = lower(email);\r\nDELETE FROM users WHERE id = 2;\r\nALTER TABLE users ADD age int;\r\n";
    assert_eq!(
        db.create_command(&["db", "query", "first"])
            .run_with_input(change.as_bytes())
            .assert_status(0)
            .stdout(),
        "UPDATE 3\nDELETE 1\nALTER TABLE\n"
    );
    assert_ne!(db.read_stdout(&["digest", "first"]), digest);
    assert_eq!(
        db.run_db(&["diff", "first"]).assert_status(1).stdout(),
        "+ column users.age integer\n~ users: 1 row removed, 2 rows changed in email\n"
    );
    assert_eq!(db.read_stdout(&["diff", "twin"]), "");

    let directory = join_fields(&db.read_lease(&id)["access"]["login"], &["host"]);
    assert_ne!(std::os::unix::fs::MetadataExt::uid(&fs::metadata(&directory).unwrap()), 0);
    db.run_db(&["drop", "first", "third"]).assert_error(2, "`third`", "alibi db ls");
    db.read_stdout(&["drop", "first", "twin"]);
    assert_eq!(db.read_stdout(&["list", "--json"]), "[]");
    assert!(!fs::exists(directory).unwrap());
}

fn seed_encoding_and_line_endings_do_not_matter(test_env: &TestEnvironment) {
    let db = DatabaseCli(test_env, None);
    let seed = format!(
        "{SEED_SQL}COPY users FROM stdin;\n4\td@example.test\n\\.\nUPDATE users SET id = id + 1 WHERE id = 4;\n"
    );
    let utf16_bytes: Vec<u8> =
        format!("\u{feff}{seed}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for seed_bytes in [
        format!("\u{feff}\n\n{}", seed.replace('\n', "\r\n")).into(),
        seed.trim_end_matches([';', '\n']).into(),
        utf16_bytes,
    ] {
        test_env.write_file("seed.sql", seed_bytes);
        db.read_stdout(&["create", "--seed", "seed.sql"]);
        assert_eq!(
            db.query_rows("last", "SELECT sum(id), sum(length(email)) FROM users"),
            json!([["11", "56"]])
        );
    }
    for (line, cause) in [
        ("SELECT nothing;", "does not exist"),
        ("\\! touch marker", "psql's"),
        ("SELECT 'cut", "unterminated"),
    ] {
        test_env.write_file("seed.sql", format!("{SEED_SQL}\n{line}"));
        let stderr = db.run_db(&["create", "--seed", "seed.sql"]).assert_status(2).stderr();
        assert!(stderr.contains("line 4 of seed.sql") && stderr.contains(cause), "{stderr}");
    }
    assert_eq!(db.run_db(&["ls", "--json"]).parse_json().as_array().unwrap().len(), 3);
}

fn database_starts_from_a_template_or_a_schema(test_env: &TestEnvironment) {
    let server = PostgresServer::start();
    let db = DatabaseCli(test_env, Some(&server));
    server.run_statements("postgres", &["CREATE DATABASE shop"]);
    let schema_sql = "CREATE TYPE mood AS ENUM ('a'); CREATE VIEW few AS SELECT id FROM users; CREATE INDEX ON users (lower(email));
        CREATE FUNCTION one() RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN 1; END; $$; CREATE TABLE log (id serial, who int REFERENCES users)";
    server.run_statements("shop", &[SEED_SQL, schema_sql]);
    db.read_stdout(&["create", "--name", "whole", "--server", "ADMIN", "--template", "shop"]);
    db.read_stdout(&["create", "--name", "bare", "--schema-from", "SHOP"]);
    db.read_stdout(&["create", "--name", "copy", "--template", "whole"]);
    let database_names = ["whole", "bare", "copy"];
    assert_eq!(
        database_names.map(|name| db.query_rows(name, "SELECT count(*) FROM few")[0][0].clone()),
        ["3", "0", "3"]
    );
    assert_eq!(
        database_names.map(|name| db.read_stdout(&["digest", name])),
        [(); 3].map(|()| db.read_stdout(&["digest", "bare"]))
    );
    assert_eq!(
        db.query_rows("whole", "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"),
        json!([["t"]])
    );

    // These commands do not need the admin URL.
    db.read_stdout(&["query", "whole", "DELETE FROM users"]);
    assert_eq!(
        test_env.run_alibi(&["db", "diff", "whole"]).assert_status(1).stdout(),
        "~ users: 3 rows removed\n"
    );
    assert_eq!(server.run_statements("shop", &["SELECT count(*) FROM users"]), "3");
    assert_eq!(
        test_env.run_on_host(&format!("! grep -r {} $ALIBI_HOME", postgres::ADMIN_PASSWORD)),
        ""
    );
}

fn exceeded_limit_is_an_error_not_a_truncated_result(test_env: &TestEnvironment) {
    let db = DatabaseCli(test_env, None);
    test_env.write_manifest("[database]\nstatement_size = '300B'\nstatement_time = '1s'\nrows = 10\nbytes = '1KiB'\nsize = '20MiB'");
    db.run_db(&["create", "-m", "alibi.toml"]).assert_error(2, "no trusted key", "--approve");
    db.read_stdout(&["create", "-m", "alibi.toml", "--approve"]);
    assert_eq!(
        db.query_rows("last", "SELECT generate_series(1, 10)").as_array().unwrap().len(),
        10
    );
    db.assert_query_denied("last", "SELECT generate_series(1, 11)", "database.rows");
    db.assert_query_denied(
        "last",
        "COPY (SELECT generate_series(1, 11)) TO STDOUT",
        "database.rows",
    );
    db.assert_query_denied("last", "SELECT repeat('a', 2000)", "database.bytes");
    db.assert_query_denied(
        "last",
        &format!("SELECT '{}'", "a".repeat(300)),
        "database.statement_size",
    );
    db.assert_query_denied("last", "SELECT pg_sleep(60)", "statement timeout");
    let uncancellable_sql = "DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END $$";
    db.assert_query_denied("last", uncancellable_sql, "database.statement_time");
    wait_until("the database to be closed", || {
        let insert_output = db.run_db(&[
            "query",
            "last",
            "CREATE TABLE IF NOT EXISTS t (n int); INSERT INTO t SELECT generate_series(1, 100000)",
        ]);
        insert_output.stderr().contains("database.size").then_some(())
    });
}

fn role_privileges_deny_dynamic_sql(test_env: &TestEnvironment) {
    let db = DatabaseCli(test_env, None);
    test_env.write_file("seed.sql", SEED_SQL);
    let other_id = db.read_stdout(&["create", "--name", "other"]);
    let id = db.read_stdout(&["create", "--seed", "seed.sql", "--allow", "read,dynamic"]);
    for (dynamic_sql, cause) in [
        ("COPY users TO PROGRAM 'true'", "pg_execute_server_program"),
        ("SELECT pg_read_file('PG_VERSION')", "permission denied"),
        ("SET ROLE alibi", "permission denied"),
        (&format!("SET ROLE alibi_{other_id}"), "permission denied"),
        ("DELETE FROM users", "read-only"),
        ("CREATE TABLE more ()", "read-only"),
    ] {
        db.assert_query_denied(
            &id,
            &format!("DO $a$ BEGIN EXECUTE $b${dynamic_sql}$b$; END $a$"),
            cause,
        );
    }
    // The role is confined even with its real password, which no sandbox receives.
    let login = &db.read_lease(&id)["access"]["login"];
    let run_psql = |database: &str, sql: &str| {
        let mut psql = test_env.create_command(postgres::find_program("psql"));
        psql.envs(
            [("PGHOST", "host"), ("PGUSER", "user"), ("PGPASSWORD", "password")]
                .map(|(name, key)| (name, join_fields(login, &[key]))),
        );
        psql.args([database, "-c", sql]).run_to_completion().stderr()
    };
    for database in [&format!("alibi_{other_id}"), "postgres", "template1"] {
        assert!(
            run_psql(database, "SELECT 1").contains("permission denied for database"),
            "{database}"
        );
    }
    assert!(
        run_psql(&format!("alibi_{id}"), "DELETE FROM users")
            .contains("permission denied for table")
    );
}

fn cleanup_after_kill_or_expiry_drops_only_own_objects(test_env: &TestEnvironment) {
    let server = PostgresServer::start();
    let db = DatabaseCli(test_env, Some(&server));
    test_env.write_manifest("capabilities = ['shell']\n[database]\nserver = 'ADMIN'");
    db.create_command(&["run", "-q", "--approve", "--", "false"])
        .run_to_completion()
        .assert_status(1);
    assert_eq!(server.run_statements("postgres", &[LIST_ALIBI_OBJECTS_SQL]), "");

    let mut command =
        db.create_command(&["run", "-q", "--", "sh", "-c", "echo started; sleep 600"]);
    let mut run = RunningProcess(command.stdin(Stdio::piped()).spawn().unwrap());
    assert_eq!(run.read_line(), "started");
    db.run_db(&["drop", "last"]).assert_error(2, "live run", "alibi kill");
    run.send_signal(SIGKILL);
    run.wait_for_exit();
    assert_eq!(server.run_statements("postgres", &[LIST_ALIBI_OBJECTS_SQL]).lines().count(), 2);
    wait_until("the next command to drop the database", || {
        db.create_command(&["ls"]).run_to_completion().assert_status(0);
        server.run_statements("postgres", &[LIST_ALIBI_OBJECTS_SQL]).is_empty().then_some(())
    });

    // Another client recreates one database and role under the same names, and creates similar names.
    let [recreated_id, expiring_id] =
        [(); 2].map(|()| db.read_stdout(&["create", "--server", "ADMIN", "--lifetime", "6s"]));
    let format_create_statements = |name: &str| {
        [format!("CREATE ROLE {name}"), format!("CREATE DATABASE {name} OWNER {name}")]
    };
    let statements = [
        [format!("DROP DATABASE alibi_{recreated_id}"), format!("DROP ROLE alibi_{recreated_id}")],
        format_create_statements(&format!("alibi_{recreated_id}")),
        format_create_statements("alibi_0123456789abcdef"),
    ];
    server.run_statements(
        "postgres",
        &Vec::from_iter(statements.as_flattened().iter().map(String::as_str)),
    );
    let password = join_fields(&db.read_lease(&expiring_id)["access"]["login"], &["password"]);
    let url = format!(
        "postgresql://alibi_{expiring_id}:{password}@localhost:{}/alibi_{expiring_id}",
        server.port
    );
    wait_until("the role to expire, with no alibi process running", || {
        test_env
            .create_command(postgres::find_program("psql"))
            .args([&url, "-c", "SELECT 1"])
            .run_to_completion()
            .stderr()
            .contains("authentication failed")
            .then_some(())
    });
    assert!(test_env.run_alibi(&["ls"]).assert_status(0).stderr().contains("ADMIN"));
    assert_eq!(db.read_stdout(&["ls", "--json"]), "[]");
    let remaining_objects = server.run_statements("postgres", &[LIST_ALIBI_OBJECTS_SQL]);
    assert_eq!(
        [&recreated_id, &expiring_id, "0123456789abcdef"]
            .map(|id| remaining_objects.matches(id).count()),
        [2, 0, 2]
    );
}

fn untrusted_or_unreachable_server_is_an_error(test_env: &TestEnvironment) {
    let server = PostgresServer::start();
    let url = server.format_admin_url("postgres");
    let other_roots = server.write_private_file(
        "other.crt",
        &rcgen::generate_simple_self_signed(["localhost".into()]).unwrap().cert.pem(),
    );
    for (url, cause) in [
        (
            url.replace("server.crt", &other_roots.file_name().unwrap().to_string_lossy()),
            "certificate",
        ),
        (url.replace("localhost", "127.0.0.1"), "certificate"),
        (url.replace("admin:", "admin:wrong"), "authentication failed"),
        (
            url.replace(&format!(":{}", server.port), &format!(":{}", postgres::find_free_port())),
            "refused",
        ),
        (url.replace("postgresql:", "mysql:"), "postgres://"),
        (String::new(), "not set"),
    ] {
        let stderr = test_env
            .create_alibi_command(&["db", "create", "--server", "ADMIN"])
            .env("ADMIN", url)
            .run_to_completion()
            .assert_status(2)
            .stderr();
        assert!(
            stderr.contains(cause)
                && stderr.contains("fix:")
                && !stderr.contains(postgres::ADMIN_PASSWORD),
            "{stderr}"
        );
    }
    assert_eq!(test_env.query_json(&["db", "ls", "--json"]), json!([]));
}
