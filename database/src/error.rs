use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A local operation failed. The inner error names the operation and its path.
    #[error(transparent)]
    Io(io::Error),
    #[error("PostgreSQL's `{0}` is not installed")]
    NotInstalled(&'static str),
    #[error("`{program}` failed: {message}")]
    ProgramFailed { program: &'static str, message: String },
    #[error("the environment variable {0}, which must contain a PostgreSQL URL, is not set")]
    VariableUnset(String),
    #[error("invalid PostgreSQL URL in {variable}: {reason}")]
    InvalidUrl { variable: String, reason: String },
    #[error("cannot connect to PostgreSQL at {server}")]
    Unreachable { server: String, source: Box<Error> },
    #[error("the server is PostgreSQL {0}, and alibi requires 13 or later")]
    UnsupportedVersion(String),
    #[error("the URL in {0} no longer refers to the server that has this database")]
    ServerMismatch(String),
    #[error("the connection to PostgreSQL failed")]
    Connection(#[from] io::Error),
    #[error(transparent)]
    Server(#[from] ServerError),
    #[error("cannot execute line {line_number} of {script_name}: {reason}")]
    Script { script_name: String, line_number: usize, reason: String },
    #[error("the limit of {0} active databases has been reached")]
    QuotaExceeded(usize),
    #[error("`{0}` is not the name or id of exactly one database")]
    NotFound(String),
    #[error("a database named `{0}` exists already")]
    DuplicateName(String),
    #[error("the database {0} is in use by a live run")]
    InUse(String),
    #[error("the database {0} has expired")]
    Expired(String),
    #[error("the transaction was not committed, so it was rolled back")]
    UncommittedTransaction,
    #[error("cannot read the saved state of the run's database")]
    DamagedHistory(#[source] io::Error),
}

/// An `ErrorResponse` from PostgreSQL or from the proxy.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message} (SQLSTATE {code})")]
pub struct ServerError {
    pub code: String,
    pub message: String,
    pub hint: Option<String>,
}

impl Error {
    /// Returns a hint for fixing the error.
    pub fn hint(&self) -> Option<&str> {
        Some(match self {
            Self::Io(_) => "check the path's permissions, and that its filesystem has free space",
            Self::NotInstalled(_) => {
                "run `sudo apt-get install postgresql`, or set ALIBI_POSTGRES to PostgreSQL's bin directory"
            }
            Self::ProgramFailed { program: "pg_dump", .. } => {
                "check the source database's name and credentials, and that pg_dump is not older than its server"
            }
            Self::ProgramFailed { .. } => {
                "check that /var/tmp has free space, and that every user can execute PostgreSQL's programs"
            }
            Self::VariableUnset(_) | Self::InvalidUrl { .. } => {
                "set the variable to a URL such as postgres://USER:PASSWORD@HOST:5432/postgres"
            }
            Self::Unreachable { .. } | Self::Connection(_) => {
                "check that the server is running, and check the URL's credentials, `sslmode` and `sslrootcert`"
            }
            Self::UncommittedTransaction => {
                "add COMMIT to the same query; each query runs in a new session"
            }
            Self::UnsupportedVersion(_) => {
                "use a newer server, or omit `server` to use a private one"
            }
            Self::ServerMismatch(_) => {
                "set the variable to the URL that the database was created with"
            }
            Self::Server(error) => return error.hint.as_deref(),
            Self::Script { .. } => {
                "fix that statement; it runs as the task's role, which is not a superuser"
            }
            Self::QuotaExceeded(_) => {
                "drop a database that `alibi db ls` lists, or raise ALIBI_DATABASE_QUOTA"
            }
            Self::NotFound(_) => "`alibi db ls` lists the databases that have not expired",
            Self::DuplicateName(_) => {
                "choose another name, or drop the existing database with `alibi db drop`"
            }
            Self::InUse(_) => "the database is dropped when the run ends; `alibi kill` stops a run",
            Self::DamagedHistory(_) => "choose another point, or start a new task",
            Self::Expired(_) => "create a new database with `alibi db create`",
        })
    }
}
