//! Options that several commands share, and their conversion to an engine [`Request`].

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use alibi_engine::{
    Accelerator, BackendName, Checkpoint, Home, ManifestFile, Request, find_personal_file,
};
use alibi_schemas::manifest::HumanDuration;
use alibi_schemas::text::format_command_line;
use alibi_schemas::{PortMapping, RunLimits, Severity};
use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use clap::builder::{FalseyValueParser, PossibleValuesParser, TypedValueParser};

use crate::approval::{approve_personal_setup, approve_request};
use crate::continuation::build_continuation_request;

#[derive(Args)]
#[command(next_help_heading = "Machine")]
pub struct MachineArguments {
    /// The isolation backend; `host` uses namespaces on the host kernel, and requires root
    #[arg(long, env = "ALIBI_BACKEND", default_value = "auto", value_parser = ["auto", "firecracker", "qemu", "host"])]
    backend: String,
    /// Hardware virtualisation (kvm) or software emulation (tcg)
    #[arg(long, env = "ALIBI_ACCEL", default_value = "auto", value_parser = ["auto", "kvm", "tcg"])]
    accel: String,
    /// Boot a new VM instead of restoring a cached template
    #[arg(long, env = "ALIBI_COLD", value_parser = FalseyValueParser::new())]
    cold: bool,
    /// The guest kernel: debian:SUITE, or a bzImage or ELF file [default: debian:trixie]
    #[arg(long, env = "ALIBI_KERNEL", value_name = "KERNEL")]
    kernel: Option<PathBuf>,
    /// The timeout for the guest to respond
    #[arg(long, env = "ALIBI_BOOT_TIMEOUT", value_name = "SECONDS", default_value_t = Request::BOOT_TIMEOUT.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(Request::BOOT_TIMEOUT_SECONDS))]
    boot_timeout: u64,
}

impl MachineArguments {
    pub fn apply_to(&self, request: &mut Request) {
        request.backend = match self.backend.as_str() {
            "firecracker" => Some(BackendName::Firecracker),
            "qemu" => Some(BackendName::Qemu),
            "host" => Some(BackendName::Host),
            _ => None,
        };
        request.accelerator = match self.accel.as_str() {
            "kvm" => Some(Accelerator::Kvm),
            "tcg" => Some(Accelerator::Tcg),
            _ => None,
        };
        request.is_cold_boot = self.cold;
        request.kernel = self.kernel.clone();
        request.boot_timeout = Duration::from_secs(self.boot_timeout);
    }
}

#[derive(Args)]
#[command(next_help_heading = "Limits (override the manifest)")]
pub struct LimitArguments {
    /// The number of virtual CPUs [default: 1]
    #[arg(long)]
    cpus: Option<u32>,
    /// The VM's memory [default: 512MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// The disk space for files that the command writes [default: 2GiB]
    #[arg(long, value_name = "SIZE")]
    disk: Option<ByteSize>,
    /// The maximum number of processes and threads [default: 512]
    #[arg(long)]
    processes: Option<u32>,
    /// The command's timeout, such as 30m
    #[arg(long)]
    time: Option<HumanDuration>,
    /// The maximum size of the command's output
    #[arg(long, value_name = "SIZE")]
    output: Option<ByteSize>,
    /// Stop the command when its recording, including output, reaches this size [default: 4GiB]
    #[arg(long, value_name = "SIZE")]
    evidence: Option<ByteSize>,
}

impl LimitArguments {
    fn override_limits(&self, limits: RunLimits) -> RunLimits {
        let to_bytes = |size: Option<ByteSize>| size.map(|size| size.0);
        RunLimits {
            cpus: self.cpus.unwrap_or(limits.cpus),
            memory: to_bytes(self.memory).unwrap_or(limits.memory),
            disk: to_bytes(self.disk).unwrap_or(limits.disk),
            processes: self.processes.unwrap_or(limits.processes),
            evidence: to_bytes(self.evidence).unwrap_or(limits.evidence),
            time_ms: self.time.map(|time| time.0.as_millis() as u64).or(limits.time_ms),
            output: to_bytes(self.output).or(limits.output),
        }
    }
}

