//! Starts, controls and ends runs. This crate never prints.
//!
//! A [`Request`] describes what to run and under which manifest. [`LaunchedRun`] runs its one
//! command, and [`spawn_detached_run`] does so in a new process. A [`Sandbox`] runs many commands
//! instead, and saves [`Checkpoint`]s, which [`Fork`] clones. `examples/try_changes.rs` uses these
//! three.
//!
//! The modules are layered. Each line imports only from the lines above it:
//!
//! ```text
//! channel, protocol, error, event        messages and errors
//! backends, boot, gateway, host_probes   child processes
//! recording                              evidence to stored events
//! ports                                  connections from the host
//! checkpoint, kept_state                 saved machines and drives
//! request, workspace                     a run's inputs
//! session                                the state machine and its event loop
//! control, results, recovery             users of a session
//! continuation                           a start from an earlier run's kept state
//! rewind                                 a start from an earlier point, and the changes at one
//! live                                   patch, apply and sync of a live run
//! run                                    prepare, launch, teardown
//! sandbox, fork, retest, rerun, detach   the public API
//! ```

mod approval;
mod backends;
mod boot;
mod channel;
mod checkpoint;
mod clock;
mod continuation;
mod control;
mod database;
mod detach;
pub mod doctor;
mod downloads;
mod error;
mod event;
mod event_channel;
mod fork;
mod fork_report;
mod gateway;
mod guest_files;
mod home;
mod host_probes;
mod ignore_rules;
pub mod kept_state;
mod launch_record;
mod live;
mod live_rules;
mod machine;
mod manifest;
mod memory;
mod mirrors;
mod personal;
mod ports;
mod protocol;
mod recording;
pub mod recovery;
mod request;
mod rerun;
mod rerun_setup;
mod results;
mod retest;
mod rewind;
mod run;
mod run_config;
mod run_log;
mod sandbox;
mod session;
mod streams;
mod supervisor;
mod workspace;

pub use alibi_assets::{ProgressCallback, ProgressStep};
pub use alibi_vmm::{Accelerator, Error as VmmError};
pub use backends::BackendName;
pub use checkpoint::{Checkpoint, CheckpointDescription, CheckpointInventory, LiveProcess};
pub use continuation::find_continued_run;
pub use control::ports::{
    connect_to_sandbox_port, list_published_ports, publish_ports, unpublish_ports,
};
pub use control::{
    UserProcess, UserProcessController, WorkspaceLock, collect_live_results, sync_workspace,
};
pub use control::{decide_request, send_control, set_policy, wait_for_end};
pub use database::resolve_seed_path;
pub use detach::{DETACHED_COMMAND, DetachedOutput, spawn_detached_run, start_detached_run};
pub use downloads::explain_failed_downloads;
pub use error::{
    ContinueProblem, DetachedError, Error, ErrorKind, RerunProblem, Result, StartFailure,
};
pub use fork::{Fork, Task, TaskOutcome, TaskResult};
pub use fork_report::{TaskReport, compute_default_parallelism};
pub use gateway::{GATEWAY_COMMAND, serve_gateway};
pub use home::Home;
pub use host_probes::{get_helper_path, install_helper};
pub use live_rules::{add_live_rule, suggest_rule_for_event, suggest_rules};
pub use manifest::ManifestFile;
pub use mirrors::append_host_mirrors;
pub use personal::{
    approve_personal_file, find_personal_file, find_personal_signer, get_personal_path,
};
pub use protocol::PortError;
pub use protocol::{
    CapturedOutput, ControlCommand, Exec, ExecResult, LikelySecret, SandboxError, Saving,
};
pub use protocol::{SyncOptions, SyncReportEntry, UserCommand};
pub use request::{Request, TerminalRequest};
#[doc(hidden)]
pub use rerun::InputsArchive;
pub use rerun::{
    BundleApproval, ExportedInputs, MismatchWeight, PreparedRerun, RequestMismatch, RerunOptions,
    RerunSource, export_inputs, list_request_mismatches,
};
pub use retest::{PreparedRetest, RetestOptions, StartedRetest};
pub use rewind::{PointResults, compute_results_at};
pub use run::{LaunchedRun, RunController};
pub use run_config::RunConfig;
pub use run_log::{get_log_path, remove_log};
pub use sandbox::Sandbox;
pub use session::CALLS_TRACE;
pub use streams::StandardStreams;
