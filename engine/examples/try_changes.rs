//! Prepares a sandbox once, and then tries three changes in three clones of it.
//!
//! ```sh
//! cargo run --package alibi-engine --example try_changes
//! ```
#![allow(clippy::print_stdout, reason = "an example")]

use std::error::Error;
use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::Duration;

use alibi_engine::{Exec, Fork, GATEWAY_COMMAND, Home, Request, Sandbox, Saving, Task};

fn main() -> Result<(), Box<dyn Error>> {
    // A run with a manifest re-executes this program as its gateway process.
    if std::env::args().nth(1).is_some_and(|word| word == GATEWAY_COMMAND) {
        let certificates: Vec<_> = std::env::args_os().skip(3).map(Into::into).collect();
        return Ok(alibi_engine::serve_gateway(&certificates)?);
    }

    // `Request::under` takes a signed manifest instead.
    let (home, directory) = (Home::from_environment()?, tempfile::tempdir()?);
    let sandbox = Sandbox::start(&home, &Request::in_folder(directory.path())?, &|_| ())?;
    sandbox.put("test.sh", b"[ $(cat total) = 5050 ]", true)?;
    sandbox.exec(Exec::shell("seq 100 >numbers; wc -l <numbers >count"))?;
    print!("prepared {}", String::from_utf8_lossy(&sandbox.get("count", 1024)?));
    let checkpoint =
        sandbox.checkpoint(Saving { lifetime: Duration::from_mins(5), ..Saving::default() })?;
    sandbox.destroy(None)?;

    let changes =
        ["END { print NR }", "{ sum += $1 } END { print sum }", "{ sum *= $1 } END { print sum }"];
    let task = |change| Task {
        patch: None,
        exec: Exec::shell(format!("awk '{change}' numbers >total; ./test.sh")),
    };
    let fork = Fork {
        home: &home,
        request: &Request::clone_of(Arc::new(checkpoint))?,
        parallel: available_parallelism()?,
        goes_on: &|| true,
        done: &|_| (),
    };
    for (outcome, change) in fork.run(&changes.map(task))?.iter().zip(changes) {
        println!("{}: {change}", outcome.status());
    }
    Ok(())
}
