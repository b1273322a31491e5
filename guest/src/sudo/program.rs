//! The `sudo` program. It behaves like sudo(8) with the rule `ALL ALL=(ALL:ALL) NOPASSWD:SETENV: ALL`.
#![expect(clippy::print_stdout, clippy::print_stderr, reason = "this is a command-line program")]

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use alibi_schemas::path::file_name;
use alibi_schemas::wire::SUDO_ENVIRONMENT_PATH;
use anyhow::{Context, Error, Result, anyhow, ensure};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{Gid, geteuid, getgid, getuid, setgroups, setresgid, setresuid};

use super::accounts::{AccountFiles, UserAccount};
use super::options::{SudoMode, SudoOptions, split_assignment};
use super::process::SignalForwarder;
use crate::sys;

const USAGE: &str = "usage: sudo [-bEHnP] [-D DIRECTORY] [-g GROUP] [-u USER] \
    [--preserve-env=NAME,...] [NAME=VALUE...] [-i | -s] [COMMAND [ARGUMENT...]]";
/// Passed on besides those in `SUDO_ENVIRONMENT_PATH` and `LC_*`.
const PRESERVED_NAMES: [&str; 8] =
    ["COLORTERM", "DEBIAN_FRONTEND", "DISPLAY", "LANG", "LANGUAGE", "TERM", "TZ", "XAUTHORITY"];
/// Keeps `SUDO_COMMAND` below the kernel's limit for one variable.
const MAX_COMMAND_VARIABLE_BYTES: usize = 4096;

type Environment = BTreeMap<OsString, OsString>;

/// The credentials that the command runs with.
struct TargetIdentity {
    user: UserAccount,
    gid: Gid,
    /// `None` keeps the caller's supplementary groups.
    groups: Option<Vec<Gid>>,
}

pub fn run_program(arguments: Vec<OsString>) -> ExitCode {
    SudoOptions::parse(arguments).and_then(|options| run_mode(&options)).unwrap_or_else(|error| {
        eprintln!("sudo: {error:#}");
        ExitCode::FAILURE
    })
}

fn run_mode(options: &SudoOptions) -> Result<ExitCode> {
    ensure!(
        geteuid().is_root(),
        "cannot become root, because this process has the no_new_privs flag or a tracer; \
         disable the calling program's own sandbox"
    );
    match options.mode {
        SudoMode::Help => println!("{USAGE}"),
        SudoMode::Version => println!("Sudo version {} (alibi)", env!("CARGO_PKG_VERSION")),
        SudoMode::List if options.command.is_empty() => println!("    (ALL : ALL) NOPASSWD: ALL"),
        SudoMode::List => println!("{}", options.command.join(OsStr::new(" ")).display()),
        SudoMode::Command if options.command.is_empty() => {
            ensure!(options.allows_empty_command, "no command was specified\n{USAGE}");
        }
        SudoMode::Command | SudoMode::Shell | SudoMode::LoginShell => return run_command(options),
    }
    Ok(ExitCode::SUCCESS)
}

fn run_command(options: &SudoOptions) -> Result<ExitCode> {
    let accounts = AccountFiles::read();
    let caller = accounts.find_user(&format!("#{}", getuid()))?;
    let target = resolve_target(options, &accounts, &caller)?;
    let mut command = build_command(options, &target.user);
    command.env_clear().envs(build_environment(options, &caller, &target.user)?);

    let forwarder = SignalForwarder::new()?;
    match sys::fork_process().context("cannot fork")? {
        Some(_) if options.is_background => Ok(ExitCode::SUCCESS),
        Some(child_pid) => forwarder.wait_for_child(child_pid),
        None => {
            forwarder.unblock_signals()?;
            switch_identity(&target)?;
            if !options.is_background {
                // SIGKILL cannot be forwarded, and the caller could not kill the command itself.
                set_pdeathsig(Signal::SIGKILL).context("cannot set the parent-death signal")?;
            }
            enter_directory(options, &target.user)?;
            Err(execute_command(&mut command))
        }
    }
}

fn resolve_target(
    options: &SudoOptions,
    accounts: &AccountFiles,
    caller: &UserAccount,
) -> Result<TargetIdentity> {
    let default_user = if options.group.is_some() { &caller.name } else { "root" };
    let user = accounts.find_user(options.user.as_deref().unwrap_or(default_user))?;
    let gid = options.group.as_ref().map_or(Ok(user.gid), |group| accounts.find_group_id(group))?;
    let groups = (!options.preserves_groups)
        .then(|| accounts.list_group_ids(&user).into_iter().map(Gid::from_raw).collect());
    Ok(TargetIdentity { user, gid: gid.into(), groups })
}

