//! The top-level commands. Their doc comments are the help text.

use std::ffi::OsString;
use std::path::PathBuf;

use alibi_engine::{DETACHED_COMMAND, GATEWAY_COMMAND};
use clap::{Parser, Subcommand};

use crate::arguments::{MachineArguments, RunArguments};
use crate::commands::approvals::{ApprovalsArguments, ApproveArguments};
use crate::commands::cache::CacheCommand;
use crate::commands::cat::CatArguments;
use crate::commands::compare::CompareArguments;
use crate::commands::db::DbCommand;
use crate::commands::demo::DemoScenario;
use crate::commands::diff::DiffArguments;
use crate::commands::doctor::DoctorArguments;
use crate::commands::events::EventsArguments;
use crate::commands::export::ExportArguments;
use crate::commands::fleet::{PullArguments, PushArguments};
use crate::commands::forget::ForgetArguments;
use crate::commands::fork::ForkArguments;
use crate::commands::gc::GcArguments;
use crate::commands::image::ImageCommand;
use crate::commands::init::InitArguments;
use crate::commands::live::{ExecArguments, SyncArguments};
use crate::commands::manifest::{CheckArguments, SignArguments, WhyArguments};
use crate::commands::mcp::McpArguments;
use crate::commands::personal::PersonalCommand;
use crate::commands::policy::PolicyCommand;
use crate::commands::port::PortCommand;
use crate::commands::rerun::RerunArguments;
use crate::commands::results::{ApplyArguments, ArtifactsArguments, PatchArguments};
use crate::commands::retest::RetestArguments;
use crate::commands::rewind::RewindArguments;
use crate::commands::sandbox::SandboxCommand;
use crate::commands::search::SearchArguments;
use crate::commands::snapshot::SnapshotCommand;
use crate::commands::trace::TraceArguments;
use crate::commands::trust::TrustArguments;
use crate::commands::verify::VerifyArguments;

/// Runs an AI agent in a microVM, records what the kernel saw, and shows where the agent's
/// transcript differs. With no command, opens the list of runs.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
}

