//! Tests leases and the proxy against a real local PostgreSQL server, with psql as the client.
#![expect(clippy::unwrap_used, reason = "a failure in a helper must fail its test")]

use std::net::SocketAddr;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};

use alibi_database::{
    CreateDatabaseRequest, DatabaseHistory, DatabaseLease, DatabaseManager, DatabaseProxy, Error,
    HistoryWriter, SessionObserver, find_postgres_bin_directory,
};
use alibi_schemas::database::{DATABASE_ALIAS, SqlEvent};
use alibi_schemas::manifest::DatabaseConfig;
use tempfile::TempDir;
use tokio::net::TcpListener;

const SEED_SCRIPT: &str = "CREATE TABLE users (id int PRIMARY KEY, email text);
ALTER TABLE users OWNER TO missing_role;
COPY users FROM stdin;
1\ta@example.test
2\tb@example.test
\\.
";

/// Dropping it drops all of its databases, which also stops the server.
struct TestStore {
    manager: DatabaseManager,
    directory: TempDir,
}

impl TestStore {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        Self { manager: DatabaseManager::from_store_root(directory.path()), directory }
    }

    fn create_database(
        &self,
        settings: &DatabaseConfig,
        script: &str,
    ) -> Result<DatabaseLease, Error> {
        let seed_path = self.directory.path().join("seed.sql");
        std::fs::write(&seed_path, script).unwrap();
        self.manager.create(&CreateDatabaseRequest {
            settings,
            seed: Some(&seed_path),
            name: None,
            owner_quota: None,
            is_process_scoped: false,
        })
    }
}

impl Drop for TestStore {
    fn drop(&mut self) {
        for lease in self.manager.list().unwrap() {
            self.manager.drop_database(lease).unwrap();
        }
    }
}

#[derive(Default)]
struct ResultRecorder(Mutex<Vec<SqlEvent>>);

impl SessionObserver for ResultRecorder {
    fn record_dial(&self, _: SocketAddr) {}

    fn record_query(&self, _: SqlEvent) {}

    async fn commit_queries(&self) {}

    fn record_result(&self, event: SqlEvent) {
        self.0.lock().unwrap().push(event);
    }

    async fn wait_for_capacity(&self) {}
}

/// Runs `program` against a proxy on loopback. Returns its output and the recorded results.
fn run_client(lease: &DatabaseLease, program: &str, arguments: &[&str]) -> (Output, Vec<SqlEvent>) {
    let recorder = Arc::<ResultRecorder>::default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let mut command = Command::new(find_postgres_bin_directory().unwrap().join(program));
    command.args(arguments).env_clear().env("PGHOST", "127.0.0.1");
    command.env("PGPORT", listener.local_addr().unwrap().port().to_string());
    command.env("PGUSER", DATABASE_ALIAS).env("PGDATABASE", DATABASE_ALIAS);
    let proxy = Arc::new(DatabaseProxy::new(lease.access().clone()));
    let listener_recorder = recorder.clone();
    runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let proxy = proxy.clone();
            let recorder = listener_recorder.clone();
            tokio::spawn(async move { proxy.serve_connection(socket, &*recorder).await });
        }
    });
    let output =
        runtime.block_on(runtime.spawn_blocking(move || command.output())).unwrap().unwrap();
    let events = recorder.0.lock().unwrap().clone();
    (output, events)
}

#[test]
fn lease_reports_changes_and_can_be_a_template() {
    let store = TestStore::new();
    let lease = store.create_database(&DatabaseConfig::default(), SEED_SCRIPT).unwrap();
    let results =
        lease.query("UPDATE users SET email = NULL WHERE id = 1; TABLE users", 1000).unwrap();
    assert_eq!(results[0].result, "UPDATE 1");
    assert_eq!(results[1].columns, ["id", "email"]);
    assert_eq!(results[1].rows[1], [Some("1".into()), None]);
    assert!(matches!(lease.query("BEGIN", 1000), Err(Error::UncommittedTransaction)));
    assert!(
        lease
            .query("SELECT repeat('x', 2000)", 1000)
            .unwrap_err()
            .to_string()
            .contains("database.bytes")
    );

    let template = Some(lease.metadata().id.clone());
    let copy =
        store.create_database(&DatabaseConfig { template, ..Default::default() }, "").unwrap();
    assert_eq!(copy.compute_schema_digest().unwrap(), lease.read_initial_digest().unwrap());

    lease.query("ALTER TABLE users ADD age int; DELETE FROM users WHERE id = 2", 1000).unwrap();
    let (_, changes) = lease.compute_final_changes().unwrap();
    assert_eq!(changes.schema[0].name, "users.age");
    let [row_change] = &changes.rows[..] else { panic!("{changes:?}") };
    assert_eq!((row_change.added, row_change.removed, row_change.changed), (0, 1, 1));
    assert_eq!(row_change.columns, ["email"]);

    let result = store.create_database(&DatabaseConfig::default(), "SELECT 1;\nSELECT missing;");
    assert!(matches!(result, Err(Error::Script { line_number: 2, .. })));
    assert_eq!(store.manager.list().unwrap().len(), 2);
}