#[derive(Args)]
pub struct PersonalArguments {
    /// Ignore your personal file
    #[arg(long, env = "ALIBI_NO_PERSONAL", value_parser = FalseyValueParser::new())]
    no_personal: bool,
}

impl PersonalArguments {
    /// Adds the user's personal file to `request`, and does not approve it.
    pub fn apply_to(&self, request: &mut Request) -> Result<()> {
        anyhow::ensure!(
            !self.no_personal || request.personal().is_none(),
            "--no-personal cannot apply, because the checkpoint contains your personal files"
        );
        if !self.no_personal
            && request.accepts_personal_file()
            && let Some(file) = find_personal_file()?
        {
            request.add_personal_file(file)?;
        }
        Ok(())
    }
}

// Selects what a sandbox starts from: a manifest, a checkpoint or the current directory.
#[derive(Args)]
pub struct SourceArguments {
    /// The manifest [default: ./alibi.toml, if it exists]
    #[arg(long, short, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Ignore ./alibi.toml
    #[arg(long, conflicts_with = "manifest")]
    no_manifest: bool,
    /// Start as a clone of this checkpoint, with its manifest
    #[arg(long = "from", value_name = "CHECKPOINT", conflicts_with_all = ["manifest", "no_manifest", "image"])]
    pub checkpoint: Option<String>,
    /// Sign the manifest's current content without prompting
    #[arg(long)]
    approve: bool,
    /// An SSH key to sign the run with, instead of alibi's own
    #[arg(long, env = "ALIBI_KEY", value_name = "FILE")]
    key: Option<PathBuf>,
    /// The root filesystem: an image name, a registry reference, archive:PATH, dir:PATH or debian:PACKAGES
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    #[command(flatten)]
    limits: LimitArguments,
    #[command(flatten)]
    machine: MachineArguments,
}

impl SourceArguments {
    /// Prompts for approval if no trusted key has signed the manifest.
    pub fn build_approved_request(&self, home: &Home) -> Result<Request> {
        let request = self.build_request(home, self.checkpoint.as_deref())?;
        approve_request(&home.store, &request, self.approve, self.key.as_deref())?;
        Ok(request)
    }

    /// Returns `None` unless an option selects the manifest. Approves nothing.
    pub fn build_explicit_request(&self, home: &Home) -> Result<Option<Request>> {
        let has_manifest_option = self.manifest.is_some() || self.no_manifest;
        has_manifest_option.then(|| self.build_request(home, None)).transpose()
    }

    /// Approves nothing. `checkpoint` replaces the value of `--from`.
    pub fn build_request(&self, home: &Home, checkpoint: Option<&str>) -> Result<Request> {
        let mut request = match checkpoint {
            Some(label) => Request::clone_of(Arc::new(Checkpoint::find(&home.store, label)?))?,
            None if self.no_manifest => Request::in_folder(Path::new("."))?,
            None => build_manifest_request(self.manifest.as_deref())?,
        };
        if checkpoint.is_none() {
            request.image = self.image.clone();
        }
        self.apply_overrides(&mut request);
        Ok(request)
    }

    /// Applies the options to a `request` whose source the caller has selected.
    pub fn apply_to(&self, request: &mut Request) -> Result<()> {
        anyhow::ensure!(
            self.manifest.is_none() && !self.no_manifest && self.checkpoint.is_none(),
            "--manifest, --no-manifest and --from conflict with the selected launch source"
        );
        request.image = self.image.clone();
        self.apply_overrides(request);
        Ok(())
    }

    fn apply_overrides(&self, request: &mut Request) {
        self.machine.apply_to(request);
        request.limits = self.limits.override_limits(request.limits);
        request.signing_key = self.key.clone();
    }
}

/// Uses the manifest at `path`, or else ./alibi.toml, or else a copy of the current directory.
pub fn build_manifest_request(path: Option<&Path>) -> Result<Request> {
    Ok(match ManifestFile::find(path)? {
        Some(manifest) => Request::under(manifest),
        None => Request::in_folder(Path::new("."))?,
    })
}

