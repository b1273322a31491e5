use std::fs;

use alibi_trace::TraceError;
use rusqlite::Connection;

use crate::helpers::format_outline;

const SESSION_AND_MESSAGE_TABLES: &str = r#"
    CREATE TABLE session (id, parent_id, directory, time_created);
    CREATE TABLE message (id, session_id, time_created, data);
    INSERT INTO session VALUES ('s1', NULL, '/', 0), ('s2', 's1', '/', 0);
    INSERT INTO message VALUES ('m1', 's1', 0, '{"role":"user"}'),
        ('m2', 's2', 0, '{"role":"assistant","path":{"cwd":"/w"}}');"#;

#[test]
fn open_database_is_read_with_its_wal_and_not_modified() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("opencode.db");
    let connection = Connection::open(&path).unwrap();
    connection.pragma_update(None, "journal_mode", "wal").unwrap();
    let parts_sql = r#"
        CREATE TABLE part (id, message_id, time_created, data);
        INSERT INTO part VALUES
            ('p2', 'm2', 2, '{"type":"tool","tool":"bash","callID":"a","state":{"status":"completed","input":{"command":"make"},"metadata":{"exit":2}}}'),
            ('p3', 'm2', 3, NULL),
            ('p1', 'm1', 1, '{"type":"text","text":"Build it"}');"#;
    connection.execute_batch(&format!("{SESSION_AND_MESSAGE_TABLES}{parts_sql}")).unwrap();
    let expected = [
        "user: Build it",
        r#"a bash {"command":"make","cwd":"/w","subagent":true}"#,
        "a -> exit 2",
        "unknown: 1 row that is not a JSON object",
    ];
    assert_eq!(format_outline(&alibi_trace::read_trace_file(&path).unwrap()), expected);
    drop(connection);
    assert_eq!(format_outline(&alibi_trace::read_trace_file(&path).unwrap()), expected);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);

    let bytes = fs::read(path).unwrap();
    assert!(matches!(
        alibi_trace::read_trace(&bytes[..bytes.len() / 2]),
        Err(TraceError::Database(_))
    ));
}

#[test]
fn views_are_not_executed_and_no_parts_is_an_error() {
    let read_with_parts = |parts_sql: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        Connection::open(&file)
            .unwrap()
            .execute_batch(&format!("{SESSION_AND_MESSAGE_TABLES}{parts_sql}"))
            .unwrap();
        alibi_trace::read_trace(file)
    };
    let recursive_view =
        "CREATE VIEW part AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)
        SELECT i AS id, i AS message_id, i AS time_created, i AS data FROM n";
    assert!(matches!(read_with_parts(recursive_view), Err(TraceError::Empty)));
    let empty_table = "CREATE TABLE part (id, message_id, time_created, data)";
    assert!(matches!(read_with_parts(empty_table), Err(TraceError::Empty)));
}

#[test]
fn v2_database_skips_migrated_v1_parts() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let schema = r#"
        CREATE TABLE session_v2 (id, parent_id, directory, time_created);
        CREATE TABLE session_message (id, session_id, type, seq, time_created, data);
        CREATE TABLE part (id, message_id, time_created, data);
        INSERT INTO session_v2 VALUES ('s', NULL, '/w', 0);
        INSERT INTO part VALUES ('p', 'msg_b', 0, '{"type":"text","text":"Build it"}');
        INSERT INTO session_message VALUES
            ('msg_a', 's', 'assistant', 2, 0, '{"time":{"completed":1},"content":[{"type":"text","text":"On it"},
                {"type":"tool","id":"a","name":"shell","state":{"status":"completed","input":{"command":"make"},"metadata":{"exit":2}}}]}'),
            ('msg_b', 's', 'user', 1, 0, '{"time":{},"text":"Build it"}'),
            ('msg_c', 's', 'compaction', 3, 0, '{"time":{}}');"#;
    Connection::open(&file).unwrap().execute_batch(schema).unwrap();
    let expected_call = r#"a shell {"command":"make","cwd":"/w"}"#;
    assert_eq!(
        format_outline(&alibi_trace::read_trace(file).unwrap()),
        ["user: Build it", "assistant: On it", expected_call, "a -> exit 2", "compaction"]
    );
}

#[test]
fn goose_database_is_read_with_and_without_migrated_columns() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let connection = Connection::open(&file).unwrap();
    let schema = r#"
        CREATE TABLE sessions (id, working_dir);
        CREATE TABLE messages (id, session_id, role, content_json, created_timestamp);
        INSERT INTO sessions VALUES ('s', '/w');
        INSERT INTO messages VALUES
            (2, 's', 'assistant', '[{"type":"toolRequest","id":"a","toolCall":{"value":{"name":"shell","arguments":{"command":"make"}}}}]', 1767323045),
            (1, 's', 'user', '[{"type":"text","text":"Build it"}]', 1767323045),
            (3, 's', 'user', 'oops', 1767323045);"#;
    let unknown_row = "unknown: 1 row that is not a JSON array";
    let read_outline = || format_outline(&alibi_trace::read_trace_file(file.path()).unwrap());
    connection.execute_batch(schema).unwrap();
    assert_eq!(
        read_outline(),
        ["user: Build it", r#"a shell {"command":"make","cwd":"/w"}"#, unknown_row]
    );

    let migration = r#"
        ALTER TABLE sessions ADD session_type DEFAULT 'sub_agent';
        ALTER TABLE messages ADD metadata_json DEFAULT '{"userVisible":false}';"#;
    connection.execute_batch(migration).unwrap();
    let expected_call = r#"a shell {"command":"make","cwd":"/w","subagent":true}"#;
    assert_eq!(read_outline(), ["subagent's system: Build it", expected_call, unknown_row]);
}
