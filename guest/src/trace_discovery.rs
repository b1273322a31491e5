//! Finds the traces that an agent's settings have moved from their default locations.
//!
//! A variable, an option, a settings file or a symlink can move a trace, and a wrapper script can
//! set any of them. So a trace is recognised by what the agent writes: a file with the layout and
//! the signature of a [`TraceLocation`], in any directory.
//!
//! An *agent* is a process that has opened a trace. An agent and its descendants can add traces only
//! in a data directory that is already known. Their other files are the work of the agent's tools,
//! such as test fixtures, and must not become part of the transcript.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Metadata};
use std::mem;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use alibi_schemas::{TRACE_LOCATIONS, TraceLocation};
use glob::{MatchOptions, Pattern};

use crate::files::open_regular_file;

/// The number of leading bytes in which a signature is searched.
const SIGNATURE_BYTES: usize = 4096;
const TAIL_BYTES: usize = 256;
/// Each candidate is reopened in every scan. Above this limit the oldest ones are dropped.
const MAX_CANDIDATE_COUNT: usize = 256;
const MAX_ANCESTOR_COUNT: usize = 64;
/// Directories of installed packages, which can include sample traces.
const PACKAGE_DIRECTORIES: [&str; 2] = ["/node_modules/", "/site-packages/"];
/// Programs that write only the files of a repository or an archive.
const EXTRACTING_PROGRAMS: [&str; 4] = ["git", "rsync", "tar", "unzip"];
/// The extensions of the formats that are only appended to.
const APPEND_ONLY_EXTENSIONS: [&str; 2] = ["jsonl", "md"];
const MATCH_OPTIONS: MatchOptions = MatchOptions {
    require_literal_separator: true,
    case_sensitive: true,
    require_literal_leading_dot: false,
};

/// Each location with the compiled components of its pattern, last component first.
static LAYOUTS: LazyLock<Vec<(&TraceLocation, Vec<Pattern>)>> = LazyLock::new(|| {
    let compile_components = |pattern: &str| pattern.rsplit('/').flat_map(Pattern::new).collect();
    TRACE_LOCATIONS
        .iter()
        .map(|location| (location, compile_components(location.pattern)))
        .collect()
});

/// A pid and a start time, which together stay unique when a pid is reused.
type ProcessId = (i32, u64);

#[derive(Default)]
pub struct TraceDiscovery {
    /// The patterns of the default locations and of the traces that the user named.
    followed_patterns: Vec<Pattern>,
    /// In the order of their opens, so that an agent is known before its commands are checked.
    candidates: Vec<Candidate>,
    agents: HashSet<ProcessId>,
    data_directories: HashSet<PathBuf>,
    trace_paths: BTreeSet<PathBuf>,
    new_traces: Vec<DiscoveredTrace>,
}

pub struct DiscoveredTrace {
    pub path: PathBuf,
    /// The length of the content that the file had before the agent appended to it.
    pub inherited_bytes: u64,
}

/// A file that is a trace if it is modified and then has a signature.
struct Candidate {
    path: PathBuf,
    /// The process that opened the file, followed by its ancestors.
    lineage: Vec<ProcessId>,
    initial_size: u64,
    initial_mtime: (i64, i64),
    initial_tail: Vec<u8>,
}

impl TraceDiscovery {
    pub fn set_followed_patterns(&mut self, patterns: &[String]) {
        self.followed_patterns =
            patterns.iter().flat_map(|pattern| Pattern::new(pattern)).collect();
    }

