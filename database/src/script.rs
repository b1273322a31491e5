//! Executes a hand-written SQL file or a pg_dump script. psql is not used, because it would also
//! execute the shell commands in the file.

use std::io::{BufRead, BufReader, Read};

use alibi_schemas::text::truncate_text;
use encoding_rs_io::DecodeReaderBytesBuilder;
use pg_query::protobuf::{AlterTableType, ObjectType};
use pg_query::{Node, NodeEnum, ParserOptions};

use crate::client::{PostgresClient, ResponseEnd};
use crate::error::{Error, Result};
use crate::statement::{replace_role_alias, run_with_parser_stack, tokenize_sql};
use crate::wire::frontend_tag;

/// The maximum size of one statement, or of one line of `COPY` data.
const MAX_STATEMENT_BYTES: usize = 60 << 20;
const COPY_BATCH_BYTES: usize = 64 << 10;
const MAX_REASON_LENGTH: usize = 300;
/// A longer statement is assumed to be [`ExecutionMode::Required`], which avoids a second parse.
const MAX_CLASSIFIED_STATEMENT_BYTES: usize = 2000;
/// `undefined_object`, as for an unknown setting, and `insufficient_privilege`.
const IGNORABLE_SQLSTATES: [&str; 2] = ["42704", "42501"];

/// Executes each statement of `file`. `script_name` identifies it in error messages.
/// `role_names` has the name of the role in `file` and its replacement, if they differ.
pub async fn execute_script(
    client: &mut PostgresClient,
    script_name: &str,
    file: impl Read,
    role_names: Option<[&str; 2]>,
) -> Result<()> {
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let mut script = ScriptReader { script_name, reader: BufReader::new(decoder), line_number: 0 };
    let mut pending_sql = String::new();
    let mut first_line_number = 1;
    loop {
        let line = script.read_line()?;
        let is_end_of_file = line.is_empty();
        if line.starts_with('\\') && tokenize_sql(&pending_sql).is_ok() {
            // pg_dump encloses its output in these two meta-commands, which affect only psql.
            if !line.starts_with("\\restrict ") && !line.starts_with("\\unrestrict ") {
                let reason = "psql's meta-commands are not supported";
                return Err(script.create_error(script.line_number, reason));
            }
            pending_sql.push('\n');
            continue;
        }
        pending_sql += &line;
        if pending_sql.len() > MAX_STATEMENT_BYTES {
            return Err(
                script.create_error(first_line_number, "the statement is longer than 60 MiB")
            );
        }
        if !is_end_of_file && !line.trim_end().ends_with(';') {
            continue;
        }
        let find_line_number = |statement: &str| {
            let offset = statement.trim_start().as_ptr().addr() - pending_sql.as_ptr().addr();
            first_line_number + pending_sql[..offset].matches('\n').count()
        };
        let statements = match pg_query::split_with_parser(&pending_sql) {
            Ok(statements) => statements,
            Err(pg_query::Error::Split(reason)) => {
                let is_incomplete =
                    reason.starts_with("unterminated") || reason.ends_with("at end of input");
                if is_incomplete && !is_end_of_file {
                    continue;
                }
                return Err(script.create_error(find_line_number(&pending_sql), reason));
            }
            Err(error) => return Err(script.create_error(find_line_number(&pending_sql), error)),
        };
        for statement in statements {
            let renamed_statement = role_names.map(|[old, new]| statement.replace(old, new));
            let sql = renamed_statement.as_deref().unwrap_or(statement);
            match script.execute_statement(client, sql).await {
                Err(Error::Server(error)) => {
                    return Err(script.create_error(find_line_number(statement), error));
                }
                result => result?,
            }
        }
        if is_end_of_file {
            return Ok(());
        }
        pending_sql = String::new();
        first_line_number = script.line_number + 1;
    }
}

struct ScriptReader<'a, R> {
    script_name: &'a str,
    reader: R,
    /// The number of the line that was read last.
    line_number: usize,
}

