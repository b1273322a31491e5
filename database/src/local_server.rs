//! The private PostgreSQL server that alibi starts if the user specifies none. A store has at most
//! one, while it has a database there. It listens only on a Unix socket in its own directory.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use alibi_schemas::error::IoContext;
use fs_err::os::unix::fs::OpenOptionsExt;
use nix::fcntl::OFlag;
use nix::unistd::{Gid, Uid, User};
use serde::{Deserialize, Serialize};

use crate::client::PostgresClient;
use crate::connection_config::{ConnectionConfig, DEFAULT_PORT, TlsMode};
use crate::error::{Error, Result};
use crate::files::{read_json, write_locked_json};
use crate::programs::{collapse_whitespace, find_postgres_bin_directory, run_program};
use crate::util::{block_on, generate_password, generate_random_hex};

/// The file in the lease directory that describes the server.
const STATE_FILE_NAME: &str = "server";
/// The file in the server's directory that receives its standard error.
const LOG_FILE_NAME: &str = "log";
const MAX_LOG_TAIL_BYTES: u64 = 8 << 10;
const ADMIN_ROLE: &str = "alibi";
const NOBODY_ID: u32 = 65_534;
/// The store is unsuitable: the server's user may lack access to it, and its path can exceed the
/// length limit for a socket.
const PARENT_DIRECTORY: &str = "/var/tmp";
/// Durability is disabled, because the databases need not survive a crash of the host.
const SERVER_SETTINGS: [&str; 12] = [
    "listen_addresses=''",
    "max_connections=1000",
    "fsync=off",
    "synchronous_commit=off",
    "full_page_writes=off",
    "wal_level=minimal",
    "max_wal_senders=0",
    "max_wal_size=256MB",
    "temp_file_limit=2GB",
    "dynamic_shared_memory_type=mmap",
    "log_min_messages=fatal",
    "log_min_error_statement=panic",
];

#[derive(Serialize, Deserialize)]
pub struct LocalServer {
    #[serde(rename = "folder")]
    directory: PathBuf,
    #[serde(rename = "programs")]
    bin_directory: PathBuf,
    /// The uid and gid of the server process. PostgreSQL does not run as root.
    #[serde(rename = "user")]
    user_ids: (u32, u32),
    password: String,
}

impl LocalServer {
    /// Returns the server that is registered in `lease_directory`, whether or not it is running.
    pub fn find_server(lease_directory: &Path) -> Result<Option<Self>> {
        read_json(&lease_directory.join(STATE_FILE_NAME))
    }

    /// Returns the running server, or starts one. The caller must hold the lock on `lease_directory`.
    pub fn ensure_running(lease_directory: &Path) -> Result<Self> {
        if let Some(server) = Self::find_server(lease_directory)? {
            if server.is_running() {
                return Ok(server);
            }
            // With fsync off, the data directory of a crashed server can be corrupt.
            tracing::warn!(directory = %server.directory.display(), "replacing a stopped PostgreSQL server");
            server.remove_server(lease_directory)?;
        }
        let directory_name = format!("alibi-postgres-{}", generate_random_hex::<8>()?);
        let server = Self {
            directory: Path::new(PARENT_DIRECTORY).join(directory_name),
            bin_directory: find_postgres_bin_directory()?,
            user_ids: select_user_ids(),
            password: generate_password()?,
        };
        // The state file is written first, so that cleanup is possible if this process is killed.
        write_locked_json(&lease_directory.join(STATE_FILE_NAME), &server)?;
        if let Err(error) = server.initialize_and_start() {
            server.remove_server(lease_directory)?;
            return Err(error);
        }
        tracing::info!(directory = %server.directory.display(), "started a local PostgreSQL server");
        Ok(server)
    }

    fn initialize_and_start(&self) -> Result<()> {
        self.create_directory().map_err(Error::Io)?;
        let mut initdb = self.build_command("initdb");
        initdb.args(["--pgdata=data", "--username", ADMIN_ROLE, "--pwfile=password"]);
        initdb.args(["--auth=scram-sha-256", "--no-sync", "--encoding=UTF8", "--locale=C.UTF-8"]);
        run_program("initdb", &mut initdb)?;
        self.start_postmaster()?;
        block_on(async {
            let mut admin = PostgresClient::connect(&self.admin_config()).await?;
            admin.execute("REVOKE ALL ON DATABASE postgres, template1 FROM PUBLIC").await
        })
    }

