//! Checks out one commit. The repository is untrusted, so no program that it configures may run.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use alibi_git::Repository;
use alibi_schemas::text::{escape_bytes, escape_control_characters};
use tracing::debug;

use crate::error::{Error, Result};

/// A commit in a repository on the host.
pub struct GitRevision {
    repository: PathBuf,
    commit_id: String,
    /// The name of the checkout's branch.
    branch: String,
}

/// Returns the last line of standard output, or on failure the last line of standard error.
fn run_git(command: &mut Command) -> Result<String, String> {
    debug!(arguments = ?command.get_args(), "running git");
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|error| format!("cannot run git: {error}"))?;
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        alibi_logging::log_child_line("git", line);
    }
    let get_last_line =
        |bytes: &[u8]| escape_bytes(bytes).lines().next_back().unwrap_or_default().to_owned();
    if output.status.success() {
        Ok(get_last_line(&output.stdout))
    } else {
        Err(get_last_line(&output.stderr))
    }
}

/// Builds a git command that runs in `directory`. `arguments` is split at spaces.
pub fn build_git_command(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new("git");
    command.current_dir(directory);
    command.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]);
    // A working tree can contain a bare repository with a malicious configuration.
    command.args(["-c", "safe.bareRepository=explicit"]);
    // A partial clone would fetch missing objects from its remote.
    command.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "");
    // If alibi runs in a git hook, these variables point at the caller's repository.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"] {
        command.env_remove(name);
    }
    command.args(arguments.split(' '));
    command
}

/// Checks that `repository` has its own objects. Git would follow the `.git` of an unpacked archive
/// into another of the user's repositories.
fn check_has_own_objects(repository: &Path) -> Result<(), String> {
    Repository::open(repository)
        .and_then(|repository| repository.check_has_no_alternates())
        .map_err(|error| escape_control_characters(&error.to_string()).into())
}

impl GitRevision {
    pub fn resolve(repository: PathBuf, reference: &str) -> Result<Self> {
        let parse_revision = |arguments, revision: &str| {
            let mut command = build_git_command(&repository, arguments);
            // Otherwise git could find a repository outside the manifest's directory.
            command.env("GIT_CEILING_DIRECTORIES", repository.parent().unwrap_or(&repository));
            run_git(command.args(["--verify", "--end-of-options", revision]))
        };
        let to_error = |reason| Error::Git {
            repository: repository.clone(),
            reference: reference.into(),
            reason,
        };
        let commit_id =
            parse_revision("rev-parse", &format!("{reference}^{{commit}}")).map_err(to_error)?;
        check_has_own_objects(&repository).map_err(to_error)?;
        let full_name =
            parse_revision("rev-parse --symbolic-full-name", reference).unwrap_or_default();
        let branch = full_name.strip_prefix("refs/heads/").unwrap_or("main").into();
        Ok(Self { repository, commit_id, branch })
    }

    /// Part of the drive's cache key.
    pub fn format_fingerprint(&self) -> String {
        let Self { repository, commit_id, branch } = self;
        format!("Commit {{ repository: {repository:?}, id: {commit_id:?}, branch: {branch:?} }}")
    }

    /// Checks out the commit and its history in `directory`, without the repository's other
    /// branches, remotes or configuration.
    pub fn check_out(&self, directory: &Path) -> Result<()> {
        let object_format = if self.commit_id.len() == 64 { "sha256" } else { "sha1" };
        let init_arguments = format!("init --quiet --template= --object-format={object_format}");
        let init_command = build_git_command(directory, &init_arguments);
        let mut fetch_command = build_git_command(
            directory,
            "-c protocol.version=2 fetch --quiet --no-tags --update-shallow --no-auto-gc --no-write-fetch-head",
        );
        fetch_command
            .env("GIT_ALLOW_PROTOCOL", "file")
            .arg("--upload-pack=GIT_ALLOW_PROTOCOL= git upload-pack")
            .arg(&self.repository)
            .arg(&self.commit_id);
        let mut checkout_command =
            build_git_command(directory, "-c core.logAllRefUpdates=false checkout --quiet -B");
        // The repository's attributes could otherwise invoke the user's filters, such as git-lfs.
        checkout_command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        checkout_command.args([&self.branch, &self.commit_id]);
        for mut command in [init_command, fetch_command, checkout_command] {
            run_git(&mut command).map_err(|reason| Error::Git {
                repository: self.repository.clone(),
                reference: self.commit_id.clone(),
                reason,
            })?;
        }
        Ok(())
    }
}
