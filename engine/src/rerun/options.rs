//! The options of a rerun.

use std::time::Duration;

use crate::manifest::ManifestFile;
use crate::request::{Request, TerminalRequest};

/// The user's choices for a rerun.
#[derive(Default)]
pub struct RerunOptions<'a> {
    /// Replaces the recorded manifest. A trusted key must have signed it.
    pub manifest: Option<ManifestFile>,
    /// Replaces the image of a bundle, before its setup stages.
    pub image: Option<String>,
    pub timeout: Option<Duration>,
    /// The user's terminal, which the rerun gets if keys were typed in the original.
    pub terminal: Option<TerminalRequest>,
    /// Sets the request's backend, kernel and signing key.
    pub configure_machine: Option<&'a dyn Fn(&mut Request)>,
}
