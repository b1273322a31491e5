//! The personal file: a user's own instructions, settings, skills, MCP servers and git identity,
//! which are added to the manifest of each project.
//!
//! [`PersonalFile`] is what the user approves. [`PersonalSetup`] is what it adds to one run, with
//! every secret removed. This crate starts no process, and writes no file.

mod content;
mod draft;
mod error;
mod file;
mod masking;
mod merging;
mod rules;
mod secret_text;
mod settings;
mod setup;
mod sources;

pub use content::HomeFile;
pub use draft::{GitIdentity, draft_personal_file};
pub use error::{Error, Result};
pub use file::{HostEnvironment, PERSONAL_FILE_NAME, PersonalFile};
pub use rules::append_rules;
pub use setup::PersonalSetup;
