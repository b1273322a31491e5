//! The run store: appends to run directories, reads them while they grow, and keeps the catalogue.
//! No stored byte is ever rewritten. docs/store.md describes the layout.

mod approvals;
mod block;
mod bodies;
mod bundle;
mod catalogue;
mod cbor;
mod deletion;
mod directory;
mod error;
mod event_types;
mod file_history;
mod files;
mod keys;
mod layout;
mod new_event;
mod private_files;
mod random;
mod reader;
mod redaction;
mod reserve;
mod retention;
mod retests;
mod search;
mod signatures;
mod store;
mod unanswered;
mod verify;
mod versions;
mod writer;

pub use directory::RunDirectory;
pub use error::{Error, Result};
pub use event_types::EventTypeSet;
pub use keys::{KeyStore, Signer};
pub use layout::{BlobPack, BlobSelection, MAX_CONTENT_BYTES, RECOVERED_DIRECTORY};
pub use new_event::NewEvent;
pub use random::generate_random_bytes;
pub use reader::RunReader;
pub use redaction::{CopySigner, RedactedCopy, are_signers_trusted};
pub use retention::{ExpiredRun, RetentionPlan, RetentionRule};
pub use search::{ResourceAccess, RunMatch};
pub use store::RunStore;
pub use verify::{Integrity, Verification};
pub use versions::{FileVersions, list_nonempty_files, list_written_files};
pub use writer::RunWriter;
