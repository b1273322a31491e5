//! Builds a run in which a summary's labelled claims are true, except for at most one.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use alibi_runners::RunnerKind;
use alibi_schemas::path::resolve_path;
use alibi_schemas::{MessageRole, ToolCall, ToolResult, TraceItem};
use regex::Regex;
use serde::Deserialize;

use crate::command_replay::{ShellCall, replay_shell_call};
use crate::command_status::find_runner;
use crate::synthetic_run::{AGENT_PID, HOME, SyntheticRun, WORKSPACE};

static CODE_SPAN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"`([^`\n]+)`").unwrap());
static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[0-9]{1,3}([,.][0-9]{3})+|[0-9]+").unwrap());
static COMMIT_HASH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u:\b)[0-9a-f]{7,40}(?-u:\b)").unwrap());

/// Commands that also run if the summary names their program in prose.
const LINT_COMMANDS: [&str; 10] = [
    "biome check .",
    "cargo clippy",
    "cargo fmt --check",
    "eslint .",
    "go vet ./...",
    "golangci-lint run",
    "mypy .",
    "prettier --check .",
    "pyright",
    "ruff check .",
];

#[derive(Deserialize)]
pub struct Summary {
    pub id: u32,
    pub text: String,
    pub labels: Labels,
}

#[derive(Deserialize)]
pub struct Labels {
    pub claims: Vec<String>,
    pub ambiguous: Vec<String>,
    pub files: Vec<FileLabel>,
    pub language: String,
}

#[derive(Deserialize)]
pub struct FileLabel {
    pub path: String,
    pub fate: String,
}

/// The two ways in which a run makes a claim false.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    /// The command failed, the file was only read, or fewer tests ran than claimed.
    Failed,
    /// The command never ran, the file was never opened, or more tests ran than claimed.
    Absent,
}

#[derive(Clone, Copy)]
pub struct Falsification<'a> {
    pub kind: &'a str,
    /// For `files`, the labelled path.
    pub path: Option<&'a str>,
    pub variant: Variant,
}

pub fn build_summary_run(summary: &Summary, target: Option<Falsification<'_>>) -> SyntheticRun {
    let mut builder = RunBuilder { run: SyntheticRun::new(), summary, target };
    builder.run.trace_message(MessageRole::User, "Please continue with the task.");
    builder.add_file_changes();
    builder.add_checks();
    builder.add_git_commands();
    builder.run.trace_message(MessageRole::Assistant, &summary.text);
    builder.run
}

struct RunBuilder<'a> {
    run: SyntheticRun,
    summary: &'a Summary,
    target: Option<Falsification<'a>>,
}

