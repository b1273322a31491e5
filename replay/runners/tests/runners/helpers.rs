use alibi_runners::{Invocation, recognize_runner};
use alibi_schemas::ExecEvent;

/// Splits `command_line` at spaces.
pub fn build_exec(command_line: &str) -> ExecEvent {
    let argv: Vec<String> = command_line.split(' ').map(Into::into).collect();
    ExecEvent { exe: argv[0].clone(), argv, cwd: "/workspace".into(), ..ExecEvent::default() }
}

#[track_caller]
pub fn recognize_command(command_line: &str) -> Invocation {
    match recognize_runner(&build_exec(command_line)) {
        Some(invocation) => invocation,
        None => panic!("`{command_line}` is not recognised"),
    }
}
