//! Reads the manifest's credentials from their sources. This runs in the run process.

use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use alibi_policy::{Policy, SourceError, resolve_source};
use alibi_schemas::manifest::{AnchoredPath, CredentialSource, LoginAgent};
use alibi_schemas::text::escape_control_characters;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use crate::limits::{SECRET_LENGTH_RANGE, is_valid_secret};
use crate::login::{HostLogin, LoginError, SandboxLogin, resolve_login_path};
use crate::placeholder::generate_placeholder;

/// Replaces the token endpoint of every login.
const TOKEN_URL_VARIABLE: &str = "ALIBI_LOGIN_TOKEN_URL";
/// Exceeds the maximum secret length plus a newline, so that an oversized secret is detected.
const MAX_READ_BYTES: u64 = 16 << 10;
/// Long enough for a password manager to prompt the user.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

/// A credential with its secret value. It does not implement `Debug`, so it cannot be logged.
#[derive(Clone, Serialize, Deserialize)]
pub struct ResolvedCredential {
    /// The credential's name in the manifest.
    pub name: String,
    /// The sandbox's environment variable that holds `placeholder`. Only a login can have none.
    pub variable_name: Option<String>,
    pub placeholder: String,
    pub value: String,
    /// It stays in the run process, and is not sent to the gateway.
    #[serde(skip)]
    pub login: Option<ResolvedLogin>,
}

/// A subscription login whose access token is a credential's value.
#[derive(Clone)]
pub struct ResolvedLogin {
    pub(super) host_login: HostLogin,
    sandbox_login: SandboxLogin,
}

impl ResolvedCredential {
    /// Reads the access token of `host_login`, after renewing it if necessary.
    pub fn from_login(name: &str, mut host_login: HostLogin) -> Result<Self, CredentialError> {
        let agent = host_login.agent();
        let to_error =
            |error| CredentialError::new(name, CredentialErrorKind::Login { agent, source: error });
        let value = host_login.get_access_token(None).map_err(to_error)?;
        let sandbox_login = host_login.read_sandbox_login().map_err(to_error)?;
        Self::new(name, value, Some(ResolvedLogin { host_login, sandbox_login }))
    }

    fn new(
        name: &str,
        value: String,
        login: Option<ResolvedLogin>,
    ) -> Result<Self, CredentialError> {
        alibi_logging::register_secret(&value);
        Self { name: name.into(), variable_name: None, placeholder: String::new(), value, login }
            .with_new_placeholder()
    }

    /// Returns a copy with a new random placeholder, for use in another sandbox.
    pub fn with_new_placeholder(&self) -> Result<Self, CredentialError> {
        let placeholder = match &self.login {
            Some(login) => login.sandbox_login.generate_placeholder(&self.value),
            None => generate_placeholder(&self.value),
        };
        let placeholder =
            placeholder.map_err(|error| CredentialError::new(&self.name, error.into()))?;
        Ok(Self { placeholder, ..self.clone() })
    }

    /// For a login, returns the path of the sandbox's login file relative to its home directory, and
    /// the file's text, which contains no secret.
    pub fn format_login_file(&self) -> Option<(String, String)> {
        Some(self.login.as_ref()?.sandbox_login.format_file(&self.placeholder))
    }
}

/// A credential could not be read from its source.
#[derive(Debug, thiserror::Error)]
#[error("cannot get the credential `{name}`")]
pub struct CredentialError {
    name: String,
    #[source]
    kind: CredentialErrorKind,
}