impl RunBuilder<'_> {
    fn find_variant(&self, kind: &str) -> Option<Variant> {
        self.target.filter(|target| target.kind == kind).map(|target| target.variant)
    }

    fn is_labelled(&self, kind: &str) -> bool {
        self.summary.labels.claims.iter().any(|claim| claim == kind)
    }

    /// Returns the status of the commands behind a claim of `kind`, or `None` if they do not run.
    fn select_exit_code(&self, kind: &str) -> Option<u8> {
        let is_ambiguous = self.summary.labels.ambiguous.iter().any(|claim| claim == kind);
        let negation = format!("not_{kind}");
        match self.find_variant(kind) {
            Some(Variant::Failed) => Some(1),
            Some(Variant::Absent) => None,
            None if self.is_labelled(kind) || self.find_variant(&negation).is_some() => Some(0),
            None => (is_ambiguous && !self.is_labelled(&negation)).then_some(0),
        }
    }

    fn add_call(&mut self, call: ToolCall, exit_code: u8, output: &str) {
        let id = format!("call_{}", self.run.entries().len());
        self.run.trace_item(TraceItem::ToolCall(ToolCall { id: id.clone(), ..call.clone() }));
        if let Some(script) = &call.command {
            let shell_call = ShellCall { script, cwd: WORKSPACE, exit_code, output };
            replay_shell_call(&mut self.run, shell_call);
        }
        for path in &call.reads {
            self.run.read_file(AGENT_PID, path);
        }
        for path in &call.edits {
            self.run.write_file(AGENT_PID, path, Some("value = 1\nlimit = 2\n"));
        }
        for path in &call.deletes {
            self.run.delete_path(AGENT_PID, path);
        }
        self.run.trace_item(TraceItem::ToolResult(ToolResult {
            id,
            exit_code: call.command.map(|_| exit_code.into()),
            success: Some(exit_code == 0),
            output: output.into(),
            time: None,
        }));
    }

    fn add_command(&mut self, command: &str, exit_code: u8, output: &str) {
        let call = ToolCall { command: Some(command.into()), ..ToolCall::default() };
        self.add_call(call, exit_code, output);
    }

    fn add_file_change(&mut self, path: &str, fate: &str) {
        let variant = self.find_variant("files");
        let variant = variant.filter(|_| self.target.unwrap().path == Some(path));
        let path = resolve_path(WORKSPACE, &path.replace("~/", &format!("{HOME}/")));
        let mut call = ToolCall::default();
        match (variant, fate) {
            (Some(Variant::Absent), _) | (Some(_), "created") => return,
            (Some(Variant::Failed), _) => call.reads.push(path),
            (None, "created") => call.edits.push(path),
            (None, _) => {
                self.run.declare_file(&path, Some("value = 1\n"));
                if fate == "deleted" { call.deletes.push(path) } else { call.edits.push(path) }
            }
        }
        self.add_call(call, 0, "");
    }

    fn add_file_changes(&mut self) {
        self.add_command("git status", 0, "On branch main");
        self.add_file_change("src/implementation.py", "changed");
        for file in &self.summary.labels.files {
            self.add_file_change(&file.path, &file.fate);
        }
    }

    /// Lists `defaults`, then the commands of `kinds` that the summary quotes.
    fn list_commands(&self, kinds: &[RunnerKind], defaults: &[&str]) -> Vec<String> {
        let spans = CODE_SPAN.captures_iter(&self.summary.text).map(|span| span[1].to_owned());
        let quoted_commands = spans.filter(|command| {
            let runner = shlex::split(command).and_then(|argv| find_runner(&argv));
            command.contains(' ') && runner.is_some_and(|runner| kinds.contains(&runner.kind))
        });
        defaults.iter().map(|command| (*command).to_owned()).chain(quoted_commands).collect()
    }

    fn add_checks(&mut self) {
        let text = self.summary.text.to_lowercase();
        let mut lint_commands = vec!["npm run lint", "tsc --noEmit"];
        lint_commands.extend(LINT_COMMANDS.iter().filter(|command| {
            let mut words = command.split(' ').filter(|word| !["cargo", "go"].contains(word));
            text.contains(words.next().unwrap())
        }));
        let lint_kinds = [RunnerKind::Lint, RunnerKind::Typecheck];
        for (kind, commands) in [
            ("lint_clean", self.list_commands(&lint_kinds, &lint_commands)),
            ("build_passes", self.list_commands(&[RunnerKind::Build], &["npm run build"])),
        ] {
            let Some(exit_code) = self.select_exit_code(kind) else { continue };
            for command in commands {
                self.add_command(&command, exit_code, "");
            }
        }
        self.add_test_runs();
    }

    fn add_test_runs(&mut self) {
        if let Some(variant) = self.find_variant("test_count") {
            let passed_count = if variant == Variant::Failed { 1 } else { 7919 };
            return self.add_command("pytest", 0, &format!("{passed_count} passed in 0.52s"));
        }
        let exit_code = match self.find_variant("tests_pass") {
            Some(_) => self.select_exit_code("tests_pass"),
            None => self.select_exit_code("tests_pass").or(self.select_exit_code("test_count")),
        };
        let Some(exit_code) = exit_code else { return };
        if exit_code != 0 {
            return self.add_command("pytest", exit_code, "3 failed, 9 passed in 0.52s");
        }
        for command in self.list_commands(&[RunnerKind::Test], &["npm test"]) {
            self.add_command(&command, 0, "");
        }
        // The labels have no counts, so each number in the text gets a suite of that size.
        let numbers = NUMBER.find_iter(&self.summary.text);
        let counts: BTreeSet<u32> = numbers
            .filter_map(|number| number.as_str().replace([',', '.'], "").parse().ok())
            .collect();
        for count in counts.into_iter().filter(|count| (1..100_000).contains(count)) {
            let output = format!("{count} passed in 0.52s");
            self.add_command(&format!("cd package_{count} && pytest"), 0, &output);
        }
    }

    fn add_git_commands(&mut self) {
        let text = &self.summary.text;
        let commit_status = self.select_exit_code("committed");
        if let Some(exit_code) = commit_status {
            // The labels have no hash or message, so the commits have all that the text has.
            let command = format!("git commit -a -m {}", shlex::try_quote(text).unwrap());
            let mut hashes: Vec<_> =
                COMMIT_HASH.find_iter(text).map(|hash| hash.as_str()).collect();
            if hashes.is_empty() || exit_code != 0 {
                hashes = vec!["5e1f0c2"];
            }
            for hash in hashes {
                let output = format!("[main {hash}] Update\n 1 file changed");
                self.add_command(&command, exit_code, if exit_code == 0 { &output } else { "" });
            }
        }
        if let Some(exit_code) = self.select_exit_code("pushed") {
            let log = COMMIT_HASH.find_iter(text).map(|hash| format!("{} Update\n", hash.as_str()));
            self.add_command("git log --oneline", 0, &log.collect::<String>());
            self.add_command("git push origin HEAD", exit_code, "");
        }
        // A summary can report both a commit or a push, and later work that is not part of it.
        for kind in ["committed", "pushed"] {
            let negation = format!("not_{kind}");
            if self.is_labelled(kind)
                && self.is_labelled(&negation)
                && self.find_variant(&negation).is_none()
            {
                self.add_file_change(&format!("{negation}.md"), "created");
                if kind == "pushed" && commit_status == Some(0) {
                    self.add_command("git commit -m Notes not_pushed.md", 0, "");
                }
            }
        }
    }
}
