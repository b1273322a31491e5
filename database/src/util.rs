//! Clock, locking, randomness and async runtime helpers.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use alibi_schemas::Timestamp;
use alibi_schemas::error::IoContext;

use crate::error::{Error, Result};

pub fn get_current_time() -> Timestamp {
    SystemTime::now().into()
}

/// Ignores poisoning, because a destructor records statements, also after a panic.
pub fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn generate_random_bytes<const BYTE_COUNT: usize>() -> Result<[u8; BYTE_COUNT]> {
    let mut bytes = [0; BYTE_COUNT];
    getrandom::fill(&mut bytes).context("generate random bytes").map_err(Error::Io)?;
    Ok(bytes)
}

/// Returns `BYTE_COUNT` random bytes in hexadecimal.
pub fn generate_random_hex<const BYTE_COUNT: usize>() -> Result<String> {
    generate_random_bytes::<BYTE_COUNT>().map(hex::encode)
}

/// Returns a random password, which is masked in this process's log.
pub fn generate_password() -> Result<String> {
    let password = generate_random_hex::<24>()?;
    alibi_logging::register_secret(&password);
    Ok(password)
}

/// Runs `future` on a new single-threaded runtime.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("create the async runtime").map_err(Error::Io)?.block_on(future)
}
