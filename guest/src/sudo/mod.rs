//! The `sudo` capability: a set-user-id copy of the supervisor's binary, which runs a command as any
//! user of the sandbox's user namespace. The command stays a descendant of its caller, with the
//! caller's cgroup, Landlock domain and seccomp filters.

mod accounts;
mod install;
mod options;
mod process;
mod program;

pub use install::prepare_sandbox;
pub use program::run_program;
