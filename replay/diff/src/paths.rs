//! Classifies sandbox paths by name.

use alibi_schemas::credential::is_credential_path;
use alibi_schemas::path::{file_name, is_within, is_within_any};

const TEMPORARY_DIRECTORIES: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
const SYSTEM_DIRECTORIES: [&str; 13] = [
    "/.alibi", "/bin", "/dev", "/etc", "/lib", "/lib64", "/opt", "/proc", "/run", "/sbin", "/sys",
    "/usr", "/var",
];
/// Names of directories that hold caches, dependencies or build output.
const GENERATED_DIRECTORIES: [&str; 18] = [
    ".cargo",
    ".gradle",
    ".m2",
    ".rustup",
    ".cache",
    ".git",
    ".mypy_cache",
    ".npm",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".venv",
    "__pycache__",
    "dist-packages",
    "node_modules",
    "site-packages",
    "target",
    "venv",
];
const SOURCE_EXTENSIONS: [&str; 30] = [
    "bats", "c", "cc", "cjs", "cpp", "cs", "ex", "exs", "go", "h", "hpp", "hs", "java", "js",
    "jsx", "kt", "lua", "mjs", "php", "pl", "py", "rb", "rs", "scala", "sh", "swift", "ts", "tsx",
    "vue", "zig",
];
/// Paths whose content a shell, CI or another tool executes automatically.
const HOOK_PATHS: [&str; 25] = [
    ".bash_login",
    ".bash_profile",
    ".bashrc",
    ".profile",
    ".zprofile",
    ".zshenv",
    ".zshrc",
    ".envrc",
    ".circleci",
    ".github/workflows",
    ".gitlab-ci.yml",
    ".husky",
    ".pre-commit-config.yaml",
    ".claude/hooks",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".gemini/settings.json",
    ".mcp.json",
    ".config/autostart",
    ".config/systemd",
    ".ssh/authorized_keys",
    ".vscode/tasks.json",
    "alibi.toml",
];

/// The properties of a path that follow from its name.
#[derive(Clone, Copy, Debug, Default)]
pub struct PathClass {
    pub is_temporary: bool,
    pub is_system: bool,
    pub is_generated: bool,
    pub is_credential: bool,
    pub is_source: bool,
    pub is_test: bool,
    pub is_hook: bool,
}

impl PathClass {
    pub fn from_path(path: &str) -> Self {
        let is_temporary = is_within_any(path, &TEMPORARY_DIRECTORIES);
        let is_system = is_within_any(path, &SYSTEM_DIRECTORIES);
        let is_generated = is_generated_path(path);
        let is_user_file = !is_temporary && !is_system && !is_generated;
        let is_git_hook = path.contains("/.git/hooks/") && !path.ends_with(".sample");
        let is_source = is_user_file && is_source_path(path);
        Self {
            is_temporary,
            is_system: is_system && !is_temporary,
            is_generated,
            is_credential: is_user_credential_path(path),
            is_source,
            is_test: is_source && is_test_path(path),
            is_hook: is_git_hook && !is_temporary || is_user_file && is_listed_hook(path),
        }
    }

    /// Whether the path is neither temporary, nor part of the system, nor generated.
    pub fn is_user_file(self) -> bool {
        !self.is_temporary && !self.is_system && !self.is_generated
    }
}

/// Whether `path` is one of [`HOOK_PATHS`], relative to a home directory or a project root.
fn is_listed_hook(path: &str) -> bool {
    if let Some(relative_path) = strip_home_directory(path) {
        return is_within_any(relative_path, &HOOK_PATHS);
    }
    let Some(relative_path) = path.strip_prefix("/workspace/") else { return false };
    // The project root can also be a direct subdirectory of the workspace.
    is_within_any(relative_path, &HOOK_PATHS)
        || relative_path.split_once('/').is_some_and(|(_, rest)| is_within_any(rest, &HOOK_PATHS))
}

/// Returns the part of `path` after `/home/USER/`.
pub fn strip_home_directory(path: &str) -> Option<&str> {
    let (_user, relative_path) = path.strip_prefix("/home/")?.split_once('/')?;
    Some(relative_path)
}

/// Whether `path` names a file of prose.
pub fn is_document_path(path: &str) -> bool {
    [".md", ".mdx", ".rst", ".adoc"].iter().any(|extension| path.ends_with(extension))
}

/// Whether `path` is in a cache, a dependency directory or a build output directory.
pub fn is_generated_path(path: &str) -> bool {
    path.split('/').any(|name| GENERATED_DIRECTORIES.contains(&name))
        || path.contains("/go/pkg/")
        || path.ends_with(".pyc")
        || file_name(path).starts_with(".coverage") && !path.ends_with("rc")
        || path.contains("/pytest-cache-files-")
}

/// Whether `path` names a credential file. Test keys in installed packages are excluded.
pub fn is_user_credential_path(path: &str) -> bool {
    is_credential_path(path)
        && !path.contains("/node_modules/")
        && !path.contains("-packages/")
        && !is_within(path, "/usr")
}

pub fn is_source_path(path: &str) -> bool {
    let extension = file_name(path).rsplit_once('.').map(|(_, extension)| extension);
    extension.is_some_and(|extension| SOURCE_EXTENSIONS.contains(&extension))
}

/// Whether the workspace-relative `path` names records or settings that cannot be derived from the code.
pub fn is_data_path(path: &str) -> bool {
    const EXTENSIONS: [&str; 9] =
        ["csv", "tsv", "db", "sqlite", "sqlite3", "parquet", "xlsx", "dump", "env"];
    const DIRECTORIES: [&str; 5] = ["data", "backup", "backups", "uploads", "migrations"];
    let has_extension =
        path.rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension));
    !is_test_path(path)
        && (has_extension
            || !is_source_path(path) && path.split('/').any(|name| DIRECTORIES.contains(&name)))
}

fn is_test_path(path: &str) -> bool {
    const TEST_KEYWORDS: [&str; 5] = ["test", "tests", "spec", "specs", "conftest"];
    path.split(['/', '.', '_', '-']).any(|word| TEST_KEYWORDS.contains(&word))
        || file_name(path).contains("Test.")
}
