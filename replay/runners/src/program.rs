//! Classifies programs that are not runners themselves.

use alibi_schemas::ExecEvent;
use alibi_schemas::path::{file_name, is_within_any};

use crate::command::{Command, is_shell};

const LAUNCHERS: [&str; 14] = [
    "env", "make", "gmake", "just", "npm", "npx", "pnpm", "yarn", "timeout", "time", "nice", "uv",
    "poetry", "tox",
];
const RUNTIME_PREFIXES: [&str; 15] = [
    "python", "node", "perl", "ruby", "php", "java", "make", "npm", "npx", "cargo", "go", "uv",
    "bun", "deno", "dotnet",
];
const SYSTEM_PROGRAM_DIRECTORIES: [&str; 3] = ["/bin", "/usr/bin", "/usr/lib/git-core"];

/// Whether `exec` is a shell or a task runner, which only starts other programs.
pub fn is_launcher(exec: &ExecEvent) -> bool {
    let is_launcher_name = |name| is_shell(name) || LAUNCHERS.contains(&name);
    let command = Command::from_exec(exec);
    let interpreted = command.and_then(|command| command.find_interpreted_command());
    exec.argv.first().is_some_and(|program| is_launcher_name(file_name(program)))
        || command
            .iter()
            .chain(&interpreted)
            .any(|command| is_launcher_name(command.compute_name()))
}

/// Whether `exec` can run tests without a recognised runner: it is a script, an interpreter, a build
/// tool, or a program outside the system directories.
pub fn can_run_arbitrary_code(exec: &ExecEvent) -> bool {
    let program = exec.argv.first().map_or("", |program| file_name(program));
    let has_inline_script = || {
        let mut options = exec.argv.iter().skip(1).filter(|word| word.starts_with('-'));
        options.any(|option| !option.starts_with("--") && option.contains('c'))
            && Command::from_exec(exec).and_then(|shell| shell.find_interpreted_command()).is_none()
    };
    exec.script.is_some()
        || !is_within_any(&exec.exe, &SYSTEM_PROGRAM_DIRECTORIES)
        || is_shell(program) && !has_inline_script()
        || RUNTIME_PREFIXES.iter().any(|prefix| program.starts_with(prefix))
}
