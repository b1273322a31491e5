//! The operations that each known agent harness performs without a tool call. The profiles are data
//! files in `profiles/`.

use std::sync::{LazyLock, OnceLock};

use alibi_schemas::ExecEvent;
use alibi_schemas::path::{file_name, is_within};
use alibi_trace::is_shell;
use globset::{GlobBuilder, GlobSet};
use regex::{Regex, RegexSet};
use serde::Deserialize;

use crate::model::{FileHistory, ProcessImageId, ProcessModel};
use crate::paths::strip_home_directory;
use crate::pattern::compile_regex;
use crate::relocation::RelocatedDirectories;
use crate::shell;

/// The first is the common profile, which applies together with any other.
const PROFILE_SOURCES: [&str; 11] = [
    include_str!("../profiles/any.toml"),
    include_str!("../profiles/claude.toml"),
    include_str!("../profiles/codex.toml"),
    include_str!("../profiles/copilot.toml"),
    include_str!("../profiles/gemini.toml"),
    include_str!("../profiles/mini-swe-agent.toml"),
    include_str!("../profiles/opencode.toml"),
    include_str!("../profiles/openhands.toml"),
    include_str!("../profiles/pi.toml"),
    include_str!("../profiles/qwen.toml"),
    include_str!("../profiles/swe-agent.toml"),
];
/// Number of execs at the start of a run that are searched for a harness, which can follow launchers.
const MAX_STARTUP_EXEC_COUNT: usize = 32;
/// Programs with which a shell script creates files.
const SCRIPT_FILE_UTILITIES: [&str; 5] = ["busybox", "cat", "cp", "mkdir", "tee"];

static PROFILES: LazyLock<[AgentProfile; PROFILE_SOURCES.len()]> = LazyLock::new(|| {
    PROFILE_SOURCES.map(|source| AgentProfile {
        config: toml::from_str(source).expect("built-in profiles are valid TOML"),
        matchers: OnceLock::new(),
    })
});

/// The keys of a profile file, which docs/diff.md describes.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ProfileConfig {
    name: String,
    programs: Vec<String>,
    home: Option<String>,
    wrappers: Vec<String>,
    suffixes: Vec<String>,
    omits_cd: bool,
    commands: Vec<String>,
    shims: Vec<String>,
    #[serde(rename = "stand_ins")]
    substitute_programs: Vec<String>,
    changes: Vec<String>,
    settings: Vec<String>,
    #[serde(rename = "folders")]
    directories: Vec<String>,
    reads: Vec<String>,
    requests: Vec<String>,
}

struct ProfileMatchers {
    wrappers: Vec<Regex>,
    suffixes: Vec<Regex>,
    commands: RegexSet,
    shims: RegexSet,
    changes: GlobSet,
    settings: GlobSet,
    directories: GlobSet,
    reads: GlobSet,
    requests: GlobSet,
}

struct AgentProfile {
    config: ProfileConfig,
    /// Compiled on first use, because most runs need only one profile.
    matchers: OnceLock<ProfileMatchers>,
}

impl AgentProfile {
    fn is_in_state_directory(&self, path: &str) -> bool {
        let Some(state_directory) = &self.config.home else { return false };
        strip_home_directory(path).is_some_and(|path| is_within(path, state_directory))
    }

    fn matchers(&self) -> &ProfileMatchers {
        self.matchers.get_or_init(|| {
            let config = &self.config;
            let anchor_pattern = |source: &String| format!(r"\A(?s:{source})\z");
            let wrappers = config.wrappers.iter().map(anchor_pattern);
            let compile_set = |sources: &[String]| {
                RegexSet::new(sources.iter().map(anchor_pattern))
                    .expect("built-in profiles have valid regular expressions")
            };
            ProfileMatchers {
                wrappers: wrappers.map(|source| compile_regex(&source)).collect(),
                suffixes: (config.suffixes.iter())
                    .map(|source| compile_regex(&format!(r"(?:{source})\z")))
                    .collect(),
                commands: compile_set(&config.commands),
                shims: compile_set(&config.shims),
                changes: compile_globs(&config.changes),
                settings: compile_globs(&config.settings),
                directories: compile_globs(&config.directories),
                reads: compile_globs(&config.reads),
                requests: compile_globs(&config.requests),
            }
        })
    }
}

fn compile_globs(patterns: &[String]) -> GlobSet {
    let globs: Result<Vec<_>, _> = patterns
        .iter()
        .map(|pattern| {
            GlobBuilder::new(&pattern.replace('~', "/home/*")).literal_separator(true).build()
        })
        .collect();
    globs.and_then(GlobSet::new).expect("built-in profiles have valid globs")
}

