//! `alibi snapshot`: creates and manages checkpoints.

use std::io::{self, Write};

use alibi_engine::{
    Checkpoint, CheckpointDescription, CheckpointInventory, Exec, Home, ProgressStep, Sandbox,
    Saving,
};
use alibi_schemas::OutputStream;
use alibi_schemas::manifest::HumanDuration;
use alibi_schemas::text::{escape_control_characters, format_command_line, format_count};
use alibi_secrets::redact_and_truncate;
use alibi_view::describe;
use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};

use super::sandbox::exec_with_streaming;
use crate::arguments::{SourceArguments, format_shell_script};
use crate::output;
use crate::progress::show_progress;
use crate::terminal::signals;

const MAX_LISTED_PROCESS_COUNT: usize = 8;
const MAX_COMMAND_LINE_LENGTH: usize = 60;

#[derive(Subcommand)]
#[command(after_help = "CHECKPOINT is a checkpoint's name, a prefix of its id, or `last`.")]
pub enum SnapshotCommand {
    /// Save a live run, or a new sandbox after a setup command, and print the checkpoint's id
    Create(Box<CreateArguments>),
    /// List the checkpoints, newest first
    Ls {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show a checkpoint's processes, open files, variables and detected secrets
    Inspect {
        checkpoint: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Set a checkpoint's remaining lifetime
    Expire { checkpoint: String, time: HumanDuration },
    /// Delete checkpoints. Running clones are not affected
    Rm {
        #[arg(required = true, value_name = "CHECKPOINT")]
        checkpoints: Vec<String>,
    },
}

#[derive(Args)]
pub struct CreateArguments {
    /// The live run or sandbox to save; it continues afterwards
    #[arg(long = "of", value_name = "RUN", conflicts_with_all = ["setup", "manifest", "no_manifest", "checkpoint", "image"])]
    run: Option<String>,
    /// A name for the checkpoint
    #[arg(long)]
    name: Option<String>,
    /// The checkpoint's lifetime [default: 7d]
    #[arg(long, value_name = "TIME")]
    expires: Option<HumanDuration>,
    /// A detected secret that the checkpoint may contain: its name in the error message, or a glob
    #[arg(long, value_name = "NAME")]
    allow_secret: Vec<String>,
    /// A shell script as one argument, or a program and its arguments. Its background processes
    /// keep running in each clone
    #[arg(trailing_var_arg = true)]
    setup: Vec<String>,
    #[command(flatten)]
    source: SourceArguments,
}

pub fn run_subcommand(home: &Home, command: SnapshotCommand) -> Result<()> {
    let store = &home.store;
    let mut stdout = output::lock_stdout();
    match command {
        SnapshotCommand::Create(arguments) => {
            let checkpoint = create_checkpoint(home, *arguments)?;
            print_clone_warnings(&checkpoint.description.inventory);
            writeln!(stdout, "{}", checkpoint.id())?;
        }
        SnapshotCommand::Ls { json: true } => {
            output::write_json(&mut stdout, &Checkpoint::list(store)?)?
        }
        SnapshotCommand::Ls { json: false } => {
            write_checkpoint_list(&mut stdout, &Checkpoint::list(store)?)?
        }
        SnapshotCommand::Inspect { checkpoint, json } => {
            let checkpoint = Checkpoint::find(store, &checkpoint)?;
            if json {
                output::write_json(&mut stdout, &checkpoint)?;
            } else {
                write_checkpoint_details(&mut stdout, &checkpoint)?;
            }
        }
        SnapshotCommand::Expire { checkpoint, time } => {
            Checkpoint::find(store, &checkpoint)?.set_lifetime(time.0)?;
        }
        SnapshotCommand::Rm { checkpoints } => {
            // All checkpoint names are resolved first, so that no checkpoint is deleted if one name
            // is invalid.
            let checkpoints: Vec<_> = checkpoints
                .iter()
                .map(|label| Checkpoint::find(store, label))
                .collect::<Result<_, _>>()?;
            for checkpoint in checkpoints {
                checkpoint.remove(store)?;
            }
        }
    }
    Ok(stdout.flush()?)
}

fn create_checkpoint(home: &Home, arguments: CreateArguments) -> Result<Checkpoint> {
    let CreateArguments { run, name, expires, allow_secret, setup, source } = arguments;
    if let Some(name) = &name {
        Checkpoint::check_name(&home.store, name)?;
    }
    let lifetime = expires.map_or(Saving::default().lifetime, |time| time.0);
    let options = Saving { name, lifetime, allowed_secrets: allow_secret };
    let save_checkpoint = |sandbox: &Sandbox| {
        show_progress(false, |progress| {
            progress(ProgressStep::EveryRun("saving the VM"));
            sandbox.checkpoint(options)
        })
    };
    if let Some(run) = run {
        return Ok(save_checkpoint(&Sandbox::attach(&home.store, &run)?)?);
    }

    let mut request = source.build_approved_request(home)?;
    request.omits_mounts = true;
    if !setup.is_empty() {
        request.command = setup.iter().map(Into::into).collect();
    }
    let sandbox = show_progress(false, |progress| Sandbox::start(home, &request, progress))?;
    let should_continue = signals::install_interrupt_handler()?;
    if let Some(script) = format_shell_script(&setup) {
        // stdout is reserved for the checkpoint's id.
        let status = exec_with_streaming(
            &sandbox,
            Exec::shell(script),
            OutputStream::Stderr,
            &should_continue,
        )?;
        let run_id = &sandbox.run_directory().id;
        ensure!(
            status == 0,
            "the setup failed with status {status}, so nothing was saved; its run is {run_id}"
        );
    }
    let checkpoint = save_checkpoint(&sandbox)?;
    sandbox.destroy(None)?;
    Ok(checkpoint)
}

fn format_random_state(detected_generators: &[String]) -> String {
    match detected_generators {
        [] => "any generator that it has seeded".into(),
        generators => generators.join("; "),
    }
}

/// Warns about omitted mounts and copied processes. Each clone's kernel is reseeded, but the random
/// number generators in its processes are not.
pub fn print_clone_warnings(
    CheckpointInventory { processes, omitted_mounts, .. }: &CheckpointInventory,
) {
    for path in omitted_mounts {
        output::print_status(&format!("the mount at {path} is left out"));
    }
    for process in processes.iter().take(MAX_LISTED_PROCESS_COUNT) {
        let command_line = format_command_line(&process.inherited.argv);
        output::print_status(&format!(
            "process {} (`{}`) runs in each clone, with a copied random state: {}",
            process.pid,
            redact_and_truncate(&command_line, MAX_COMMAND_LINE_LENGTH),
            format_random_state(&process.inherited.random_state)
        ));
    }
    if processes.len() > MAX_LISTED_PROCESS_COUNT {
        let unlisted_count_text =
            format_count(processes.len() - MAX_LISTED_PROCESS_COUNT, "more process");
        output::print_status(&format!(
            "each clone has {unlisted_count_text}; see `alibi snapshot inspect`"
        ));
    }
}

fn write_checkpoint_list(writer: &mut impl Write, checkpoints: &[Checkpoint]) -> io::Result<()> {
    let headers =
        ["CHECKPOINT", "CREATED", "EXPIRES IN", "SIZE", "PROCESSES", "SECRETS", "SOURCE RUN"];
    let mut rows = vec![headers.map(String::from)];
    for checkpoint in checkpoints {
        let CheckpointDescription { identity, created_at, inventory, .. } = &checkpoint.description;
        rows.push([
            checkpoint.label().into(),
            describe::format_local_time(*created_at),
            output::format_time_until(checkpoint.expires_at),
            ByteSize(checkpoint.disk_bytes).to_string(),
            inventory.processes.len().to_string(),
            inventory.secrets.len().to_string(),
            identity.run.clone(),
        ]);
    }
    output::write_table(writer, &rows)
}

fn write_checkpoint_details(writer: &mut impl Write, checkpoint: &Checkpoint) -> io::Result<()> {
    let CheckpointDescription {
        identity, created_at, machine, limits, manifest, inventory, ..
    } = &checkpoint.description;
    let mut write_field = |name: &str, value: &str| {
        writeln!(writer, "{name:<12} {}", escape_control_characters(value))
    };
    let name_suffix = identity.name.as_ref().map_or_default(|name| format!(" ({name})"));
    write_field("checkpoint", &format!("{}{name_suffix}", identity.checkpoint))?;
    let events = format_count(identity.event_count, "event");
    write_field("source run", &format!("{}, after {events}", identity.run))?;
    write_field("created", &describe::format_local_time(*created_at))?;
    write_field("expires", &describe::format_local_time(checkpoint.expires_at))?;
    write_field("machine", &describe::format_machine(machine))?;
    let cpus = format_count(limits.cpus, "CPU");
    let memory_size = ByteSize(limits.memory);
    write_field(
        "limits",
        &format!("{cpus}, {memory_size} memory, {} disk", ByteSize(limits.disk)),
    )?;
    let stored_size = ByteSize(checkpoint.disk_bytes);
    write_field("stored in", &format!("{} ({stored_size})", checkpoint.directory.display()))?;
    if let Some(manifest) = manifest {
        write_field("manifest", &manifest.path)?;
    }
    for path in &inventory.omitted_mounts {
        write_field("left out", &format!("the mount at {path}"))?;
    }
    if inventory.secrets.is_empty() {
        write_field("secrets", "none detected")?;
    }
    for secret in &inventory.secrets {
        write_field("secret", &format!("{} ({})", secret.name, secret.description))?;
    }
    for (name, value) in &inventory.variables {
        write_field("variable", &format!("{name}={value}"))?;
    }
    for process in &inventory.processes {
        let command_line = format_command_line(&process.inherited.argv);
        write_field("process", &format!("{} {command_line}", process.pid))?;
        write_field("  cwd", &process.inherited.cwd)?;
        write_field("  random", &format_random_state(&process.inherited.random_state))?;
        for path in &process.open_files {
            write_field("  open", path)?;
        }
        for (name, value) in &process.variables {
            write_field("  variable", &format!("{name}={value}"))?;
        }
    }
    if inventory.omitted_process_count > 0 {
        let processes = format_count(inventory.omitted_process_count, "process");
        write_field("not listed", &format!("{processes}, over the listing's size limit"))?;
    }
    Ok(())
}
