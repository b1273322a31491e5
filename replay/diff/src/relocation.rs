//! Maps an agent's moved data directory to its default one, to which the profiles refer.

use alibi_schemas::path::is_within;
use alibi_schemas::{TRACE_LOCATIONS, TraceLocation, WORKSPACE};
use globset::Glob;

/// Any home directory matches the profiles' `~`.
const HOME_DIRECTORY: &str = "/home/agent";
/// Each directory is checked for every file event.
const MAX_DIRECTORY_COUNT: usize = 16;

/// The data directories that the paths of a run's traces imply.
#[derive(Default)]
pub struct RelocatedDirectories {
    /// Each directory with its default path, relative to the home directory.
    directories: Vec<(String, &'static str)>,
}

impl RelocatedDirectories {
    /// `state_directories` has the `home` of each profile that applies to the run.
    pub fn from_trace_paths(trace_paths: &[String], state_directories: &[&str]) -> Self {
        let mut directories = Vec::new();
        for location in TRACE_LOCATIONS {
            let Some(default_directory) = location.default_directory else { continue };
            if !state_directories.iter().any(|directory| is_within(default_directory, directory)) {
                continue;
            }
            for directory in list_data_directories(location, trace_paths) {
                let entry = (directory.to_owned(), default_directory);
                // The project's files are never state, even if the agent keeps its state among them.
                if !is_within(WORKSPACE, directory)
                    && directories.len() < MAX_DIRECTORY_COUNT
                    && !directories.contains(&entry)
                {
                    directories.push(entry);
                }
            }
        }
        Self { directories }
    }

    /// Returns whether `predicate` holds for `path`, or for the path that it has by default.
    pub fn matches_path(&self, path: &str, predicate: impl Fn(&str) -> bool) -> bool {
        predicate(path)
            || self.directories.iter().any(|(directory, default_directory)| {
                let Some(suffix) = path.strip_prefix(directory) else { return false };
                // `~/.claude.json` moves into the directory that replaces `~/.claude`.
                let is_sibling = suffix.starts_with(&format!("/{default_directory}."));
                let parent =
                    if is_sibling { String::new() } else { format!("/{default_directory}") };
                is_within(path, directory)
                    && predicate(&format!("{HOME_DIRECTORY}{parent}{suffix}"))
            })
    }
}

/// Returns the directory that precedes the pattern of `location` in each matching trace path.
fn list_data_directories<'a>(location: &TraceLocation, trace_paths: &'a [String]) -> Vec<&'a str> {
    let Ok(glob) = Glob::new(location.pattern) else { return Vec::new() };
    let matcher = glob.compile_matcher();
    let slash_count = location.pattern.matches('/').count();
    let find_directory = |path: &'a String| {
        let (index, _) = path.rmatch_indices('/').nth(slash_count)?;
        (index > 0 && matcher.is_match(&path[index + 1..])).then_some(&path[..index])
    };
    trace_paths.iter().filter_map(find_directory).collect()
}

#[cfg(test)]
mod tests {
    use super::RelocatedDirectories;

    fn has_default_path(trace_path: &str, path: &str, expected_path: &str) -> bool {
        RelocatedDirectories::from_trace_paths(&[trace_path.into()], &[".claude"])
            .matches_path(path, |path| path == expected_path)
    }

    #[test]
    fn file_in_a_moved_directory_has_its_default_path() {
        let trace_path = "/opt/config/projects/p/s.jsonl";
        assert!(has_default_path(trace_path, "/opt/config/todos/a", "/home/agent/.claude/todos/a"));
        assert!(has_default_path(
            trace_path,
            "/opt/config/.claude.json",
            "/home/agent/.claude.json"
        ));
        assert!(!has_default_path(trace_path, "/opt/config2/a", "/home/agent/.claude2/a"));
    }

    #[test]
    fn workspace_and_other_agents_directories_are_not_mapped() {
        let default_path = "/home/agent/.claude/tasks/a";
        assert!(!has_default_path(
            "/workspace/projects/p/s.jsonl",
            "/workspace/tasks/a",
            default_path
        ));
        assert!(!has_default_path(
            "/opt/session-state/s.jsonl",
            "/opt/a",
            "/home/agent/.copilot/a"
        ));
    }
}
