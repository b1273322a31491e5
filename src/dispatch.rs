//! Calls the handler of a parsed command.

use alibi_engine::{ControlCommand, Home};
use alibi_logging::{LogDestination, init_logging};
use alibi_tui::InitialScreen;
use anyhow::Result;

use crate::cli::Command;
use crate::commands::{
    approvals, cache, cat, compare, control, db, demo, diff, doctor, events, export, fleet, forget,
    fork, gc, image, init, live, logs, ls, manifest, manual, mcp, personal, policy, port, rerun,
    results, retest, rewind, rm, run, sandbox, search, show, snapshot, ssh, trace, trust, tui,
    verify,
};
use crate::{exit_code, launch};

/// Returns the process's exit code.
pub fn run_command(command: Option<Command>) -> Result<u8> {
    // The gateway initialises its own logging, and has no environment to read `Home` from.
    if let Some(Command::ServeGateway { certificates }) = &command {
        alibi_engine::serve_gateway(certificates)?;
        return Ok(exit_code::SUCCESS);
    }
    init_logging(LogDestination::User)?;
    match command {
        Some(Command::ServeRun) => launch::serve_detached_run(),
        Some(command) => run_user_command(&open_home()?, command),
        None => {
            tui::open_tui(&open_home()?, InitialScreen::RunList)?;
            Ok(exit_code::SUCCESS)
        }
    }
}

fn open_home() -> Result<Home> {
    let home = Home::from_environment()?;
    tracing::debug!(
        store = %home.store.root().display(),
        cache = %home.cache.root().display(),
        "resolved the data directories"
    );
    db::drop_expired_databases(&home.store);
    Ok(home)
}

fn run_user_command(home: &Home, command: Command) -> Result<u8> {
    let store = &home.store;
    // The arms that return early have exit codes other than success and error.
    match command {
        Command::Apply(arguments) => return results::apply_changes(home, &arguments),
        Command::Artifacts(arguments) => return results::export_artifacts(home, &arguments),
        Command::Compare(arguments) => return compare::print_comparison(store, &arguments),
        Command::Db(command) => return db::run_subcommand(store, command),
        Command::Diff(arguments) => return diff::print_diff(store, &arguments),
        Command::Doctor(arguments) => return doctor::check_host(home, &arguments),
        Command::Exec(arguments) => return live::execute_command(store, arguments),
        Command::Fork(arguments) => return fork::run_clones(home, &arguments),
        Command::Patch(arguments) => return results::print_patch(home, &arguments),
        Command::Pull(arguments) => return fleet::pull_runs(store, &arguments),
        Command::Push(arguments) => return fleet::push_runs(home, &arguments),
        Command::Rerun(arguments) => return rerun::rerun_run(home, &arguments),
        Command::Retest(arguments) => return retest::retest_run(home, &arguments),
        Command::Rewind(arguments) => return rewind::rewind_run(home, &arguments),
        Command::Run(arguments) => return run::record_command(home, &arguments),
        Command::Sandbox(command) => return sandbox::run_subcommand(home, command),
        Command::Search(arguments) => return search::search_runs(store, &arguments),
        Command::Sync(arguments) => return live::sync_run(store, &arguments),
        Command::Verify(arguments) => return verify::verify_run(store, &arguments),

        Command::Approvals(arguments) => approvals::list_held_requests(store, &arguments),
        Command::Approve(arguments) => approvals::approve_request(store, &arguments),
        Command::Cache { command, json } => cache::run_subcommand(home, command, json),
        Command::Cat(arguments) => cat::print_file(store, &arguments),
        Command::Check(arguments) => manifest::check_manifest(home, &arguments),
        Command::Completions { shell } => manual::print_completions(shell),
        Command::Demo { scenario, machine } => demo::run_demo(home, scenario, &machine),
        Command::Deny { run, id } => approvals::deny_request(store, &run, &id),
        Command::Events(arguments) => events::print_events(store, &arguments),
        Command::Export(arguments) => export::export_run(home, &arguments),
        Command::Forget(arguments) => forget::delete_content(home, &arguments),
        Command::Gc(arguments) => gc::delete_old_runs(home, &arguments),
        Command::Image(command) => image::run_subcommand(home, command),
        Command::Import { bundles } => export::import_bundles(store, bundles),
        Command::Init(arguments) => init::create_manifest(&arguments),
        Command::InstallHelper { group } => doctor::install_helper(group),
        Command::Kill { run } => control::kill_run(store, &run),
        Command::Logs { run } => logs::print_log(store, &run),
        Command::Ls { json } => ls::list_runs(store, json),
        Command::Man { directory } => manual::write_man_pages(&directory),
        Command::Mcp(arguments) => mcp::serve_mcp(home, *arguments),
        Command::Pause { run } => control::send_command(store, &run, ControlCommand::Pause),
        Command::Personal(command) => personal::run_subcommand(store, command),
        Command::Policy(command) => policy::run_subcommand(store, command),
        Command::Port(command) => port::run_subcommand(store, command),
        Command::Replay { run } => {
            tui::open_tui(home, InitialScreen::Replay(store.find_run(&run)?))
        }
        Command::Resume { run } => control::send_command(store, &run, ControlCommand::Resume),
        Command::Rm { runs } => rm::remove_runs(home, &runs),
        Command::Show { run, json } => show::show_run(home, &run, json),
        Command::Sign(arguments) => manifest::sign_manifest(store, &arguments),
        Command::Snapshot(command) => snapshot::run_subcommand(home, command),
        Command::SshConfig { run } => ssh::print_ssh_config(store, run.as_deref()),
        Command::SshProxy { run } => ssh::serve_ssh_proxy(store, &run),
        Command::Trace(arguments) => trace::print_trace(store, &arguments),
        Command::Trust(arguments) => trust::update_trusted_signers(store, &arguments),
        Command::Type { run, text, no_enter } => control::send_text(store, &run, text, no_enter),
        Command::Watch { run } => tui::open_tui(home, InitialScreen::Watch(store.find_run(&run)?)),
        Command::Why(arguments) => manifest::explain_action(&arguments),
        Command::ServeGateway { .. } | Command::ServeRun => {
            unreachable!("`run_command` handles the child process modes")
        }
    }?;
    Ok(exit_code::SUCCESS)
}