fn switch_identity(TargetIdentity { user, gid, groups }: &TargetIdentity) -> Result<()> {
    if let Some(groups) = groups {
        setgroups(groups).context("cannot set the supplementary groups")?;
    }
    setresgid(*gid, *gid, *gid).with_context(|| format!("cannot change to gid {gid}"))?;
    let uid = user.uid.into();
    setresuid(uid, uid, uid).with_context(|| format!("cannot change to uid {uid}"))
}

fn enter_directory(options: &SudoOptions, user: &UserAccount) -> Result<()> {
    if let Some(directory) = &options.directory {
        env::set_current_dir(directory)
            .with_context(|| format!("cannot change directory to {directory}"))?;
    } else if options.mode == SudoMode::LoginShell
        && let Err(error) = env::set_current_dir(&user.home)
    {
        eprintln!("sudo: cannot change directory to {}: {error}", user.home);
    }
    Ok(())
}

fn execute_command(command: &mut Command) -> Error {
    let error = command.exec();
    let program = command.get_program().display();
    match error.kind() {
        ErrorKind::NotFound => anyhow!("{program}: command not found"),
        _ => anyhow!("cannot execute {program}: {error}"),
    }
}

fn build_command(options: &SudoOptions, user: &UserAccount) -> Command {
    let mut command = match options.mode {
        SudoMode::LoginShell => {
            let mut shell = Command::new(&user.shell);
            shell.arg0(format!("-{}", file_name(&user.shell)));
            shell
        }
        SudoMode::Shell => Command::new(env::var_os("SHELL").unwrap_or((&user.shell).into())),
        _ => {
            let mut command = Command::new(&options.command[0]);
            command.args(&options.command[1..]);
            return command;
        }
    };
    if !options.command.is_empty() {
        command.arg("-c").arg(escape_for_shell(&options.command));
    }
    command
}

/// As in sudo(8), `$` is not escaped, so the target user's shell expands variables.
fn escape_for_shell(arguments: &[OsString]) -> OsString {
    let mut script = Vec::new();
    for argument in arguments {
        if argument.is_empty() {
            script.extend(b"''");
        }
        for &byte in argument.as_bytes() {
            match byte {
                // The shell would remove a backslash and a newline as a line continuation.
                b'\n' => script.extend(b"'\n'"),
                b'_' | b'-' | b'$' | 0x80.. => script.push(byte),
                _ if byte.is_ascii_alphanumeric() => script.push(byte),
                _ => script.extend([b'\\', byte]),
            }
        }
        script.push(b' ');
    }
    script.pop();
    OsString::from_vec(script)
}

fn build_environment(
    options: &SudoOptions,
    caller: &UserAccount,
    user: &UserAccount,
) -> Result<Environment> {
    let configuration = fs_err::read(SUDO_ENVIRONMENT_PATH)?;
    let entries = Vec::from_iter(configuration.split(|byte| *byte == 0).map(OsStr::from_bytes));
    let is_preserved = |name: &OsStr| {
        options.preserves_environment
            || entries.contains(&name)
            || name.as_bytes().starts_with(b"LC_")
            || PRESERVED_NAMES.iter().any(|preserved_name| name == *preserved_name)
    };
    let mut environment: Environment =
        env::vars_os().filter(|(name, _)| is_preserved(name)).collect();
    environment.extend(entries.iter().filter_map(|entry| split_assignment(entry)));

    let mut set_variable = |name: &str, value: &str| environment.insert(name.into(), value.into());
    if !options.preserves_environment || options.sets_home || options.mode == SudoMode::LoginShell {
        set_variable("HOME", &user.home);
        set_variable("SHELL", &user.shell);
    }
    set_variable("LOGNAME", &user.name);
    set_variable("USER", &user.name);
    set_variable("SUDO_USER", &caller.name);
    set_variable("SUDO_UID", &caller.uid.to_string());
    set_variable("SUDO_GID", &getgid().to_string());
    let mut command_line = options.command.join(OsStr::new(" ")).into_vec();
    command_line.truncate(MAX_COMMAND_VARIABLE_BYTES);
    environment.insert("SUDO_COMMAND".into(), OsString::from_vec(command_line));

    for name in &options.preserved_names {
        environment.extend(env::var_os(name).map(|value| (name.into(), value)));
    }
    environment.extend(options.variables.iter().cloned());
    Ok(environment)
}
