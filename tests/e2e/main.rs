//! Drives the `alibi` binary as a user would, on real VMs. A test that cannot run on this machine,
//! or that belongs only to `make test-full`, is listed as ignored with the reason.
#![allow(clippy::unwrap_used, reason = "tests")]

mod agents;
mod approvals;
mod bad_input;
mod browser;
mod builds;
mod checkpoints;
mod commands;
mod content;
mod continuations;
mod databases;
mod dependencies;
mod diff;
mod enforcement;
mod evasion;
mod evidence;
mod exports;
mod faults;
mod fleets;
mod forks;
mod git;
mod harness;
mod host;
mod host_probes;
mod html_report;
mod jail;
mod kernels;
mod lifetime;
mod limits;
mod live_exec;
mod live_verdicts;
mod live_workspace;
mod logs;
mod loss;
mod manifest;
mod matrix;
mod mcp;
mod network;
mod personal;
mod ports;
mod programs;
mod providers;
mod pty;
mod recovery;
mod redaction;
mod registry;
mod requirements;
mod rerun;
mod results;
mod retest;
mod rewind;
mod runner_output;
mod sandboxes;
mod scenarios;
mod secrets;
mod setup;
mod signing;
mod ssh;
mod statements;
mod stored;
mod streams;
mod sudo;
mod terminal;
mod uploads;
mod versions;
mod warm;
mod workspace;

use std::sync::Arc;

use libtest_mimic::{Arguments, Trial};

use crate::harness::TestEnvironment;
use crate::matrix::BackendConfig;
use crate::requirements::HostCapabilities;

fn main() {
    // A background process ignores SIGINT, and each alibi that it starts would inherit that.
    signal_hook::flag::register_conditional_default(
        signal_hook::consts::SIGINT,
        Arc::new(true.into()),
    )
    .unwrap();
    let modules = [
        bad_input::TESTS,
        builds::TESTS,
        checkpoints::TESTS,
        continuations::TESTS,
        exports::TESTS,
        html_report::TESTS,
        uploads::TESTS,
        faults::TESTS,
        stored::TESTS,
        fleets::TESTS,
        forks::TESTS,
        mcp::TESTS,
        sandboxes::TESTS,
        secrets::TESTS,
        redaction::TESTS,
        commands::TESTS,
        enforcement::TESTS,
        limits::TESTS,
        live_exec::TESTS,
        live_workspace::TESTS,
        manifest::TESTS,
        network::TESTS,
        approvals::TESTS,
        live_verdicts::TESTS,
        providers::TESTS,
        ports::TESTS,
        ssh::TESTS,
        personal::TESTS,
        recovery::TESTS,
        git::TESTS,
        results::TESTS,
        retest::TESTS,
        rewind::TESTS,
        rerun::TESTS,
        runner_output::TESTS,
        setup::TESTS,
        dependencies::TESTS,
        content::TESTS,
        databases::TESTS,
        statements::TESTS,
        diff::TESTS,
        evidence::TESTS,
        evasion::TESTS,
        host::TESTS,
        jail::TESTS,
        kernels::TESTS,
        logs::TESTS,
        loss::TESTS,
        host_probes::TESTS,
        lifetime::TESTS,
        signing::TESTS,
        streams::TESTS,
        sudo::TESTS,
        programs::TESTS,
        terminal::TESTS,
        versions::TESTS,
        warm::TESTS,
        workspace::TESTS,
    ];
    let capabilities = HostCapabilities::detect();

    // The agent trials are the slowest, so they start first.
    let mut trials = agents::list_trials();
    trials.extend(scenarios::list_trials());
    // Backends alternate, because consecutive `host` tests would wait for each other's lock.
    for (scope, name, test) in modules.concat() {
        for config in BackendConfig::ALL.into_iter().filter(|config| scope.includes(*config)) {
            let name = format!("{config}::{}", name.trim_start_matches("e2e::"));
            let skip_reason = capabilities.find_skip_reason(config, scope, &name);
            let trial = Trial::test(name, move || {
                let _lock = config.lock_host();
                test(&TestEnvironment::new(config));
                Ok(())
            });
            trials.push(match skip_reason {
                Some(reason) => {
                    trial.with_ignored_flag(true).with_kind(format!("skipped: {reason}"))
                }
                None => trial,
            });
        }
    }
    let mut arguments = Arguments::from_args();
    // Tests spend much of their time waiting for timeouts, the `host` lock and shared image builds.
    let cpu_count = std::thread::available_parallelism().unwrap().get();
    arguments.test_threads.get_or_insert(cpu_count + 2);
    libtest_mimic::run(&arguments, trials).exit();
}
