//! Builds images through the public API, and inspects them with erofs-utils. A test whose required
//! program is missing is listed as ignored, with the reason.
#![allow(clippy::unwrap_used, reason = "tests")]

mod archives;
mod bad_input;
mod environment;
mod fixtures;
mod harness;
mod layers;
mod merging;
mod names;
mod pulls;
mod registry_server;
mod retries;
mod root_filesystems;

use std::env;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};

use crate::environment::TestEnvironment;
use crate::harness::TestCase;

fn main() -> ExitCode {
    if let [_, flag, source, cache] = &env::args().collect::<Vec<_>>()[..]
        && flag == environment::GET_FLAG
    {
        return environment::run_get_command(source, cache);
    }
    let modules = [
        archives::TESTS,
        bad_input::TESTS,
        layers::TESTS,
        merging::TESTS,
        names::TESTS,
        pulls::TESTS,
        retries::TESTS,
        root_filesystems::TESTS,
    ];
    let make_trial = |(required_programs, name, test): TestCase| {
        let trial = Trial::test(name.trim_start_matches("images::"), move || {
            test(&TestEnvironment::new());
            Ok(())
        });
        match required_programs
            .iter()
            .find(|program| Command::new(program).arg("--help").output().is_err())
        {
            Some(missing_program) => {
                trial.with_ignored_flag(true).with_kind(format!("skipped: no {missing_program}"))
            }
            None => trial,
        }
    };
    let trials = modules.concat().into_iter().map(make_trial).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
