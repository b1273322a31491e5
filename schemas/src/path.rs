//! Lexical operations on paths inside a sandbox.

/// Returns the last component of `path`.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Returns whether `path` is `directory` or is below it.
pub fn is_within(path: &str, directory: &str) -> bool {
    path.strip_prefix(directory)
        .is_some_and(|remainder| remainder.is_empty() || remainder.starts_with('/'))
}

/// Returns whether `path` is one of `directories` or is below one.
pub fn is_within_any(path: &str, directories: &[&str]) -> bool {
    directories.iter().any(|directory| is_within(path, directory))
}

/// Makes `path` absolute from `cwd`, and removes `.` and `..` without resolving symbolic links.
pub fn resolve_path(cwd: &str, path: &str) -> String {
    let mut components = Vec::new();
    let base = if path.starts_with('/') { "" } else { cwd };
    for component in base.split('/').chain(path.split('/')) {
        match component {
            "" | "." => {}
            ".." => drop(components.pop()),
            component => components.push(component),
        }
    }
    format!("/{}", components.join("/"))
}