    fn create_directory(&self) -> io::Result<()> {
        let directory = &self.directory;
        DirBuilder::new().mode(0o700).create(directory).with_path("create directory", directory)?;
        // The file is written before the `chown`, after which the server's user could create a
        // symlink at `password_path`.
        let password_path = directory.join("password");
        fs_err::write(&password_path, &self.password)?;
        let (uid, gid) = self.user_ids;
        for path in [&password_path, directory] {
            chown(path, Some(uid), Some(gid)).with_path("change the owner of", path)?;
        }
        Ok(())
    }

    fn start_postmaster(&self) -> Result<()> {
        let options = format!(
            "-c {} -c unix_socket_directories={}",
            SERVER_SETTINGS.join(" -c "),
            self.directory.display()
        );
        let mut pg_ctl = self.build_command("pg_ctl");
        pg_ctl.args(["start", "--pgdata=data", "--log", LOG_FILE_NAME, "--wait", "-o", &options]);
        match run_program("pg_ctl", &mut pg_ctl) {
            // pg_ctl only refers to the server's log, which is deleted together with the directory.
            Err(Error::ProgramFailed { program, message }) => {
                let server_log = collapse_whitespace(&self.read_log_lines().join("\n"));
                let message = format!("{message} {server_log}").trim_end().to_owned();
                Err(Error::ProgramFailed { program, message })
            }
            result => result,
        }
    }

    fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new(self.bin_directory.join(program));
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command.current_dir(&self.directory).process_group(0);
        if Uid::effective().is_root() {
            let (uid, gid) = self.user_ids;
            command.uid(uid).gid(gid);
        }
        command
    }

    /// Checks ownership, because after /var/tmp is cleaned, any user could recreate the directory.
    fn owns_directory(&self) -> bool {
        let (server_uid, _) = self.user_ids;
        fs_err::symlink_metadata(&self.directory).is_ok_and(|metadata| {
            metadata.is_dir()
                && metadata.mode() & 0o77 == 0
                && [server_uid, Uid::effective().as_raw()].contains(&metadata.uid())
        })
    }

    pub fn is_running(&self) -> bool {
        let socket_path = self.directory.join(format!(".s.PGSQL.{DEFAULT_PORT}"));
        self.owns_directory() && UnixStream::connect(socket_path).is_ok()
    }

    pub fn admin_config(&self) -> ConnectionConfig {
        ConnectionConfig {
            host: self.directory.to_string_lossy().into(),
            port: DEFAULT_PORT,
            pinned_address: None,
            tls: TlsMode::Off,
            user: ADMIN_ROLE.into(),
            password: self.password.clone(),
            database: "postgres".into(),
        }
    }

    /// Stops the server, copies the end of its log into alibi's log, and deletes its files.
    pub fn remove_server(self, lease_directory: &Path) -> Result<()> {
        // Process ids are reused, so the pid file is trusted only while the socket accepts connections.
        if self.is_running() {
            let mut pg_ctl = self.build_command("pg_ctl");
            pg_ctl.args(["stop", "--pgdata=data", "--mode=immediate", "--wait"]);
            run_program("pg_ctl", &mut pg_ctl)?;
        }
        if self.owns_directory() {
            for line in self.read_log_lines() {
                alibi_logging::log_child_line("postgres", &line);
            }
            fs_err::remove_dir_all(&self.directory).map_err(Error::Io)?;
        }
        tracing::info!(directory = %self.directory.display(), "removed the local PostgreSQL server");
        fs_err::remove_file(lease_directory.join(STATE_FILE_NAME)).map_err(Error::Io)
    }

    /// Returns the last lines of the server's standard error, without any SQL text.
    fn read_log_lines(&self) -> Vec<String> {
        match self.read_log_tail() {
            Ok(tail) => {
                tail.lines().filter(|line| !may_contain_sql(line)).map(String::from).collect()
            }
            Err(error) => {
                if error.kind() != ErrorKind::NotFound {
                    tracing::warn!(%error, "cannot read the PostgreSQL server's log");
                }
                Vec::new()
            }
        }
    }

    fn read_log_tail(&self) -> io::Result<String> {
        // The server's user could replace the file with a link or a FIFO, and the caller may be root.
        let mut file = fs_err::OpenOptions::new()
            .read(true)
            .custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits())
            .open(self.directory.join(LOG_FILE_NAME))?;
        let metadata = file.metadata()?;
        let (server_uid, _) = self.user_ids;
        if !metadata.is_file() || metadata.uid() != server_uid {
            return Err(io::Error::other("the log is not a regular file of the server's user"));
        }
        let start_offset = metadata.len().saturating_sub(MAX_LOG_TAIL_BYTES);
        file.seek(SeekFrom::Start(start_offset))?;
        let mut tail = Vec::new();
        file.take(MAX_LOG_TAIL_BYTES).read_to_end(&mut tail)?;
        let tail = String::from_utf8_lossy(&tail);
        if start_offset == 0 {
            return Ok(tail.into_owned());
        }
        // The first line is incomplete, so `may_contain_sql` could not classify it.
        Ok(tail.split_once('\n').map_or("", |(_, complete_lines)| complete_lines).to_owned())
    }
}

