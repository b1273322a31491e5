//! Recognises shell programs by name.

use alibi_schemas::path::file_name;

const SHELL_NAMES: [&str; 7] = ["sh", "ash", "bash", "dash", "ksh", "zsh", "hush"];
/// Options that do not change what a PowerShell script does.
const POWERSHELL_OPTIONS: [&str; 3] = ["-nologo", "-noninteractive", "-noprofile"];
/// Codex inserts this line before the model's script.
const CODEX_POWERSHELL_PREFIX: &str =
    "try { [Console]::OutputEncoding=[System.Text.Encoding]::UTF8 } catch {}\n";

/// Returns whether `program` is the path or `argv[0]` of a POSIX shell, including a login shell's
/// `-bash`.
pub fn is_shell(program: &str) -> bool {
    SHELL_NAMES.contains(&file_name(program).trim_start_matches('-'))
}

/// Returns the script if `argv` only passes one to a POSIX shell, PowerShell or `cmd.exe`.
pub fn extract_script(argv: &[impl AsRef<str>]) -> Option<&str> {
    let [program, options @ .., script_option, script] = argv else { return None };
    let program_name = program.as_ref().rsplit(['/', '\\']).next()?.to_ascii_lowercase();
    let script_option = script_option.as_ref();
    let is_script = match program_name.trim_suffix(".exe") {
        "powershell" | "pwsh" => {
            matches!(&*script_option.to_ascii_lowercase(), "-command" | "-c")
                && options.iter().all(|option| {
                    POWERSHELL_OPTIONS.contains(&&*option.as_ref().to_ascii_lowercase())
                })
        }
        "cmd" => options.is_empty() && script_option.eq_ignore_ascii_case("/c"),
        name => options.is_empty() && is_shell(name) && matches!(script_option, "-c" | "-lc"),
    };
    is_script.then(|| script.as_ref().trim_prefix(CODEX_POWERSHELL_PREFIX))
}
