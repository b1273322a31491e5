//! Confines a VMM without root. QEMU does not treat TCG as a security boundary, so the jail must
//! contain a guest that compromises its VMM.
//!
//! Namespaces and Landlock each restrict the VMM to its own files. Both are used if available, and
//! one is required: Ubuntu and most containers deny namespaces to unprivileged users.

mod builder;
mod seccomp;
mod spawn;

pub(crate) use builder::Jail;
pub use builder::{confine_current_process, probe_jail_layers};