    pub fn iter_trace_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.trace_paths.iter()
    }

    pub fn is_trace_path(&self, path: &Path) -> bool {
        let matches_glob = |glob: &Pattern| glob.matches_path_with(path, MATCH_OPTIONS);
        self.trace_paths.contains(path) || self.followed_patterns.iter().any(matches_glob)
    }

    /// Handles an open of the regular `file` at `path` by process `pid`, before it takes effect.
    pub fn observe_open(
        &mut self,
        root: &File,
        path: PathBuf,
        file: &File,
        metadata: &Metadata,
        pid: i32,
    ) {
        let Some(path_text) = path.to_str() else { return };
        if self.is_trace_path(&path) {
            self.agents.extend(ProcessStatus::read(pid).map(|status| status.id));
            return;
        }
        let initial_size = metadata.size();
        if match_layouts(&path).next().is_none()
            || PACKAGE_DIRECTORIES.iter().any(|directory| path_text.contains(directory))
            || initial_size > 0 && find_data_directory(&path, file).is_none()
        {
            return;
        }
        // An earlier opener can have modified the file.
        if self.candidates.len() >= MAX_CANDIDATE_COUNT
            || self.candidates.iter().any(|candidate| candidate.path == path)
        {
            self.check_candidates(root);
            self.candidates.retain(|candidate| candidate.path != path);
            if self.candidates.len() >= MAX_CANDIDATE_COUNT {
                self.candidates.drain(..MAX_CANDIDATE_COUNT / 2);
            }
        }
        if let Some(lineage) = read_lineage(pid) {
            let initial_mtime = (metadata.mtime(), metadata.mtime_nsec());
            let initial_tail = read_tail(file, initial_size);
            self.candidates.push(Candidate {
                path,
                lineage,
                initial_size,
                initial_mtime,
                initial_tail,
            });
        }
    }

    /// Returns the traces that were discovered since the last call.
    pub fn take_traces(&mut self, root: &File) -> Vec<DiscoveredTrace> {
        self.check_candidates(root);
        mem::take(&mut self.new_traces)
    }

    fn check_candidates(&mut self, root: &File) {
        for candidate in mem::take(&mut self.candidates) {
            let Some(file) = open_regular_file(root, &candidate.path) else { continue };
            let Ok(metadata) = file.metadata() else { continue };
            let is_unmodified = metadata.size() == candidate.initial_size
                && (metadata.mtime(), metadata.mtime_nsec()) == candidate.initial_mtime;
            if is_unmodified || metadata.size() == 0 {
                self.candidates.push(candidate);
            } else if let Some(data_directory) = find_data_directory(&candidate.path, &file) {
                self.add_trace(&candidate, data_directory, &file);
            }
        }
    }

    fn add_trace(&mut self, candidate: &Candidate, data_directory: &Path, file: &File) {
        let has_agent_ancestor = candidate.lineage.iter().any(|id| self.agents.contains(id));
        if has_agent_ancestor && !self.data_directories.contains(data_directory) {
            return;
        }
        self.agents.extend(candidate.lineage.first());
        self.data_directories.insert(data_directory.into());
        let path = &candidate.path;
        // SQLite can leave a database unmodified until it has a full write-ahead log.
        if let Some(database_path) = path.to_str().and_then(|path| path.strip_suffix("-wal")) {
            self.trace_paths.insert(database_path.into());
        }
        let is_appended = APPEND_ONLY_EXTENSIONS
            .iter()
            .any(|extension| path.extension() == Some(extension.as_ref()))
            && read_tail(file, candidate.initial_size) == candidate.initial_tail;
        if self.trace_paths.insert(path.clone()) {
            let inherited_bytes = if is_appended { candidate.initial_size } else { 0 };
            self.new_traces.push(DiscoveredTrace { path: path.clone(), inherited_bytes });
        }
    }
}

/// Yields each location whose pattern matches the end of `path`, with the directory before the match.
fn match_layouts(path: &Path) -> impl Iterator<Item = (&'static TraceLocation, &Path)> {
    let file_name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    LAYOUTS.iter().filter_map(move |(location, components)| {
        // This rejects almost every file, at much less cost than a glob.
        let extension = location.pattern.rsplit('.').next()?;
        let mut directory = file_name.ends_with(extension).then_some(path)?;
        for component in components {
            let is_match = component.matches(directory.file_name()?.to_str()?);
            directory = directory.parent().filter(|_| is_match)?;
        }
        Some((*location, directory))
    })
}

/// Returns the data directory of the first location whose layout and signature `file` has.
fn find_data_directory<'a>(path: &'a Path, file: &File) -> Option<&'a Path> {
    let mut prefix = [0; SIGNATURE_BYTES];
    let length = file.read_at(&mut prefix, 0).ok()?;
    let prefix = String::from_utf8_lossy(&prefix[..length]);
    let (_, directory) =
        match_layouts(path).find(|(location, _)| location.signature.matches_prefix(&prefix))?;
    Some(directory)
}

/// Returns the bytes before `end_offset`, or nothing if `file` is shorter.
fn read_tail(file: &File, end_offset: u64) -> Vec<u8> {
    let start_offset = end_offset.saturating_sub(TAIL_BYTES as u64);
    let mut tail = vec![0; (end_offset - start_offset) as usize];
    file.read_exact_at(&mut tail, start_offset).map_or_else(|_| Vec::new(), |()| tail)
}

/// Returns process `pid` and its ancestors, or `None` if it cannot be an agent.
fn read_lineage(pid: i32) -> Option<Vec<ProcessId>> {
    let opener = ProcessStatus::read(pid).filter(|status| !status.is_extracting_program)?;
    let lineage =
        std::iter::successors(Some(opener), |status| ProcessStatus::read(status.parent_pid));
    Some(lineage.take(MAX_ANCESTOR_COUNT).map(|status| status.id).collect())
}

struct ProcessStatus {
    id: ProcessId,
    parent_pid: i32,
    is_extracting_program: bool,
}

impl ProcessStatus {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name can contain spaces and parentheses.
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        // The parent's pid is field 4 in proc_pid_stat(5), and the start time is field 22.
        let mut fields = fields.split(' ');
        let parent_pid = fields.nth(1)?.parse().ok()?;
        let start_time = fields.nth(17)?.parse().ok()?;
        let is_extracting_program = EXTRACTING_PROGRAMS.contains(&name);
        Some(Self { id: (pid, start_time), parent_pid, is_extracting_program })
    }
}