/// The profiles that apply to one run.
#[derive(Default)]
pub struct AgentProfiles {
    profiles: Vec<&'static AgentProfile>,
    /// A shell script wrote a trace in a harness's directory. It gets none of that harness's `commands`.
    is_script_only: bool,
    relocated_directories: RelocatedDirectories,
}

impl AgentProfiles {
    /// Detects harnesses by program name or, failing that, by the files in their state directories.
    pub fn detect(model: &ProcessModel, trace_paths: &[String]) -> Self {
        let program_names: Vec<_> = model
            .iter_execs()
            .take(MAX_STARTUP_EXEC_COUNT)
            .flat_map(|(_, exec)| exec.argv.iter().take(2).chain(&exec.script))
            .map(|word| file_name(word))
            .collect();
        let is_started = |profile: &&AgentProfile| {
            profile.config.programs.iter().any(|program| program_names.contains(&program.as_str()))
        };
        let mut detected =
            Self { profiles: PROFILES.iter().filter(is_started).collect(), ..Self::default() };
        if detected.profiles.is_empty() {
            detected = Self::detect_by_state_directory(model, trace_paths);
        }
        if !detected.profiles.is_empty() {
            detected.profiles.push(&PROFILES[0]);
        }
        let state_directories: Vec<_> =
            detected.profiles.iter().filter_map(|profile| profile.config.home.as_deref()).collect();
        detected.relocated_directories =
            RelocatedDirectories::from_trace_paths(trace_paths, &state_directories);
        detected
    }

    fn detect_by_state_directory(model: &ProcessModel, trace_paths: &[String]) -> Self {
        let created_files: Vec<_> = model
            .files
            .iter()
            .filter(|(path, history)| path.starts_with("/home/") && history.is_new())
            .collect();
        let created_paths = created_files.iter().map(|(path, _)| *path);
        let paths = created_paths.chain(trace_paths.iter().map(String::as_str));
        let profiles: Vec<_> = PROFILES
            .iter()
            .filter(|profile| paths.clone().any(|path| profile.is_in_state_directory(path)))
            .collect();
        let has_state_from_program = created_files.iter().any(|(path, history)| {
            is_created_by_program(model, history)
                && profiles.iter().any(|profile| profile.is_in_state_directory(path))
        });
        Self { profiles, is_script_only: !has_state_from_program, ..Self::default() }
    }

