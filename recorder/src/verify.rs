//! Verifies a run against its signatures.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::ErrorKind;

use alibi_schemas::{EndCause, RunState};

use crate::layout::{EVENTS_FILE, SIGNATURES_FILE};
use crate::signatures::{SignedChainHead, VerifiedSignatures, verify_signatures_file};
use crate::{BlobPack, Error, EventTypeSet, Result, RunDirectory, RunReader, Signer};

/// Far more than the signed chain heads of a year-long run.
const MAX_SIGNATURES_BYTES: u64 = 4 << 30;

/// The result of verifying a run's stored events against its signatures.
#[derive(Clone, Debug, PartialEq)]
pub enum Integrity {
    /// All events are signed, and the last signature marks the run as complete.
    Sealed,
    /// The run is live or its recorder crashed. The first `signed_events` events are signed.
    Unsealed { signed_events: u64 },
    /// The run has fewer than `signed_events` events.
    Truncated { signed_events: u64 },
    /// The run was modified after signing. The string describes the mismatch.
    Altered(String),
}

/// The result of [`RunDirectory::verify`].
#[derive(Debug)]
pub struct Verification {
    pub integrity: Integrity,
    /// The key that signed the run. The caller decides whether to trust it.
    pub signer: Option<Signer>,
    /// The key that sealed the run's recovered results, if it has any.
    pub recovery_signer: Option<Signer>,
    /// The key that signed the inputs of a bundle or an imported run, if it has them.
    pub inputs_signer: Option<Signer>,
    pub event_count: u64,
    /// The categories of blobs that have been deleted. Deletion does not affect `integrity`.
    pub deleted: BTreeSet<&'static str>,
}

impl RunReader {
    /// Verifies the signatures against the block headers, without reading events or blobs.
    pub fn verify_signatures(&self) -> Result<(Integrity, Option<Signer>)> {
        let Some(file) = self.files().open_if_exists(SIGNATURES_FILE)? else {
            return Ok((Integrity::Unsealed { signed_events: 0 }, None));
        };
        let signatures = match file.read_with_limit(MAX_SIGNATURES_BYTES)? {
            Some(content) => verify_signatures_file(&self.plan().id, &content),
            None => Err("its signatures file exceeds the size limit"),
        };
        match signatures {
            Ok(VerifiedSignatures { signer, heads }) => {
                Ok((self.compute_integrity(heads), Some(signer)))
            }
            Err(reason) => Ok((Integrity::Altered(reason.into()), None)),
        }
    }

    fn compute_integrity(&self, mut heads: Vec<SignedChainHead>) -> Integrity {
        let event_count = self.event_count();
        // A live run's signatures can be newer than this reader's snapshot of its events.
        if self.state() == RunState::Live {
            heads.retain(|head| head.event_count <= event_count);
        }
        let has_mismatch = heads.iter().any(|head| {
            head.event_count <= event_count
                && self.find_chain_head(head.event_count) != Some(head.chain_head)
        });
        let signed_events = heads.last().map_or(0, |head| head.event_count);
        let has_seal = heads.last().is_some_and(|head| head.is_seal != 0);
        match self.state() {
            _ if has_mismatch => {
                Integrity::Altered("its events do not match its signatures".into())
            }
            RunState::Damaged => {
                Integrity::Altered(format!("its hash chain is broken after {event_count} events"))
            }
            _ if signed_events > event_count => Integrity::Truncated { signed_events },
            RunState::Ended if has_seal && signed_events == event_count => Integrity::Sealed,
            _ if has_seal => Integrity::Altered("it has events after its seal".into()),
            _ => Integrity::Unsealed { signed_events },
        }
    }
}

impl RunDirectory {
    /// Verifies the signatures, every event and every blob. Corruption is reported as
    /// [`Integrity::Altered`], not as an error.
    pub fn verify(&self) -> Result<Verification> {
        let mut verification = Verification {
            integrity: Integrity::Sealed,
            signer: None,
            recovery_signer: None,
            inputs_signer: None,
            event_count: 0,
            deleted: BTreeSet::new(),
        };
        if let Err(error) = self.run_checks(&mut verification) {
            let reason = self.describe_alteration(&error).ok_or(error)?;
            verification.integrity = Integrity::Altered(reason);
        }
        Ok(verification)
    }

    /// Returns a description if `error` shows that the run was modified.
    fn describe_alteration(&self, error: &Error) -> Option<String> {
        match error {
            Error::Corrupt { .. } => Some(error.to_string()),
            // Every other file of a run is optional.
            Error::Io { source } if source.kind() == ErrorKind::NotFound => {
                Some(format!("{} is missing", self.path.join(EVENTS_FILE).display()))
            }
            Error::UnknownFormat { version, .. }
                if RunReader::open_as_current_format(&self.path).is_ok() =>
            {
                Some(format!("its format number was changed to {version}"))
            }
            _ => None,
        }
    }

    /// Fills in `verification`, which keeps the results of the checks that precede an error.
    fn run_checks(&self, verification: &mut Verification) -> Result<()> {
        let reader = self.open()?;
        (verification.integrity, verification.signer) = reader.verify_signatures()?;
        verification.event_count = reader.event_count();
        if reader.plan().id != self.id || reader.plan().name != self.name {
            let reason = format!("it was renamed: it was recorded as {}", reader.summary().label());
            verification.integrity = Integrity::Altered(reason);
        }
        verify_blobs(&reader, &mut verification.deleted)?;
        verification.inputs_signer =
            reader.copy_inputs(std::io::sink())?.map(|inputs| inputs.signer);

        if let Some(recovered_run) = self.find_recovered() {
            let Verification { integrity, signer, deleted: deleted_parts, .. } =
                recovered_run.verify()?;
            let is_valid = integrity == Integrity::Sealed
                && !reader.has_results()
                && recovered_run.open()?.recovery_note().is_some();
            if !is_valid {
                verification.integrity =
                    Integrity::Altered("its recovered results do not match their seal".into());
            }
            verification.recovery_signer = signer;
            verification.deleted.extend(deleted_parts);
        }
        Ok(())
    }
}

/// Verifies each blob that an event refers to, and adds the categories of missing ones to
/// `deleted_parts`.
fn verify_blobs(reader: &RunReader, deleted_parts: &mut BTreeSet<&'static str>) -> Result<()> {
    let mut verified_hashes = HashSet::new();
    let mut expected_sizes = HashMap::from(BlobPack::ALL.map(|pack| (pack, 0)));
    reader.scan_events(0, EventTypeSet::ALL, |event| -> Result<()> {
        if let Some((pack, blob)) = BlobPack::find_blob(&event.kind) {
            expected_sizes.insert(pack, blob.offset.saturating_add(blob.size.into()));
            if reader.read_blob(pack, blob)?.is_none() {
                deleted_parts.insert(pack.file_name());
            }
        }
        for hash in event.kind.content_hashes() {
            if verified_hashes.insert(hash.clone()) && reader.read_content(hash)?.is_none() {
                deleted_parts.insert("files' content, or some of it");
            }
        }
        Ok(())
    })?;

    // A recorder that failed or crashed may have stored a blob without its event.
    if reader.summary().ending.is_none_or(|run_end| run_end.cause == EndCause::Failed) {
        return Ok(());
    }
    for (pack, expected_size) in expected_sizes {
        if let Ok(file) = reader.files().open_file(pack.file_name())
            && file.query_size().is_ok_and(|size| size > expected_size)
        {
            let reason = "it has data after the last blob";
            return Err(Error::Corrupt { path: file.path().into(), offset: expected_size, reason });
        }
    }
    Ok(())
}