#[test]
fn proxy_records_simple_extended_copy_and_denied_statements() {
    let store = TestStore::new();
    let lease = store.create_database(&DatabaseConfig::default(), SEED_SCRIPT).unwrap();
    let script_path = store.directory.path().join("client.sql");
    let script_argument = script_path.to_str().unwrap();

    std::fs::write(
        &script_path,
        "SET ROLE alibi;\nCOPY users FROM stdin;\n3\tc\n\\.\nSELECT count(*) FROM users;",
    )
    .unwrap();
    let (output, events) = run_client(&lease, "psql", &["-XAtq", "-f", script_argument]);
    assert_eq!(output.stdout, b"3\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("(database.role)"));
    let outcomes: Vec<_> =
        events.iter().map(|event| (event.rule.as_deref(), event.result.as_deref())).collect();
    assert_eq!(
        outcomes,
        [(Some("database.role"), None), (None, Some("COPY 1")), (None, Some("SELECT 1"))]
    );

    let pgbench_arguments = ["-n", "-t2", "-Mprepared", "-Did=3", "-f", script_argument];
    std::fs::write(&script_path, "DELETE FROM users WHERE id = :id;").unwrap();
    let (output, events) = run_client(&lease, "pgbench", &pgbench_arguments);
    assert!(output.status.success(), "{output:?}");
    assert_eq!(Vec::from_iter(events.iter().map(|event| event.rows)), [Some(1), Some(0)]);
    assert_eq!(events[0].parameters, [Some("3".into())]);
    assert_eq!(events[0].written_tables, ["users"]);

    std::fs::write(&script_path, "SELECT pg_read_file(:id);").unwrap();
    let (output, events) = run_client(&lease, "pgbench", &pgbench_arguments);
    assert!(String::from_utf8_lossy(&output.stderr).contains("(database.server)"));
    assert!(!events[0].allowed);

    let (output, _) = run_client(&lease, "pg_dump", &[]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("a@example.test"), "{output:?}");
}

/// Runs `script` with psql, and returns its standard output, its errors and the recorded results.
fn run_script(
    store: &TestStore,
    lease: &DatabaseLease,
    script: &str,
) -> (String, String, Vec<SqlEvent>) {
    let path = store.directory.path().join("client.sql");
    std::fs::write(&path, script).unwrap();
    let (output, events) = run_client(lease, "psql", &["-XAtq", "-f", path.to_str().unwrap()]);
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap(), events)
}

