//! Decides from its path and content whether a file is copied, masked or excluded from the sandbox.

use std::borrow::Cow;
use std::path::Path;
use std::sync::LazyLock;

use alibi_schemas::credential::is_credential_path;
use regex::bytes::Regex;

use crate::mask::mask_tokens;
use crate::pattern::compile_regex;
use crate::placeholder::contains_placeholder;

/// The maximum size of a file that can be classified as a key or a credential list.
const MAX_CREDENTIAL_FILE_BYTES: usize = 32 << 10;

/// The result of screening a file, which determines how it is copied into the sandbox.
#[derive(Debug, PartialEq)]
pub enum ScreeningResult {
    /// The file is copied unchanged.
    Copied,
    /// The file is replaced by this output of [`mask_tokens`].
    Masked(Vec<u8>),
    /// The file is replaced by this content, from which logins and credential settings are removed.
    Sanitized(Vec<u8>),
    /// The file is not copied.
    Excluded,
}

fn is_in_git_directory(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}

/// Returns whether `path` is the configuration of git or of a package manager.
pub fn is_configuration(path: &Path) -> bool {
    const CONFIGURATION_FILE_NAMES: [&str; 7] =
        [".gitconfig", ".gitmodules", ".npmrc", ".yarnrc", ".yarnrc.yml", "pip.conf", "pip.ini"];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    CONFIGURATION_FILE_NAMES.contains(&&*name)
        || name.starts_with("config") && is_in_git_directory(path)
}

fn is_git_log(path: &Path) -> bool {
    is_in_git_directory(path)
        && (path.ends_with("FETCH_HEAD") || path.iter().any(|name| name == "logs"))
}

/// `path` is relative to the project. The same rules apply to a file on disk and a git blob.
pub fn screen_file(path: &Path, content: &[u8]) -> ScreeningResult {
    static GIT_CONFIGURATION_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r"(?i-u)\A(\xEF\xBB\xBF)?(\s|[#;].*)*\[(core|credential|http|include|remote|url|user)[ \]]",
        )
    });
    // Under git's refs, a name like fix.key is a branch.
    if !is_in_git_directory(path) && is_credential_path(&path.to_string_lossy()) {
        return ScreeningResult::Excluded;
    }
    let is_small = content.len() <= MAX_CREDENTIAL_FILE_BYTES;
    if is_small && is_key_file(path, content) {
        return ScreeningResult::Excluded;
    }
    let has_settings =
        is_configuration(path) || is_small && GIT_CONFIGURATION_PATTERN.is_match(content);
    if has_settings || is_git_log(path) {
        let sanitized_content = remove_credentials(content, has_settings);
        if sanitized_content != content {
            return ScreeningResult::Sanitized(mask_tokens(&sanitized_content).into_owned());
        }
    }
    match mask_tokens(content) {
        Cow::Borrowed(_) => ScreeningResult::Copied,
        Cow::Owned(masked) if is_small && has_other_credentials(path, &masked) => {
            ScreeningResult::Excluded
        }
        Cow::Owned(masked) => ScreeningResult::Masked(masked),
    }
}

/// Returns whether the file is a PEM file with a private key, or a cloud service account's JSON
/// key. Source code that quotes a key is neither.
fn is_key_file(path: &Path, content: &[u8]) -> bool {
    static KEY_HEADER_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----"));
    static PEM_FILE_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(r"(?-u)\A(\xEF\xBB\xBF)?(\s|#.*\n)*(-----BEGIN |Bag Attributes)")
    });
    static SERVICE_ACCOUNT_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r#"(?-u)\A[^{\w]*\{[^{]*"private_key":\s*"-----BEGIN "#));
    KEY_HEADER_PATTERN.is_match(content)
        && (PEM_FILE_PATTERN.is_match(content)
            || SERVICE_ACCOUNT_PATTERN.is_match(content)
            || path.extension().is_some_and(|extension| extension == "pem"))
}

/// Whether a settings file, whose tokens are `masked_content`, also has a password of no known format. Such
/// a file is a list of credentials, and masking would hide only some of them.
fn has_other_credentials(path: &Path, masked_content: &[u8]) -> bool {
    const SETTINGS_EXTENSIONS: [&str; 11] =
        ["", "cfg", "conf", "ini", "json", "jsonc", "properties", "tfvars", "toml", "yaml", "yml"];
    static CREDENTIAL_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r#"(?ix-u) (pass(word|wd)?|secret|token|(api|secret|access)[-_]?key) ["']? [\ \t]* [=:]
                [\ \t]* ["']? [^\s"'$<{\[] [^\r\n"']{5,}
            | :// [^/\s:]* : [^/\s$] [^/\s]* @"#,
        )
    });
    let extension = path.extension().unwrap_or_default();
    SETTINGS_EXTENSIONS.iter().any(|known_extension| extension == *known_extension)
        && !masked_content.starts_with(b"#!")
        && !is_in_git_directory(path)
        && CREDENTIAL_PATTERN
            .find_iter(masked_content)
            .any(|credential| !contains_placeholder(credential.as_bytes()))
}

/// Removes the logins and tokens from URLs and, if `has_settings`, the settings that contain a
/// secret.
fn remove_credentials(content: &[u8], has_settings: bool) -> Vec<u8> {
    static URL_CREDENTIAL_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        // A bare user name is a token in HTTP, but only a name in SSH.
        compile_regex(
            r#"(?i-u)(?P<keep>https?://)[^/\s]+@|(?P<scheme>://)[^/\s]*:[^/\s]*@|[?&][a-z_]*(token|key)=[^&\s"]*"#,
        )
    });
    static SECRET_SETTING_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(concat!(
            // A setting may follow its section's header, and continue over several lines.
            r"(?im-u)^(?P<keep>[ \t]*\[[^\]\n]*\])?[^=\n\[]*",
            r#"((extraheader|token|pass|password|secret|api[-_]?key|oauth|authident|helper)[ \t]*[=:]|_auth(token)?["\s=]|proxy\s*=[^\n]*@)"#,
            r"(\\\r?\n|[^\n])*",
        ))
    });
    let sanitized_content = URL_CREDENTIAL_PATTERN.replace_all(content, b"$keep$scheme");
    if has_settings {
        SECRET_SETTING_PATTERN.replace_all(&sanitized_content, b"$keep").into()
    } else {
        sanitized_content.into()
    }
}
