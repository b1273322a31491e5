//! The locks that exclude other runs, and the agent on the host, while a login is renewed.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use alibi_schemas::manifest::LoginAgent;

use super::error::LoginError;

/// Claude Code takes over a lock directory whose modification time is this old.
const STALE_LOCK_AGE: Duration = Duration::from_secs(60);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// Long enough for an abandoned lock directory to become stale.
const LOCK_TIMEOUT: Duration = Duration::from_secs(75);
const RETRY_INTERVAL: Duration = Duration::from_millis(25);

/// Dropping it releases its locks.
#[derive(Default)]
pub struct LockSet {
    directories: Vec<DirectoryLock>,
    files: Vec<File>,
}

impl LockSet {
    /// Excludes other users of the refresh token. `path` is the login file's configured path, and
    /// `real_path` has no symbolic links.
    pub fn lock_for_renewal(
        agent: LoginAgent,
        path: &Path,
        real_path: &Path,
    ) -> Result<Self, LoginError> {
        let mut locks = Self::default();
        locks.add_file_lock(&real_path.with_added_extension("alibi-lock"))?;
        if agent == LoginAgent::Claude {
            locks.add_directory_lock(path.with_file_name(".oauth_refresh.lock"))?;
            // Older versions use only a lock beside the configuration directory.
            let directory = path.with_file_name("");
            let directory =
                directory.canonicalize().map_err(LoginError::wrap_io("resolve", &directory))?;
            match locks.add_directory_lock(directory.with_added_extension("lock")) {
                Err(LoginError::Io { source, .. }) if source.kind() != ErrorKind::TimedOut => {}
                result => result?,
            }
        }
        Ok(locks)
    }

    /// Excludes the agent's own writes. It waits only briefly for these locks, so they are not held
    /// during a request.
    pub fn lock_for_write(
        agent: LoginAgent,
        path: &Path,
        real_path: &Path,
    ) -> Result<Self, LoginError> {
        let mut locks = Self::default();
        match agent {
            LoginAgent::Claude => {
                locks.add_directory_lock(path.with_file_name(".storage-write.lock"))?
            }
            LoginAgent::Codex => locks.add_file_lock(&real_path.with_extension("json.lock"))?,
            LoginAgent::Gemini => {}
        }
        Ok(locks)
    }

    fn add_file_lock(&mut self, path: &Path) -> Result<(), LoginError> {
        let file = File::options().create(true).append(true).mode(0o600).open(path);
        let file = file.map_err(LoginError::wrap_io("create", path))?;
        wait_for_lock(path, || match file.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        })?;
        self.files.push(file);
        Ok(())
    }

    fn add_directory_lock(&mut self, path: PathBuf) -> Result<(), LoginError> {
        wait_for_lock(&path, || match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let age = path
                    .metadata()
                    .and_then(|metadata| metadata.modified())
                    .map(|time| time.elapsed());
                if matches!(age, Ok(Ok(age)) if age > STALE_LOCK_AGE) {
                    // Another process may have removed it first.
                    let _ = fs::remove_dir(&path);
                }
                Ok(false)
            }
            result => result.map(|()| true),
        })?;
        self.directories.push(DirectoryLock::start_heartbeat(path));
        Ok(())
    }
}

fn wait_for_lock(path: &Path, try_lock: impl Fn() -> io::Result<bool>) -> Result<(), LoginError> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while !try_lock().map_err(LoginError::wrap_io("lock", path))? {
        if Instant::now() >= deadline {
            return Err(LoginError::wrap_io("lock", path)(ErrorKind::TimedOut.into()));
        }
        thread::sleep(RETRY_INTERVAL);
    }
    Ok(())
}

/// A lock of the npm package proper-lockfile: a directory whose owner keeps updating its time.
struct DirectoryLock {
    path: PathBuf,
    /// Dropping the sender stops the thread.
    heartbeat: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl DirectoryLock {
    fn start_heartbeat(path: PathBuf) -> Self {
        let (sender, receiver) = mpsc::channel();
        let directory = File::open(&path);
        let thread = thread::spawn(move || {
            while let Ok(directory) = &directory
                && receiver.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout)
            {
                let _ = directory.set_modified(SystemTime::now());
            }
        });
        Self { path, heartbeat: Some((sender, thread)) }
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.heartbeat.take() {
            drop(sender);
            let _ = thread.join();
        }
        let _ = fs::remove_dir(&self.path);
    }
}