#[test]
fn created_databases_are_private_to_their_lease_and_are_dropped_with_it() {
    let store = TestStore::new();
    let lease = store.create_database(&DatabaseConfig::default(), SEED_SCRIPT).unwrap();
    let other_lease = store.create_database(&DatabaseConfig::default(), "").unwrap();
    let shadow_name = "prisma_migrate_shadow_db_0b9f4a52-4c1e-4f0e-9d55-3f6f0c1d2e7a";
    let script = format!(
        r#"\connect postgres
        CREATE DATABASE "test_task" WITH ENCODING 'UTF8' TEMPLATE "template0" OWNER task;
        CREATE DATABASE "test_task";
        GRANT ALL ON DATABASE test_task TO task;
        \connect test_task
        CREATE TABLE users AS SELECT 'cloned' AS email;
        \connect postgres
        CREATE DATABASE "test_task_1" WITH TEMPLATE "test_task";
        CREATE DATABASE "{shadow_name}" TEMPLATE task;
        \connect test_task_1
        TABLE users;
        \connect {shadow_name}
        SELECT count(*) FROM users;
        DROP DATABASE test_task_1;
        \connect task
        DROP DATABASE IF EXISTS "{shadow_name}" WITH (FORCE);
        SELECT count(*) FROM pg_catalog.pg_database WHERE datname = 'test_task';
        SELECT count(*) FROM pg_database WHERE datname = 'test_task_1';"#
    );
    let (stdout, stderr, events) = run_script(&store, &lease, &script);
    assert_eq!(stdout, "cloned\n2\n1\n0\n", "{stderr}");
    assert!(events.iter().all(|event| event.allowed), "{stderr}");
    assert_eq!(
        Vec::from_iter(events.iter().filter_map(|event| event.error.as_deref())),
        [r#"42P04 database "test_task" already exists"#]
    );
    assert_eq!(events[0].database, None);
    assert_eq!(events[3].database.as_deref(), Some("test_task"));
    assert_eq!(lease.compute_changes().unwrap().1, Default::default());

    let own_name = lease.metadata().database_name();
    let list_query = format!("SELECT datname FROM pg_database WHERE datname ~ '^{own_name}_'");
    let list_names = || other_lease.query(&list_query, 1000).unwrap().remove(0).rows;
    let created_name = list_names().remove(0).remove(0).unwrap();
    let privilege_query = format!("SELECT has_database_privilege('{created_name}', 'CONNECT')");
    assert_eq!(other_lease.query(&privilege_query, 1000).unwrap()[0].rows, [[Some("f".into())]]);
    for name in [&*own_name, &created_name, "test_task", "template1x"] {
        for statement in ["DROP DATABASE", "CREATE DATABASE a TEMPLATE"] {
            let error = other_lease.query(&format!("{statement} {name}"), 1000).unwrap_err();
            assert!(error.to_string().contains("(database.server)"), "{error}");
        }
        let (_, events) = run_client(&other_lease, "psql", &["-d", name, "-c", "SELECT 1"]);
        assert_eq!(events[0].rule.as_deref(), Some("database.server"));
    }
    assert!(lease.query("DROP DATABASE task", 1000).is_err());
    other_lease.query("CREATE DATABASE test_task", 1000).unwrap();
    other_lease.query("DROP DATABASE test_task", 1000).unwrap();
    assert_eq!(list_names().len(), 1);
    store.manager.drop_database(lease).unwrap();
    assert!(list_names().is_empty());
}

#[test]
fn created_databases_count_against_the_size_limit() {
    let store = TestStore::new();
    let settings = DatabaseConfig { size: "12MiB".parse().unwrap(), ..Default::default() };
    let lease = store.create_database(&settings, "").unwrap();
    // An empty database has about 7 MiB.
    lease.query("CREATE DATABASE test_task", 1000).unwrap();
    assert!(lease.query("SELECT 1", 1000).unwrap_err().to_string().contains("database.size"));
}

#[test]
fn migrations_can_name_the_advertised_role_and_any_type() {
    let store = TestStore::new();
    let seed = "CREATE SCHEMA app AUTHORIZATION task;";
    let lease = store.create_database(&DatabaseConfig::default(), seed).unwrap();
    let script = "SET ROLE task; SET SESSION AUTHORIZATION 'task';
        CREATE TYPE app.mood AS ENUM ('sad', 'glad');
        CREATE TABLE app.task (id int PRIMARY KEY, mood app.mood);
        ALTER TABLE app.task OWNER TO task;
        ALTER SCHEMA app OWNER TO \"task\";
        ALTER DATABASE task OWNER TO task;
        ALTER DEFAULT PRIVILEGES FOR ROLE task IN SCHEMA app GRANT SELECT ON TABLES TO task;
        CREATE POLICY own ON app.task TO task USING (true);
        DO $$ BEGIN ALTER TYPE app.mood OWNER TO task; END $$;
        CREATE FUNCTION app.add(moods app.mood[]) RETURNS SETOF app.task LANGUAGE plpgsql AS $$
        #variable_conflict use_column
        DECLARE item app.task%ROWTYPE; state app.mood; total app.task.id%TYPE;
        BEGIN
            FOREACH state IN ARRAY moods LOOP
                SELECT count(*), state INTO total, item.mood FROM app.task;
                item.id := total + 1;
                INSERT INTO app.task VALUES (item.*) RETURNING mood, id INTO state, total;
                RETURN NEXT item;
            END LOOP;
        END $$;
        SELECT * FROM app.add('{sad,glad}');";
    let (stdout, stderr, events) = run_script(&store, &lease, script);
    assert_eq!((&*stdout, &*stderr), ("1|sad\n2|glad\n", ""));
    assert_eq!(events[4].statement, "ALTER TABLE app.task OWNER TO task");
    let (_, changes) = lease.compute_changes().unwrap();
    assert!(changes.schema.iter().any(|change| change.name == "app.mood"), "{changes:?}");
    assert_eq!(changes.rows[0].to_string(), "app.task: 2 rows added");

    let path = store.directory.path().join("client.sql");
    std::fs::write(&path, "ALTER TABLE app.task OWNER TO task;\nCREATE DATABASE a;").unwrap();
    let (output, _) =
        run_client(&lease, "pgbench", &["-n", "-t1", "-Mprepared", "-f", path.to_str().unwrap()]);
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn saved_states_outlive_their_database() {
    const LIST_CONTENT: &str = r"TABLE events; SELECT last_value FROM events_id_seq; SHOW search_path;
        SELECT polname, polroles = ARRAY[current_user::regrole::oid] FROM pg_policy;
        \connect extra
        TABLE notes;";
    let store = TestStore::new();
    let settings = DatabaseConfig::default();
    let seed = r"CREATE TABLE events (id serial, time timestamptz DEFAULT now(), value float8 DEFAULT random(), note text);
        INSERT INTO events (note) SELECT E'\\.\n' || md5(n::text) FROM generate_series(1, 5000) n;
        CREATE POLICY own ON events TO task USING (true);
        CREATE FUNCTION add_event() RETURNS int LANGUAGE sql AS 'INSERT INTO public.events DEFAULT VALUES RETURNING id';
        ALTER ROLE task SET search_path = public, 'a b';";
    let lease = store.create_database(&settings, seed).unwrap();
    let directory = store.directory.path();
    let mut writer = HistoryWriter::create(lease.access(), directory).unwrap();
    let mut expected_contents = Vec::new();
    let mut pack_sizes = Vec::new();
    for (event_count, script) in (0..).zip([
        "CREATE DATABASE extra;\n\\connect extra\nCREATE TABLE notes AS SELECT random();",
        "SELECT count(*) FROM events;",
        "SELECT add_event();",
        "SELECT nextval('events_id_seq');",
    ]) {
        assert_eq!(run_script(&store, &lease, script).1, "");
        writer.save_state(event_count).unwrap();
        expected_contents.push(run_script(&store, &lease, LIST_CONTENT).0);
        pack_sizes.push(directory.join("database.pack").metadata().unwrap().len());
    }
    assert!(
        pack_sizes[1] == pack_sizes[0] && pack_sizes[3] < pack_sizes[0] * 3 / 2,
        "{pack_sizes:?}"
    );
    // The server stays up for another lease.
    let _other_lease = store.create_database(&settings, "").unwrap();
    store.manager.drop_database(lease).unwrap();
    writer.save_state(4).unwrap();

    let history = DatabaseHistory::open(directory).unwrap();
    let state_indexes = history.entries.iter().map(|entry| entry.state_index.clone().ok());
    assert_eq!(Vec::from_iter(state_indexes), [Some(0), Some(0), Some(1), Some(2), None]);
    let request = CreateDatabaseRequest {
        settings: &settings,
        seed: None,
        name: None,
        owner_quota: None,
        is_process_scoped: false,
    };
    for (state_index, expected_content) in expected_contents[1..].iter().enumerate() {
        let state = history.extract_state(state_index).unwrap();
        let restored_lease = store.manager.create_from_state(&request, state).unwrap();
        let (content, errors, _) = run_script(&store, &restored_lease, LIST_CONTENT);
        assert_eq!(errors, "");
        assert!(content.contains("public, \"a b\"\nown|t\n") && content == *expected_content);
    }

    std::fs::write(directory.join("database.pack"), "").unwrap();
    assert!(matches!(history.extract_state(0), Err(Error::DamagedHistory(_))));
}