#[derive(Args)]
#[command(
    after_help = "The standard streams and the exit status are the command's. If alibi itself fails, the exit status is 125."
)]
pub struct RunArguments {
    /// Bind one of the manifest's mounts to a host directory
    #[arg(long, value_name = "NAME=DIR", value_parser = parse_mount_binding)]
    mount: Vec<(String, PathBuf)>,
    /// A name for the run: letters, digits, `.`, `_` and `-`
    #[arg(long)]
    pub name: Option<String>,
    /// Continue this run's task, with its workspace, home directory and installed dependencies
    #[arg(long = "continue", value_name = "RUN", conflicts_with_all = ["checkpoint", "image"])]
    pub continued_run: Option<String>,
    /// The path of the agent's trace file in the sandbox, if alibi does not detect it
    #[arg(long, value_name = "PATH")]
    trace: Vec<String>,
    /// Forward a port on this machine's loopback into the sandbox; a HOST_PORT of 0 selects a free one
    #[arg(long, short, value_name = "HOST_PORT:PORT")]
    publish: Vec<PortMapping>,
    /// Also record every system call, with its result
    #[arg(long)]
    syscalls: bool,
    /// Pause the run at each new finding of at least this severity, until `alibi resume`
    #[arg(long, value_name = "SEVERITY", value_parser = build_severity_parser())]
    pause_on: Option<Severity>,
    /// Run in the background on a pseudo-terminal, and print the run's id
    #[arg(long, short)]
    pub detach: bool,
    /// Run in the background, and watch the run in the terminal interface
    #[arg(long, conflicts_with = "detach")]
    pub tui: bool,
    /// Suppress alibi's own messages, except errors
    #[arg(long, short)]
    pub quiet: bool,
    /// The command to run [default: the manifest's `command`]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    pub personal: PersonalArguments,
    #[command(flatten)]
    pub source: SourceArguments,
}

impl RunArguments {
    /// Includes the personal file, and prompts for the approvals that are missing.
    pub fn build_approved_request(&self, home: &Home) -> Result<Request> {
        let request = match &self.continued_run {
            Some(query) => {
                build_continuation_request(home, query, self.source.build_explicit_request(home)?)?
            }
            None => self.source.build_request(home, self.source.checkpoint.as_deref())?,
        };
        self.approve_derived_request(home, request)
    }

    /// Like [`Self::build_approved_request`], for a `request` whose source the caller has selected.
    pub fn approve_derived_request(&self, home: &Home, mut request: Request) -> Result<Request> {
        let SourceArguments { approve, key, .. } = &self.source;
        self.source.apply_overrides(&mut request);
        approve_request(&home.store, &request, *approve, key.as_deref())?;
        self.personal.apply_to(&mut request)?;
        approve_personal_setup(&home.store, &request, *approve, key.as_deref())?;
        Ok(request)
    }

    /// Applies the options other than those of [`SourceArguments`].
    pub fn apply_to(&self, request: &mut Request) {
        if !self.command.is_empty() {
            request.command = self.command.clone();
        }
        request.name = self.name.clone();
        request.records_syscalls |= self.syscalls;
        request.published_ports.clone_from(&self.publish);
        request.pause_on = self.pause_on;
        request.traces.extend(self.trace.iter().cloned());
        request.mounts.extend(self.mount.iter().cloned());
    }
}

pub fn build_severity_parser() -> impl TypedValueParser<Value = Severity> {
    PossibleValuesParser::new(Severity::NAMES).try_map(|name| name.parse::<Severity>())
}

pub fn parse_mount_binding(text: &str) -> Result<(String, PathBuf), &'static str> {
    match text.split_once('=') {
        Some((name, directory)) if !name.is_empty() && !directory.is_empty() => {
            Ok((name.into(), directory.into()))
        }
        _ => Err("expected NAME=DIR"),
    }
}

/// A single argument is a shell script. Several are a program and its arguments, and are quoted.
pub fn format_shell_script(arguments: &[String]) -> Option<String> {
    match arguments {
        [] => None,
        [script] => Some(script.clone()),
        arguments => Some(format_command_line(arguments)),
    }
}
