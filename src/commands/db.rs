//! `alibi db`: a task database without a VM, with the same statement limits and lease.

use std::io::{self, Read, Write, stdin};
use std::path::PathBuf;

use alibi_database::{CreateDatabaseRequest, DatabaseLease, DatabaseManager, StatementResult};
use alibi_diff::RunAnalysis;
use alibi_engine::{ManifestFile, resolve_seed_path};
use alibi_recorder::RunStore;
use alibi_schemas::database::DatabaseChanges;
use alibi_schemas::error::format_error_chain;
use alibi_schemas::manifest::{DatabaseConfig, HumanDuration, StatementKind};
use alibi_schemas::text::escape_control_characters;
use alibi_view::describe;
use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use serde_json::json;

use crate::approval::approve_manifest;
use crate::{exit_code, hints, output};

#[derive(Subcommand)]
#[command(after_help = "DB is a database's name, a prefix of its id, or `last`.")]
pub enum DbCommand {
    /// Create a database and its role, and print its id
    Create(CreateArguments),
    /// Run SQL as the database's role. Several statements run in one transaction
    Query {
        db: String,
        /// The statements [default: standard input]
        sql: Option<String>,
        /// Print a JSON array, with a result for each statement
        #[arg(long)]
        json: bool,
    },
    /// Print the digest of a database's schema
    Digest { db: String },
    /// Print the schema and row changes since a database was created
    #[command(after_help = "Exit status: 0 no changes, 1 changes found, 2 error, 3 inconclusive.")]
    Diff {
        #[arg(required_unless_present = "run")]
        db: Option<String>,
        /// Print the recorded changes to this run's database
        #[arg(long, conflicts_with = "db")]
        run: Option<String>,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// List the databases, oldest first
    #[command(visible_alias = "list")]
    Ls {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Drop databases and their roles
    #[command(visible_alias = "rm")]
    Drop {
        #[arg(required = true, value_name = "DB")]
        databases: Vec<String>,
    },
}

#[derive(Args)]
pub struct CreateArguments {
    /// A name for the database: letters, digits, `.`, `_` and `-`
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Use the settings and limits in this manifest's [database]; the options below override them
    #[arg(long, short, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Sign the manifest's current content without prompting
    #[arg(long, requires = "manifest")]
    approve: bool,
    /// Drop the database after this duration [default: 1h]
    #[arg(long)]
    lifetime: Option<HumanDuration>,
    /// The environment variable with a server's admin URL [default: start a private server]
    #[arg(long, value_name = "VARIABLE")]
    server: Option<String>,
    /// Copy the schema and rows of this database: one that `ls` lists, or one on the server
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
    /// Copy the schema of the database whose URL is in this environment variable
    #[arg(long, value_name = "VARIABLE")]
    schema_from: Option<String>,
    /// Run this SQL file after creating the database
    #[arg(long, value_name = "FILE")]
    seed: Option<PathBuf>,
    /// The allowed statement kinds [default: read,write,schema]
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(StatementKind::NAMES).try_map(|name| name.parse::<StatementKind>()))]
    allow: Option<Vec<StatementKind>>,
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    if !RunStore::is_valid_name(text) {
        return Err("use up to 64 letters, digits, `.`, `_` and `-`, and not `last`");
    }
    Ok(text.into())
}

/// Runs before every command. A failure is only reported, since the database's role has expired.
pub fn drop_expired_databases(store: &RunStore) {
    let print_failure = |subject: &str, error: &alibi_database::Error| {
        let message = format!("cannot drop {subject} yet: {}", format_error_chain(error));
        output::print_error(&message, hints::find_database_hint(error));
    };
    match DatabaseManager::from_store_root(store.root()).drop_expired() {
        Ok(failures) => {
            for (metadata, error) in &failures {
                print_failure(&format!("the database {}", metadata.label()), error);
            }
        }
        Err(error) => print_failure("expired databases", &error),
    }
}

pub fn run_subcommand(store: &RunStore, command: DbCommand) -> Result<u8> {
    let manager = DatabaseManager::from_store_root(store.root());
    let mut stdout = output::lock_stdout();
    match command {
        DbCommand::Create(arguments) => {
            writeln!(stdout, "{}", create_database(store, &manager, arguments)?.metadata().id)?;
        }
        DbCommand::Query { db, sql, json } => {
            let lease = manager.find(&db)?;
            let sql = sql.map_or_else(|| read_query(&lease), Ok)?;
            let results = lease.query(&sql, u64::MAX)?;
            if json {
                output::write_unredacted_json(&mut stdout, &results)?;
            } else {
                for result in results {
                    write_statement_result(&mut stdout, result)?;
                }
            }
        }
        DbCommand::Digest { db } => {
            writeln!(stdout, "{}", manager.find(&db)?.compute_schema_digest()?)?
        }
        DbCommand::Diff { db, run, json } => {
            let diff = match run {
                Some(run) => read_recorded_changes(store, &run)?,
                None => Some(manager.find(&db.unwrap_or_default())?.compute_changes()?),
            };
            let Some((digest, changes)) = diff else { return Ok(exit_code::INCONCLUSIVE) };
            return print_changes(&mut stdout, &digest, &changes, json);
        }
        DbCommand::Ls { json } => write_database_list(&mut stdout, &manager.list()?, json)?,
        DbCommand::Drop { databases } => {
            // All database names are resolved first, so that no database is dropped if one name is
            // invalid.
            let leases: Vec<_> =
                databases.iter().map(|name| manager.find(name)).collect::<Result<_, _>>()?;
            for lease in leases {
                manager.drop_database(lease)?;
            }
        }
    }
    stdout.flush()?;
    Ok(exit_code::SUCCESS)
}