/// Returns whether `log_line` may contain SQL. PostgreSQL quotes statements in these fields, and
/// indents their continuation lines with a tab.
fn may_contain_sql(log_line: &str) -> bool {
    let sql_fields = ["CONTEXT:", "QUERY:", "STATEMENT:", "Failed process was running:"];
    log_line.starts_with('\t') || sql_fields.iter().any(|field| log_line.contains(field))
}

fn select_user_ids() -> (u32, u32) {
    if !Uid::effective().is_root() {
        return (Uid::effective().as_raw(), Gid::effective().as_raw());
    }
    match User::from_name("nobody") {
        Ok(Some(user)) => (user.uid.as_raw(), user.gid.as_raw()),
        _ => (NOBODY_ID, NOBODY_ID),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    /// Returns a server whose user is the current one, and whose files are in `directory`.
    fn create_server(directory: &Path) -> LocalServer {
        LocalServer {
            directory: directory.into(),
            bin_directory: directory.into(),
            user_ids: (Uid::effective().as_raw(), Gid::effective().as_raw()),
            password: "dummy".into(),
        }
    }

    #[test]
    fn start_failure_includes_the_server_log() {
        let directory = tempfile::tempdir().unwrap();
        let script = "#!/bin/sh\necho 'FATAL:  out of shared memory' > log\necho 'Examine the log.' >&2\nexit 1\n";
        let script_path = directory.path().join("pg_ctl");
        fs_err::write(&script_path, script).unwrap();
        fs_err::set_permissions(&script_path, PermissionsExt::from_mode(0o755)).unwrap();
        let error = create_server(directory.path()).start_postmaster().unwrap_err();
        assert_eq!(
            error.to_string(),
            "`pg_ctl` failed: Examine the log. FATAL: out of shared memory"
        );
    }

    #[test]
    fn log_lines_omit_sql_text_and_symlinks_are_not_followed() {
        let directory = tempfile::tempdir().unwrap();
        let server = create_server(directory.path());
        let log_path = directory.path().join(LOG_FILE_NAME);
        let long_statement = "x".repeat(MAX_LOG_TAIL_BYTES as usize);
        let log = format!(
            "CONTEXT:  {long_statement}\nFATAL:  one\nCONTEXT:  SELECT\n\t1\nPANIC:  two\n"
        );
        fs_err::write(&log_path, log).unwrap();
        assert_eq!(server.read_log_lines(), ["FATAL:  one", "PANIC:  two"]);

        fs_err::rename(&log_path, directory.path().join("other")).unwrap();
        symlink("other", &log_path).unwrap();
        assert!(server.read_log_lines().is_empty());
    }

    #[test]
    fn state_file_keeps_its_field_names() {
        let json = r#"{"folder":"/a","programs":"/b","user":[1,2],"password":"dummy"}"#;
        let server: LocalServer = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&server).unwrap(), json);
    }
}