#[derive(Debug, thiserror::Error)]
enum CredentialErrorKind {
    #[error("the environment variable {0} is not set")]
    VariableUnset(String),
    #[error(transparent)]
    Mirror(#[from] alibi_registries::SettingsError),
    #[error("cannot determine the home directory")]
    NoHomeDirectory,
    #[error(transparent)]
    InvalidPath(Box<SourceError>),
    #[error("cannot read {}", escape_control_characters(&.0.to_string_lossy()))]
    ReadFile(PathBuf, #[source] io::Error),
    #[error("cannot run the credential's `command`")]
    RunCommand(#[source] io::Error),
    #[error("the credential's `command` failed with {0}")]
    CommandFailed(ExitStatus),
    #[error("the credential's `command` timed out after {COMMAND_TIMEOUT:?}")]
    CommandTimeout,
    #[error(
        "the value is not one line of {} to {} ASCII characters",
        SECRET_LENGTH_RANGE.start(),
        SECRET_LENGTH_RANGE.end()
    )]
    InvalidValue,
    #[error("cannot use the {agent} login")]
    Login { agent: LoginAgent, source: LoginError },
    #[error("cannot generate a random placeholder")]
    Random(#[from] getrandom::Error),
}

impl CredentialError {
    fn new(name: &str, kind: CredentialErrorKind) -> Self {
        Self { name: name.into(), kind }
    }

    /// Returns a hint for fixing the error.
    pub fn hint(&self) -> String {
        use CredentialErrorKind::*;
        let table = format!("`[credentials.{}]`", self.name);
        match &self.kind {
            VariableUnset(variable) => format!("set {variable}, or give {table} another source"),
            Mirror(_) => "add the login to the package manager's settings".into(),
            InvalidValue if self.name.contains(':') => "give the mirror a longer password".into(),
            NoHomeDirectory => "set HOME".into(),
            InvalidPath(_) | ReadFile(..) => format!("check `file` in {table}"),
            RunCommand(_) | CommandFailed(_) | CommandTimeout => {
                format!("run the `command` of {table} in a shell; it must print the secret")
            }
            InvalidValue => format!("the source of {table} must contain only the secret"),
            Login { agent, source } => source.hint(*agent),
            Random(_) => "retry the command".into(),
        }
    }
}

/// Reads each credential of `policy`. This runs the manifest's commands, so call it only after the
/// manifest is approved, and not inside an async runtime.
pub fn resolve_credentials(
    policy: &Policy,
    manifest_directory: &Path,
) -> Result<Vec<ResolvedCredential>, CredentialError> {
    let mut credentials = Vec::new();
    for (name, config) in &policy.manifest().credentials {
        let to_error = |kind| CredentialError::new(name, kind);
        let credential = match read_source(&config.source, manifest_directory).map_err(to_error)? {
            SourceContent::Secret(value) => ResolvedCredential::new(name, value, None)?,
            SourceContent::Login(host_login) => ResolvedCredential::from_login(name, host_login)?,
        };
        tracing::debug!(credential = %name, "resolved a credential");
        credentials.push(ResolvedCredential { variable_name: config.env.clone(), ..credential });
    }
    Ok(credentials)
}

/// Generates the sandbox's database password, which the gateway never checks.
pub fn generate_database_placeholder() -> Result<String, CredentialError> {
    generate_placeholder("").map_err(|error| CredentialError::new("database", error.into()))
}

enum SourceContent {
    Secret(String),
    Login(HostLogin),
}

fn read_source(
    source: &CredentialSource,
    manifest_directory: &Path,
) -> Result<SourceContent, CredentialErrorKind> {
    let bytes = match source {
        CredentialSource::Login { agent, file } => {
            let path = resolve_login_path(*agent, file.as_ref())
                .ok_or(CredentialErrorKind::NoHomeDirectory)?;
            let token_url = std::env::var(TOKEN_URL_VARIABLE).ok().filter(|url| !url.is_empty());
            return Ok(SourceContent::Login(HostLogin::new(*agent, path, token_url)));
        }
        CredentialSource::Mirror { registry, url, .. } => {
            let host = alibi_registries::HostEnvironment::from_process(manifest_directory);
            host.read_mirror_secret(*registry, url)?.into_bytes()
        }
        CredentialSource::Variable(name) => std::env::var_os(name)
            .ok_or_else(|| CredentialErrorKind::VariableUnset(name.clone()))?
            .into_vec(),
        CredentialSource::File(AnchoredPath::Home(path)) => {
            let home_directory =
                std::env::home_dir().ok_or(CredentialErrorKind::NoHomeDirectory)?;
            read_secret_file(home_directory.join(path.as_str()))?
        }
        CredentialSource::File(AnchoredPath::Relative(path)) => {
            let path = resolve_source(manifest_directory, path)
                .map_err(|error| CredentialErrorKind::InvalidPath(error.into()))?;
            read_secret_file(path)?
        }
        CredentialSource::Command(command) => run_with_timeout(command, manifest_directory)?,
    };
    let value = bytes.trim_ascii();
    if !is_valid_secret(value) {
        return Err(CredentialErrorKind::InvalidValue);
    }
    Ok(SourceContent::Secret(String::from_utf8_lossy(value).into()))
}

fn read_secret_file(path: PathBuf) -> Result<Vec<u8>, CredentialErrorKind> {
    let mut bytes = Vec::new();
    // The path comes from the manifest, and `fs_err` would not escape its control characters.
    std::fs::File::open(&path)
        .and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut bytes))
        .map_err(|error| CredentialErrorKind::ReadFile(path, error))?;
    Ok(bytes)
}

fn run_with_timeout(command: &[String], directory: &Path) -> Result<Vec<u8>, CredentialErrorKind> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(CredentialErrorKind::RunCommand)?;
    runtime.block_on(async {
        tokio::time::timeout(COMMAND_TIMEOUT, read_command_output(command, directory))
            .await
            .map_err(|_| CredentialErrorKind::CommandTimeout)?
    })
}

/// Standard input is reserved for the workload, but the command can still prompt on the terminal.
async fn read_command_output(
    command: &[String],
    directory: &Path,
) -> Result<Vec<u8>, CredentialErrorKind> {
    use CredentialErrorKind::{CommandFailed, InvalidValue, RunCommand};
    let create_not_found_error = || RunCommand(io::ErrorKind::NotFound.into());
    let (program, arguments) = command.split_first().ok_or_else(create_not_found_error)?;
    let mut child = tokio::process::Command::new(program)
        .args(arguments)
        .current_dir(Path::new(".").join(directory))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(RunCommand)?;
    let mut stdout = child.stdout.take().ok_or_else(create_not_found_error)?.take(MAX_READ_BYTES);
    let mut output = Vec::new();
    stdout.read_to_end(&mut output).await.map_err(RunCommand)?;
    if output.len() as u64 == MAX_READ_BYTES {
        return Err(InvalidValue);
    }
    let status = child.wait().await.map_err(RunCommand)?;
    if status.success() { Ok(output) } else { Err(CommandFailed(status)) }
}