fn create_database(
    store: &RunStore,
    manager: &DatabaseManager,
    arguments: CreateArguments,
) -> Result<DatabaseLease> {
    let mut settings = DatabaseConfig::default();
    let mut seed_path = arguments.seed;
    if let Some(path) = &arguments.manifest {
        let manifest = ManifestFile::read(path)?;
        settings = manifest.policy.manifest().database.clone().with_context(|| {
            format!("{} has no [database]; add one, or omit --manifest", path.display())
        })?;
        approve_manifest(store, &manifest, arguments.approve, None)?;
        if seed_path.is_none() {
            seed_path = resolve_seed_path(&settings, manifest.directory())?;
        }
    }
    let settings = &DatabaseConfig {
        lifetime: arguments.lifetime.unwrap_or(settings.lifetime),
        server: arguments.server.or(settings.server),
        template: arguments.template.or(settings.template),
        schema_from: arguments.schema_from.or(settings.schema_from),
        allow: arguments.allow.unwrap_or(settings.allow),
        ..settings
    };
    Ok(manager.create(&CreateDatabaseRequest {
        settings,
        seed: seed_path.as_deref(),
        name: arguments.name,
        owner_quota: None,
        is_process_scoped: false,
    })?)
}

/// Reads a byte order mark and one byte more than the statement size limit, so that the lease can
/// reject an oversized query.
fn read_query(lease: &DatabaseLease) -> Result<String> {
    let max_bytes = lease.access().limits.statement_size.saturating_add(4);
    let mut bytes = Vec::new();
    stdin().take(max_bytes).read_to_end(&mut bytes).context("cannot read the query from stdin")?;
    let text = String::from_utf8(bytes)
        .context("the query is too long, or is not UTF-8; use --seed for a large file")?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Returns the schema digest and the changes. If the database was unreadable at the end of the
/// run, prints the cause and returns `None`.
fn read_recorded_changes(store: &RunStore, run: &str) -> Result<Option<(String, DatabaseChanges)>> {
    let analysis = RunAnalysis::from_run(store.find_run(run)?.open()?)?;
    let event = analysis.model.closed_database().context(
        "that run has no database, or has not closed it; `alibi db ls` lists the open databases",
    )?;
    let diff = event.digest.clone().zip(event.changes.clone());
    if diff.is_none() {
        let cause = event.error.as_deref().unwrap_or_default();
        output::print_status(&format!("the changes to the run's database are not known: {cause}"));
    }
    Ok(diff)
}

/// Returns the exit code.
fn print_changes(
    writer: &mut impl Write,
    digest: &str,
    changes: &DatabaseChanges,
    json: bool,
) -> Result<u8> {
    let write_result = if json {
        output::write_json(writer, &json!({"digest": digest, "changes": changes}))
    } else {
        changes
            .format_lines()
            .try_for_each(|line| writeln!(writer, "{}", output::sanitize_line(&line)))
    };
    output::finish_output(writer, write_result)?;
    let has_changes = !changes.schema.is_empty() || !changes.rows.is_empty();
    Ok(exit_code::from_comparison(has_changes, !changes.warnings.is_empty()))
}

fn write_database_list(
    writer: &mut impl Write,
    leases: &[DatabaseLease],
    json: bool,
) -> io::Result<()> {
    if json {
        return output::write_json(
            writer,
            &Vec::from_iter(leases.iter().map(DatabaseLease::metadata)),
        );
    }
    let mut rows = vec![["DB", "CREATED", "EXPIRES IN", "SERVER", "OWNER"].map(String::from)];
    for lease in leases {
        let metadata = lease.metadata();
        let owner = if lease.is_locked() { "a live run" } else { &metadata.owner };
        rows.push([
            metadata.label().into(),
            describe::format_local_time(metadata.created),
            output::format_time_until(metadata.expires),
            metadata.server.as_deref().unwrap_or("private").into(),
            owner.into(),
        ]);
    }
    output::write_table(writer, &rows)
}

fn write_statement_result(writer: &mut impl Write, statement: StatementResult) -> io::Result<()> {
    let mut rows = Vec::new();
    if !statement.columns.is_empty() {
        rows.push(statement.columns);
    }
    for row in statement.rows {
        rows.push(row.into_iter().map(|value| value.unwrap_or("(null)".into())).collect());
    }
    output::write_unredacted_table(writer, &rows)?;
    writeln!(writer, "{}", escape_control_characters(&statement.result))
}
