//! A PostgreSQL server like a team's shared one: on loopback, with TLS and SCRAM.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

pub const ADMIN_PASSWORD: &str = "dummy-admin-password";
const NOBODY: u32 = 65_534;

pub struct PostgresServer {
    directory: TempDir,
    pub port: u16,
}

pub fn find_program(name: &str) -> PathBuf {
    alibi_database::find_postgres_bin_directory().unwrap().join(name)
}

pub fn find_free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn get_server_uid() -> Option<u32> {
    nix::unistd::getuid().is_root().then_some(NOBODY)
}

fn assert_success(command: &mut Command) {
    assert!(command.status().unwrap().success());
}

impl PostgresServer {
    pub fn start() -> Self {
        let server = Self { directory: tempfile::tempdir().unwrap(), port: find_free_port() };
        chown(server.directory.path(), get_server_uid(), get_server_uid()).unwrap();
        let certified_key = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        server.write_private_file("password", ADMIN_PASSWORD);
        server.write_private_file("server.crt", &certified_key.cert.pem());
        server.write_private_file("server.key", &certified_key.signing_key.serialize_pem());
        assert_success(
            server.create_command(find_program("initdb")).args(
                "-D data -U admin --pwfile password -A scram-sha-256 --no-sync -E UTF8 --locale C"
                    .split(' '),
            ),
        );
        server.start_postmaster();
        server
    }

    pub fn start_postmaster(&self) {
        let settings = format!(
            "-p {} -h 127.0.0.1 -k '' -c fsync=off -c ssl=on -c ssl_cert_file=../server.crt -c ssl_key_file=../server.key",
            self.port
        );
        assert_success(
            self.create_command(find_program("pg_ctl"))
                .args(["start", "-D", "data", "-l", "log", "-o", &settings]),
        );
    }

    pub fn pid(&self) -> u32 {
        let pid_file =
            fs::read_to_string(self.directory.path().join("data/postmaster.pid")).unwrap();
        pid_file.lines().next().unwrap().parse().unwrap()
    }

    /// Writes a file that only the server's user can read.
    pub fn write_private_file(&self, name: &str, content: &str) -> PathBuf {
        let path = self.directory.path().join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&path, get_server_uid(), get_server_uid()).map(|()| path).unwrap()
    }

    /// Creates a command that runs `program` as the server's user, in the server's directory.
    pub fn create_command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.directory).stdin(Stdio::null()).stdout(Stdio::null());
        if let Some(uid) = get_server_uid() {
            command.uid(uid).gid(uid);
        }
        command
    }

    pub fn format_admin_url(&self, database_name: &str) -> String {
        let certificate = self.directory.path().join("server.crt");
        format!(
            "postgresql://admin:{ADMIN_PASSWORD}@localhost:{}/{database_name}?sslmode=verify-full&sslrootcert={}",
            self.port,
            certificate.display()
        )
    }

    /// Runs each statement as the admin in its own transaction, and returns psql's output.
    #[track_caller]
    pub fn run_statements(&self, database_name: &str, statements: &[&str]) -> String {
        let mut psql = Command::new(find_program("psql"));
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", &self.format_admin_url(database_name)]);
        let output = psql.args(statements.iter().flat_map(|sql| ["-c", sql])).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        let _ = self
            .create_command(find_program("pg_ctl"))
            .args(["stop", "-D", "data", "-m", "immediate"])
            .status();
    }
}