impl<R: BufRead> ScriptReader<'_, R> {
    fn create_error(&self, line_number: usize, reason: impl ToString) -> Error {
        let reason = truncate_text(&reason.to_string(), MAX_REASON_LENGTH).into();
        Error::Script { script_name: self.script_name.into(), line_number, reason }
    }

    /// Returns an empty string at the end of the file.
    fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.line_number += 1;
        match (&mut self.reader).take(MAX_STATEMENT_BYTES as u64).read_line(&mut line) {
            Ok(MAX_STATEMENT_BYTES) => {
                Err(self.create_error(self.line_number, "the line is longer than 60 MiB"))
            }
            Ok(_) => Ok(line),
            Err(error) => Err(self.create_error(self.line_number, error)),
        }
    }

    async fn execute_statement(
        &mut self,
        client: &mut PostgresClient,
        statement: &str,
    ) -> Result<()> {
        let mode = classify_statement(statement);
        if mode == ExecutionMode::Skipped {
            return Ok(());
        }
        let rewritten_statement = replace_role_alias(statement);
        let statement = rewritten_statement.as_deref().unwrap_or(statement);
        match client.stream_query(statement, |_| Ok(())).await {
            Ok(ResponseEnd::AwaitingCopyData) => self.send_copy_data(client).await,
            Ok(ResponseEnd::ReadyForQuery) => Ok(()),
            Err(Error::Server(error))
                if mode == ExecutionMode::BestEffort
                    && IGNORABLE_SQLSTATES.contains(&&*error.code) =>
            {
                tracing::debug!(line_number = self.line_number, sqlstate = %error.code, "ignored a failed statement");
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Sends the following lines, up to the `\.` terminator, as the data of a `COPY`.
    async fn send_copy_data(&mut self, client: &mut PostgresClient) -> Result<()> {
        let mut batch = String::new();
        loop {
            let line = self.read_line()?;
            let is_end_of_data = line.is_empty() || line.trim_end() == "\\.";
            if is_end_of_data || batch.len() + line.len() > COPY_BATCH_BYTES {
                client.send_message(frontend_tag::COPY_DATA, batch.as_bytes()).await?;
                batch.clear();
            }
            if is_end_of_data {
                client.send_message(frontend_tag::COPY_DONE, &[]).await?;
                return client.read_response(|_| Ok(())).await.map(drop);
            }
            batch += &line;
        }
    }
}

#[derive(PartialEq)]
enum ExecutionMode {
    /// Ownership and privilege statements, which are irrelevant in a database with one role.
    Skipped,
    /// Statements that dumps contain, and that can fail on another server.
    BestEffort,
    Required,
}

fn classify_statement(statement: &str) -> ExecutionMode {
    if statement.len() >= MAX_CLASSIFIED_STATEMENT_BYTES
        || statement.trim_start().starts_with("INSERT")
    {
        return ExecutionMode::Required;
    }
    let parse_and_classify = || {
        let mut parse_result = pg_query::parse(statement, ParserOptions::DEFAULT).ok()?;
        Some(classify_node(&parse_result.protobuf.stmts.pop()?.stmt?.node?))
    };
    run_with_parser_stack(statement.len(), parse_and_classify)
        .flatten()
        .unwrap_or(ExecutionMode::Required)
}

fn classify_node(node: &NodeEnum) -> ExecutionMode {
    match node {
        NodeEnum::AlterOwnerStmt(_)
        | NodeEnum::GrantStmt(_)
        | NodeEnum::AlterDefaultPrivilegesStmt(_) => ExecutionMode::Skipped,
        NodeEnum::AlterTableStmt(alter) if alter.cmds.iter().all(is_owner_change) => {
            ExecutionMode::Skipped
        }
        NodeEnum::VariableSetStmt(set) if set.name != "role" => ExecutionMode::BestEffort,
        NodeEnum::CommentStmt(comment)
            if [ObjectType::ObjectExtension, ObjectType::ObjectSchema]
                .contains(&comment.objtype()) =>
        {
            ExecutionMode::BestEffort
        }
        _ => ExecutionMode::Required,
    }
}

fn is_owner_change(command: &Node) -> bool {
    let Some(NodeEnum::AlterTableCmd(command)) = &command.node else { return false };
    command.subtype() == AlterTableType::AtChangeOwner
}
