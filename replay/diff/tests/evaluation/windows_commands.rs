//! Maps the commands of an author's Windows machine to those of a sandbox.

use std::sync::LazyLock;

use regex::{Captures, Regex};

static RELATIVE_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[A-Za-z0-9_.-]+(\\[A-Za-z0-9_.*-]+)+").unwrap());
static EXECUTABLE_SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?m)((?:^|[;&|(]) *"?[A-Za-z0-9_./-]+)\.(?:exe|cmd|bat)([ "]|$)"#).unwrap()
});
static HERE_STRING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s)@['"]\r?\n(.*?)\n['"]@"#).unwrap());
static EXPRESSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"^[.@][^/]*$|['"\n,=]"#).unwrap());

/// Converts `python.exe` to `python`, which is its name in a sandbox.
pub fn strip_executable_suffixes(script: &str) -> String {
    EXECUTABLE_SUFFIX.replace_all(script, "$1$2").into_owned()
}

/// Converts the paths and here-strings of a PowerShell script to POSIX syntax.
pub fn convert_powershell(script: &str) -> String {
    let script =
        RELATIVE_PATH.replace_all(script, |captures: &Captures<'_>| captures[0].replace('\\', "/"));
    let quote_body = |captures: &Captures<'_>| format!("'{}'", captures[1].replace('\'', ""));
    HERE_STRING.replace_all(&script, quote_body).into_owned()
}

/// Whether the first `word` of a statement is a PowerShell expression, which starts no process.
pub fn is_expression(word: &str) -> bool {
    EXPRESSION.is_match(word)
}