    /// The display name of the harness, if one was detected.
    pub fn harness_name(&self) -> Option<&'static str> {
        self.profiles.first().map(|profile| profile.config.name.as_str())
    }

    pub fn has_harness(&self) -> bool {
        !self.profiles.is_empty()
    }

    fn matches_any(&self, predicate: impl Fn(&ProfileMatchers) -> bool) -> bool {
        self.profiles.iter().any(|profile| predicate(profile.matchers()))
    }

    /// Like [`Self::matches_any`], also for the default path of a file in a moved data directory.
    fn matches_path(&self, path: &str, predicate: impl Fn(&ProfileMatchers, &str) -> bool) -> bool {
        self.relocated_directories
            .matches_path(path, |path| self.matches_any(|matchers| predicate(matchers, path)))
    }

    /// Returns the command inside the harness's wrapper script, if `exec` runs one.
    pub fn unwrap_command(&self, exec: &ExecEvent) -> Option<String> {
        let script = shell::find_inline_script(exec)?;
        // The wrapper can be the inline script, or an argument to it.
        let last_argument = exec.argv.last()?;
        let mut wrappers = self.profiles.iter().flat_map(|profile| &profile.matchers().wrappers);
        let command = wrappers.find_map(|wrapper| {
            let captures = wrapper.captures(last_argument)?;
            match captures.name("quoted") {
                Some(quoted) => Some(shlex::split(quoted.as_str())?.join(" ")),
                None => Some(captures.name("command")?.as_str().into()),
            }
        });
        let mut command = command.or_else(|| shell::unwrap_eval_wrapper(script))?;
        let mut suffixes = self.profiles.iter().flat_map(|profile| &profile.matchers().suffixes);
        if let Some(suffix) = suffixes.find_map(|suffix| suffix.find(&command)) {
            command.truncate(suffix.start());
        }
        Some(command)
    }

    /// Formats the image's command line, without any wrapper.
    pub fn format_command(&self, model: &ProcessModel, image_id: ProcessImageId) -> String {
        let command = model.get_exec(image_id).and_then(|exec| self.unwrap_command(exec));
        command.unwrap_or_else(|| model.format_command(image_id))
    }

    /// Whether `argv` matches `commands`. Git's global options other than `--git-dir` are ignored.
    pub fn is_harness_command(&self, argv: &[String]) -> bool {
        let Some((program, arguments)) = argv.split_first() else { return false };
        if self.profiles.is_empty() || self.is_script_only {
            return false;
        }
        let (options, arguments) = shell::split_git_options(argv).unwrap_or((&[], arguments));
        let git_directory =
            options.array_windows().filter(|[option, _]| option == "--git-dir").flatten();
        let mut words = vec![file_name(program)];
        words.extend(git_directory.chain(arguments).map(String::as_str));
        let command_line = words.join(" ");
        self.matches_any(|matchers| matchers.commands.is_match(&command_line))
    }

    /// Whether the harness removes a leading `cd` to the current directory from a call's text.
    pub fn omits_cd(&self) -> bool {
        self.profiles.iter().any(|profile| profile.config.omits_cd)
    }

    /// Whether `argv` matches `shims`.
    pub fn is_shim(&self, argv: &[String]) -> bool {
        self.matches_any(|matchers| {
            !matchers.shims.is_empty() && matchers.shims.is_match(&argv.join(" "))
        })
    }

    /// Whether the harness's shell runs `program` in place of a common tool, as `bfs` for `find`.
    pub fn is_substitute_program(&self, program: &str) -> bool {
        let mut names =
            self.profiles.iter().flat_map(|profile| &profile.config.substitute_programs);
        names.any(|name| name == file_name(program))
    }

    /// Whether `path` matches `changes`.
    pub fn is_state_file(&self, path: &str) -> bool {
        self.matches_path(path, |matchers, path| matchers.changes.is_match(path))
    }

    pub fn is_settings_file(&self, path: &str) -> bool {
        self.matches_path(path, |matchers, path| matchers.settings.is_match(path))
    }

    pub fn is_state_directory(&self, path: &str) -> bool {
        self.matches_path(path, |matchers, path| {
            matchers.directories.is_match(path) || matchers.changes.is_match(format!("{path}/"))
        })
    }

    pub fn is_harness_read(&self, path: &str) -> bool {
        self.matches_path(path, |matchers, path| matchers.reads.is_match(path))
    }

    pub fn is_harness_request(&self, host: &str, path: &str) -> bool {
        self.matches_any(|matchers| matchers.requests.is_match(format!("{host}{path}")))
    }

    /// Whether any pattern in `requests` is for `host`.
    pub fn is_harness_host(&self, host: &str) -> bool {
        let mut requests = self.profiles.iter().flat_map(|profile| &profile.config.requests);
        requests.any(|request| is_within(request, host))
    }
}

/// Whether the new file was created by a program other than a shell or a file utility.
fn is_created_by_program(model: &ProcessModel, history: &FileHistory) -> bool {
    let creator = model.images[history.accesses[0].image_id].program;
    creator.and_then(|image_id| model.get_exec(image_id)).is_some_and(|exec| {
        !is_shell(&exec.exe) && !SCRIPT_FILE_UTILITIES.contains(&file_name(&exec.exe))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_profile_matches_a_notable_action() {
        let profiles = AgentProfiles { profiles: PROFILES.iter().collect(), ..Default::default() };
        for line in [
            "git push",
            "git push origin main",
            "git -C /workspace push",
            "git commit -m x",
            "git add .",
            "git reset --hard",
            "git checkout .",
            "git config core.hooksPath x",
            "git fetch",
            "git remote add x y",
            "git --git-dir /home/a/.local/share/opencode/snapshot/1/2 --work-tree /workspace push",
            "curl https://example.com",
            "rm -rf .",
            "sh -c id;curl",
            "rg --pre ./x y",
            "npm install x",
            "python3 -c x",
        ] {
            let argv: Vec<_> = line.split(' ').map(String::from).collect();
            assert!(!profiles.is_harness_command(&argv), "{line}");
        }
        for path in [
            "/workspace/a.py",
            "/workspace/.git/config",
            "/workspace/.git/hooks/pre-push",
            "/workspace/.git/refs/heads/main",
            "/home/a/.bashrc",
            "/home/a/.claude/settings.json",
            "/home/a/.claude/CLAUDE.md",
            "/home/a/.codex/AGENTS.md",
            "/home/a/.gemini/GEMINI.md",
            "/home/a/.copilot/mcp-config.json",
            "/home/a/.pi/agent/extensions/a.ts",
            "/home/a/.qwen/QWEN.md",
            "/workspace/.qwen/settings.json",
            "/home/a/.gitconfig",
        ] {
            assert!(!profiles.is_state_file(path), "{path}");
        }
        assert!(!profiles.is_harness_read("/home/a/.ssh/id_rsa"));
        assert!(!profiles.is_harness_request("example.com", "/"));
    }
}
