//! Resolves a command through `PATH` and executes it. Errors keep their errno, which the host reports.

use std::convert::Infallible;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use alibi_schemas::wire::SpawnRequest;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use crate::sys::{self, ExecKey};

/// The kernel's `BINPRM_BUF_SIZE`.
const MAX_SHEBANG_BYTES: u64 = 256;

/// Replaces the current process, and so returns only on failure.
pub fn execute_command(request: &SpawnRequest, key: ExecKey) -> io::Result<Infallible> {
    std::env::set_current_dir(&request.cwd)?;
    let search_path =
        request.env.iter().find(|(name, _)| name == "PATH").map_or("", |(_, value)| value);
    let mut argv: Vec<Vec<u8>> = request.argv.iter().map(|argument| argument.to_vec()).collect();
    let mut program = find_program(argv.first().ok_or(Errno::ENOENT)?, search_path)?;
    // `env` would need a second exec, which seccomp denies, so the interpreter is executed directly.
    if !request.may_exec
        && let Some(interpreter) = parse_env_shebang(&program)
    {
        argv.splice(..1, interpreter.into_iter().chain([program.as_os_str().as_bytes().into()]));
        program = find_program(&argv[0], search_path)?;
    }
    let envp = request.env.iter().map(|(name, value)| CString::new(format!("{name}={value}")));
    let envp: Vec<_> = envp.collect::<Result<_, _>>()?;
    let mut argv: Vec<_> = argv.into_iter().map(CString::new).collect::<Result<_, _>>()?;
    let program = CString::new(program.as_os_str().as_bytes())?;
    let error = sys::execute_program(&program, &argv, &envp, key);
    if error.raw_os_error() != Some(libc::ENOEXEC) {
        return Err(error);
    }
    // As in `execvp`, a file with no shebang line is run as a shell script.
    argv.splice(..1, [c"/bin/sh".into(), program]);
    Err(sys::execute_program(c"/bin/sh", &argv, &envp, key))
}

fn find_program(name: &[u8], search_path: &str) -> nix::Result<PathBuf> {
    if name.contains(&b'/') {
        return Ok(OsStr::from_bytes(name).into());
    }
    let mut errno = Errno::ENOENT;
    for directory in search_path.split(':') {
        let path = Path::new(directory).join(OsStr::from_bytes(name));
        match access(&path, AccessFlags::X_OK) {
            Ok(()) if path.is_file() => return Ok(path),
            Err(Errno::EACCES) => errno = Errno::EACCES,
            _ => {}
        }
    }
    Err(errno)
}

/// Returns the interpreter and its arguments, if the script starts with `#!/usr/bin/env`.
fn parse_env_shebang(script_path: &Path) -> Option<Vec<Vec<u8>>> {
    let mut prefix = Vec::new();
    File::open(script_path).ok()?.take(MAX_SHEBANG_BYTES).read_to_end(&mut prefix).ok()?;
    let line = prefix.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let mut tokens = line.split(u8::is_ascii_whitespace).filter(|token| !token.is_empty());
    if !tokens.next()?.ends_with(b"/env") {
        return None;
    }
    let arguments: Vec<_> = tokens.filter(|token| *token != b"-S").map(Vec::from).collect();
    (!arguments.is_empty()).then_some(arguments)
}