/// Each visible command must also be in `help::COMMAND_GROUPS`.
#[derive(Subcommand)]
pub enum Command {
    /// Run a scripted agent in a microVM, and show its false claims
    Demo {
        #[arg(value_enum, default_value_t)]
        scenario: DemoScenario,
        #[command(flatten)]
        machine: MachineArguments,
    },
    /// Run a command in a microVM, and record it
    ///
    /// The run uses ./alibi.toml if it exists. Otherwise it gets a copy of the current directory
    /// and no network.
    Run(Box<RunArguments>),
    /// Start a new run from just before one of a run's tool calls
    Rewind(Box<RewindArguments>),
    /// Run several commands in one sandbox, and copy files in and out
    #[command(subcommand)]
    Sandbox(SandboxCommand),
    /// Save and manage checkpoints of a sandbox's memory and disk
    #[command(subcommand)]
    Snapshot(SnapshotCommand),
    /// Test patches or commands in parallel clones of a checkpoint
    Fork(Box<ForkArguments>),
    /// Create, query and drop temporary PostgreSQL databases
    #[command(subcommand)]
    Db(DbCommand),
    /// Serve sandboxes to an external agent as an MCP server (stdio)
    Mcp(Box<McpArguments>),
    /// Create alibi.toml, for a known agent or from a template
    Init(InitArguments),
    /// Validate a manifest, and list its permissions
    Check(CheckArguments),
    /// Show the manifest rule that allows or denies an action
    Why(WhyArguments),
    /// Sign a manifest, for every store that trusts your key
    Sign(SignArguments),
    /// Use your agent settings, skills and MCP servers everywhere
    #[command(subcommand)]
    Personal(PersonalCommand),
    /// Change a live run's network rules, or suggest missing ones
    #[command(subcommand)]
    Policy(PolicyCommand),
    #[command(name = GATEWAY_COMMAND, hide = true)]
    ServeGateway { certificates: Vec<PathBuf> },
    #[command(name = DETACHED_COMMAND, hide = true)]
    ServeRun,
    /// Build and manage root filesystem images
    #[command(subcommand)]
    Image(ImageCommand),
    /// Check the agent's transcript against the recorded events
    Diff(DiffArguments),
    /// Run the original tests on a run's final code, in a new microVM
    Retest(RetestArguments),
    /// Repeat a run with its recorded responses, and no network
    Rerun(RerunArguments),
    /// Compare the behaviour of two runs
    Compare(CompareArguments),
    /// Follow a run in the terminal interface
    Watch { run: String },
    /// Step through a run from its start in the terminal interface
    Replay { run: String },
    /// List a live run's requests that wait for your approval
    Approvals(ApprovalsArguments),
    /// Approve a request that is waiting
    Approve(ApproveArguments),
    /// Deny a request that is waiting
    Deny {
        run: String,
        /// The request's id, from `alibi approvals`
        id: String,
    },
    /// Run a command or a shell in a live run, recorded as yours
    Exec(ExecArguments),
    /// Bring your edits on the host into a live run's workspace
    Sync(SyncArguments),
    /// Suspend all processes of a live run
    Pause { run: String },
    /// Resume a paused run
    Resume { run: String },
    /// Stop a live run, and wait until it is sealed
    Kill { run: String },
    /// Send a line of input to a live run's terminal
    Type {
        run: String,
        text: OsString,
        /// Do not send Enter after the text
        #[arg(long, short)]
        no_enter: bool,
    },
    /// Forward ports on this machine's loopback into a live run
    #[command(subcommand)]
    Port(PortCommand),
    /// Print an SSH host entry, with which editors connect to a run
    SshConfig {
        /// Without it, the entry matches RUN.alibi for every run
        run: Option<String>,
    },
    /// Serve SSH for a live run on stdio, as ssh's ProxyCommand
    SshProxy { run: String },
    /// List the runs, newest first
    Ls {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print a summary of a run
    Show {
        run: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print a run's events
    Events(EventsArguments),
    /// Print alibi's diagnostic log of a run, or of a failed start
    #[command(
        after_help = "For the output of the run's command, use `alibi events RUN --kind output`."
    )]
    Logs {
        /// A run's name, a prefix of its id, `last`, or the id in the error of a failed start
        run: String,
    },
    /// Print a file that a run wrote, even if it was deleted
    Cat(CatArguments),
    /// Print the workspace's changes as a git patch
    Patch(PatchArguments),
    /// Apply the workspace's changes to your project directory
    Apply(ApplyArguments),
    /// List a run's artifacts, or copy them to a directory
    Artifacts(ArtifactsArguments),
    /// Print the transcript and reasoning of a trace file or a run
    Trace(TraceArguments),
    /// Check that a run is intact, and signed by a trusted key
    Verify(VerifyArguments),
    /// Export a run as a bundle, a report, or another tool's format
    Export(ExportArguments),
    /// Import runs from bundle files
    Import {
        #[arg(required = true, value_name = "FILE")]
        bundles: Vec<PathBuf>,
    },
    /// Upload runs to shared storage, as bundles and Parquet
    Push(PushArguments),
    /// Download runs from shared storage
    Pull(PullArguments),
    /// List the runs that accessed a path or host, or have a phrase
    Search(SearchArguments),
    /// Delete old runs by age, count or total size
    Gc(GcArguments),
    /// List, add or remove trusted signing keys
    Trust(TrustArguments),
    /// Delete stored content from a run, which still verifies
    Forget(ForgetArguments),
    /// Delete runs and their logs
    Rm {
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<String>,
    },
    /// Check this host's requirements, and suggest fixes
    Doctor(DoctorArguments),
    /// Install the helper that loads host probes for non-root users
    InstallHelper {
        /// The group that may use the helper [default: the group of the user who ran sudo]
        #[arg(long, env = "SUDO_GID", value_name = "GID")]
        group: Option<u32>,
    },
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages to a directory
    Man { directory: PathBuf },
    /// List or clear cached kernels, images, templates and workspaces
    #[command(args_conflicts_with_subcommands = true)]
    Cache {
        #[command(subcommand)]
        command: Option<CacheCommand>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
}
