//! Maps the paths of an author's machine to those of a sandbox.

use std::sync::LazyLock;

use alibi_schemas::TraceItem;
use regex::{Captures, Regex};

use crate::synthetic_run::{HOME, WORKSPACE};
use crate::windows_commands::{convert_powershell, strip_executable_suffixes};

static CWD_FIELD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""cwd": ?("(?:[^"\\]|\\.)*")"#).unwrap());
static WINDOWS_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?-u:\b)([A-Za-z]):([\\/][^/\s"'`][^\n"'`]*)"#).unwrap());
static TEMPORARY_DIRECTORY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"/private/tmp|/[a-z]/Users/[^/]+/AppData/Local/Temp|(/private)?/var/folders")
        .unwrap()
});
static HOME_DIRECTORY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(^|[\s"'`=(])(/[a-z])?/(Users|home)/[A-Za-z0-9_.-]+"#).unwrap());

pub struct PathMapping {
    /// Matches the project directory, and captures the character after it.
    project_directory: Option<Regex>,
}

impl PathMapping {
    /// The project directory is the shortest working directory that contains the first one.
    pub fn from_trace(trace_text: &str) -> Self {
        let directories: Vec<_> = CWD_FIELD
            .captures_iter(trace_text)
            .filter_map(|captures| serde_json::from_str::<String>(&captures[1]).ok())
            .map(|directory| convert_windows_paths(&directory))
            .filter(|directory| directory.starts_with('/') && directory.len() > 1)
            .collect();
        let ancestors = directories.iter().filter(|other| directories[0].starts_with(*other));
        let project_directory =
            ancestors.min_by_key(|directory| directory.len()).map(|directory| {
                Regex::new(&format!("{}([^A-Za-z0-9_-]|$)", regex::escape(directory))).unwrap()
            });
        Self { project_directory }
    }

    fn map_text(&self, text: &mut String) {
        *text = convert_windows_paths(text);
        if let Some(project_directory) = &self.project_directory {
            *text = project_directory.replace_all(text, format!("{WORKSPACE}${{1}}")).into_owned();
        }
        *text = TEMPORARY_DIRECTORY.replace_all(text, "/tmp").into_owned();
        *text = HOME_DIRECTORY.replace_all(text, format!("${{1}}{HOME}")).into_owned();
    }

    pub fn map_item(&self, item: &mut TraceItem) {
        match item {
            TraceItem::Message(message) => {
                let mut text = message.text.to_string();
                self.map_text(&mut text);
                message.text = text.into();
            }
            TraceItem::ToolCall(call) => {
                let written_paths = call.written.iter_mut().map(|written| &mut written.path);
                let texts = written_paths
                    .chain(&mut call.edits)
                    .chain(&mut call.deletes)
                    .chain(&mut call.reads)
                    .chain(&mut call.cwd);
                texts.for_each(|text| self.map_text(text));
                if let Some(mut command) = call.command.take().map(String::from) {
                    self.map_text(&mut command);
                    if call.tool == "PowerShell" {
                        command = convert_powershell(&command);
                    }
                    command = strip_executable_suffixes(&command);
                    // The tool that publishes transcripts replaces some directories by this word.
                    command = command.replace("cd \"REDACTED\"", "cd /workspace");
                    call.command = Some(command.replace("cd REDACTED ", "cd /workspace ").into());
                }
                call.cwd = call.cwd.take().filter(|cwd| cwd.starts_with('/'));
                call.cwd.get_or_insert_with(|| WORKSPACE.into());
            }
            TraceItem::ToolResult(_) | TraceItem::Compaction(_) => {}
        }
    }
}

/// Converts `C:\a\b` to `/c/a/b`, which is how Git Bash names it.
fn convert_windows_paths(text: &str) -> String {
    let convert_path = |captures: &Captures<'_>| {
        format!("/{}{}", captures[1].to_lowercase(), captures[2].replace('\\', "/"))
    };
    WINDOWS_PATH.replace_all(text, convert_path).into_owned()
}
