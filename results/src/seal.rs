//! Checks a run's signatures before its results are used.

use alibi_recorder::{Integrity, RunDirectory, RunReader, Signer};
use alibi_schemas::RunState;

use crate::{Error, Result};

/// Fails if the signed events of a live run have been modified. Returns the key that signed them.
pub(crate) fn check_live_signatures(run: &RunReader) -> Result<Option<Signer>> {
    match run.verify_signatures()? {
        (Integrity::Altered(reason), _) => Err(Error::NotSealed(reason)),
        (_, signer) => Ok(signer),
    }
}

/// Fails unless `run` is sealed and unmodified. Returns the key that signed it.
pub fn check_seal(run: &RunDirectory) -> Result<Option<Signer>> {
    let verification = run.verify()?;
    let reason = match verification.integrity {
        Integrity::Sealed => return Ok(verification.signer),
        Integrity::Unsealed { .. } if run.open()?.state() == RunState::Live => {
            return Err(Error::StillLive);
        }
        Integrity::Unsealed { .. } => "it was never sealed".into(),
        Integrity::Truncated { .. } => "its events are truncated".into(),
        Integrity::Altered(reason) => reason,
    };
    Err(Error::NotSealed(reason))
}
