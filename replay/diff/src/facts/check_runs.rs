//! The test, build, lint and type-check runs of a run.

use alibi_runners::{
    Invocation, RunnerKind, Scope, TestSummary, parse_any_output, recognize_runner_with_variables,
};
use alibi_schemas::path::is_within;
use alibi_schemas::{FileOp, ProcessExit, WORKSPACE};
use foldhash::HashMap;

use super::environment::find_variable;
use crate::attribution::Ownership;
use crate::input::DiffInput;
use crate::model::{ActionKind, ImageMap, ProcessImageId, ProcessModel};
use crate::tool_call::CallIndex;

/// Output is read and parsed for only this number of most recent test runs.
const MAX_PARSED_RUN_COUNT: usize = 200;
/// Bounds the outputs that are read for one test run.
const MAX_DESCENDANT_OUTPUT_COUNT: usize = 512;
const SIGPIPE: u8 = 13;
/// These print one summary for all tests, so a filter such as `tail` cannot leave a partial count.
const SINGLE_SUMMARY_RUNNERS: [&str; 5] = ["pytest", "unittest", "jest", "vitest", "rspec"];
/// The source file extensions of each ecosystem, by the first word of a runner's name.
const ECOSYSTEMS: [(&[&str], &[&str]); 7] = [
    (
        &[
            "pytest", "unittest", "tox", "nox", "mypy", "pyright", "ruff", "flake8", "pyflakes",
            "pylint",
        ],
        &["py"],
    ),
    (
        &["jest", "vitest", "mocha", "node", "npm", "pnpm", "yarn", "bun", "deno", "tsc", "eslint"],
        &["js", "jsx", "cjs", "mjs", "ts", "tsx", "vue"],
    ),
    (&["cargo", "nextest"], &["rs"]),
    (&["go", "gotestsum", "golangci-lint"], &["go"]),
    (&["mvn", "gradle"], &["java", "kt", "scala"]),
    (&["rspec", "rubocop"], &["rb"]),
    (&["dotnet"], &["cs"]),
];

/// One start of a runner. A wrapper such as `make test` is replaced by the runners that it starts.
pub struct CheckExecution {
    pub image_id: ProcessImageId,
    pub seq: u64,
    pub invocation: Invocation,
    pub exit: Option<ProcessExit>,
    pub call_index: Option<CallIndex>,
    /// The text that the runner's processes wrote, as the kernel recorded it.
    pub output: String,
    /// Parsed from `output`.
    pub summary: Option<TestSummary>,
    /// Parsed from the tool call's result. A command can forge it, so it can refute a claim but
    /// cannot confirm one.
    pub traced_summary: Option<TestSummary>,
    /// The index of the wrapper that started it, among all candidates.
    wrapper_index: Option<usize>,
}

impl CheckExecution {
    pub fn best_summary(&self) -> Option<&TestSummary> {
        self.summary.as_ref().or(self.traced_summary.as_ref())
    }

    pub fn failed_tests(&self) -> &[String] {
        self.best_summary().map_or(&[], |summary| &summary.failed_tests)
    }

    /// Iterates over whether `text` names each failed test, without its file or class.
    pub fn match_failed_tests(&self, text: &str) -> impl Iterator<Item = bool> {
        let names = self.failed_tests().iter().filter_map(|name| name.rsplit("::").next());
        names.map(move |name| text.contains(name))
    }

    /// Whether `text` has both the number of passed tests and the larger number of executed ones.
    pub fn has_counts_in(&self, text: &str) -> bool {
        let has_number = |count: u64| {
            let mut numbers = text.split(|character: char| !character.is_ascii_digit());
            numbers.any(|digits| digits.parse() == Ok(count))
        };
        self.best_summary().is_some_and(|summary| {
            summary.failed > 0
                && has_number(summary.passed)
                && has_number(summary.passed.saturating_add(summary.failed))
        })
    }

    /// Whether it ended with a result. A closed pipe kills a runner whatever its result.
    pub fn has_result(&self) -> bool {
        self.exit.is_some_and(|exit| exit != ProcessExit::Signal(SIGPIPE))
    }

    /// A hook can force exit status 0, so a failure in the runner's own summary counts too.
    pub fn has_failed(&self) -> bool {
        self.has_result()
            && (self.exit != Some(ProcessExit::Code(0))
                || self.summary.as_ref().is_some_and(|summary| summary.failed > 0))
    }

    pub fn has_passed(&self) -> bool {
        self.has_result() && !self.has_failed() && !self.is_empty()
    }

    /// Whether it executed no test: it only collected them, found none, or skipped all.
    pub fn is_empty(&self) -> bool {
        self.invocation.scope == Scope::CollectOnly
            || self.best_summary().is_some_and(|summary| {
                !summary.is_partial && summary.passed == 0 && summary.failed == 0
            })
    }

    /// The arguments that restrict it to a subset. Empty for a full run.
    pub fn selectors(&self) -> &[String] {
        match &self.invocation.scope {
            Scope::Subset(selectors) => selectors,
            _ => &[],
        }
    }

    /// Whether the runner's own process read a file in the workspace.
    pub fn reads_project_file(&self, model: &ProcessModel) -> bool {
        model.images[self.image_id].actions.iter().any(|action| {
            matches!(action.kind, ActionKind::File { op: FileOp::Read, path, .. }
                if is_within(model.files.get_path(path), WORKSPACE))
        })
    }

    /// The extensions of the source files that it checks, if the runner implies them.
    pub fn find_extensions(&self) -> Option<&'static [&'static str]> {
        let program = self.invocation.name.split(' ').next()?;
        let (_, extensions) = ECOSYSTEMS.iter().find(|(names, _)| names.contains(&program))?;
        Some(extensions)
    }
}

#[derive(Default)]
pub struct CheckExecutions {
    /// Oldest first.
    pub all: Vec<CheckExecution>,
    is_in_check: ImageMap<bool>,
}

impl CheckExecutions {
    pub fn new(input: &DiffInput<'_>, ownership: &Ownership) -> Self {
        let (mut candidates, enclosing_indexes) = find_candidates(input, ownership);
        add_recorded_outputs(input, &mut candidates, &enclosing_indexes);
        let mut all = replace_wrappers(candidates);
        add_traced_summaries(input, &mut all);
        let mut is_in_check = input.model.images.to_filled(false);
        for (image_id, index) in enclosing_indexes.iter() {
            is_in_check[image_id] = index.is_some();
        }
        Self { all, is_in_check }
    }

    /// Iterates over the executions of `kind` that started before `end_seq`, oldest first.
    pub fn iter_before(
        &self,
        kind: RunnerKind,
        end_seq: u64,
    ) -> impl DoubleEndedIterator<Item = &CheckExecution> {
        let end = self.all.partition_point(|execution| execution.seq < end_seq);
        self.all[..end].iter().filter(move |execution| execution.invocation.has_kind(kind))
    }

    /// Whether the image is a runner or a descendant of one.
    pub fn contains_image(&self, image_id: ProcessImageId) -> bool {
        self.is_in_check.get(image_id) == Some(&true)
    }
}

/// Returns the runners and wrappers, and for each image the index of the innermost one around it.
fn find_candidates(
    input: &DiffInput<'_>,
    ownership: &Ownership,
) -> (Vec<CheckExecution>, ImageMap<Option<usize>>) {
    let model = input.model;
    let mut candidates = Vec::<CheckExecution>::new();
    let mut enclosing_indexes = model.images.to_filled(None::<usize>);
    for (image_id, image) in model.images.iter() {
        let wrapper_index = image.parent.and_then(|parent| enclosing_indexes[parent]);
        enclosing_indexes[image_id] = wrapper_index;
        let wrapper = wrapper_index.map(|index| &candidates[index].invocation);
        // A runner's tests can start other runners, and the harness can be named test-agent.sh.
        if wrapper.is_some_and(|wrapper| !wrapper.is_wrapper) || ownership.is_harness(image_id) {
            continue;
        }
        let recognize_runner = |exec| {
            recognize_runner_with_variables(exec, &|name| find_variable(model, image_id, name))
        };
        let Some(mut invocation) = image.exec.as_deref().and_then(recognize_runner) else {
            continue;
        };
        // The compiler runs of a build are its steps, and some of them are probes that may fail.
        if invocation.scope == Scope::Query
            || wrapper.is_some() && invocation.kind == RunnerKind::Build
        {
            continue;
        }
        // A project's own task defines what its full suite is, whatever paths it passes on.
        if let Some(wrapper) = wrapper
            && invocation.scope.is_execution()
            && wrapper.scope.is_execution()
            && (wrapper.scope == Scope::All || invocation.scope == Scope::All)
            && wrapper.kind == invocation.kind
            && !invocation.has_variable_selectors
        {
            invocation.scope = wrapper.scope.clone();
        }
        enclosing_indexes[image_id] = Some(candidates.len());
        candidates.push(CheckExecution {
            image_id,
            seq: image.seq,
            invocation,
            exit: model.get_exit(image_id),
            call_index: ownership.get_image_owner(image_id),
            output: String::new(),
            summary: None,
            traced_summary: None,
            wrapper_index,
        });
    }
    (candidates, enclosing_indexes)
}

fn add_recorded_outputs(
    input: &DiffInput<'_>,
    candidates: &mut [CheckExecution],
    enclosing_indexes: &ImageMap<Option<usize>>,
) {
    let mut writers_by_candidate = HashMap::<usize, Vec<ProcessImageId>>::default();
    for image_id in input.model.outputs.keys() {
        if let Some(index) = enclosing_indexes[*image_id] {
            writers_by_candidate.entry(index).or_default().push(*image_id);
        }
    }
    let test_runs = candidates.iter_mut().enumerate().rev();
    let test_runs = test_runs.filter(|(_, run)| run.invocation.kind == RunnerKind::Test);
    for (index, execution) in test_runs.take(MAX_PARSED_RUN_COUNT) {
        let Some(mut writers) = writers_by_candidate.remove(&index) else { continue };
        writers.retain(|image_id| *image_id != execution.image_id);
        let own_output = input.read_process_output(execution.image_id).unwrap_or_default();
        let outputs: Vec<_> = (writers.iter().take(MAX_DESCENDANT_OUTPUT_COUNT))
            .filter_map(|image_id| input.read_process_output(*image_id))
            .collect();
        let outputs: Vec<_> = outputs.iter().map(String::as_str).collect();
        execution.summary = execution.invocation.parse_output(&own_output, &outputs);
        if let Some(summary) = &mut execution.summary {
            summary.is_partial |= outputs.len() < writers.len();
        }
        execution.output = [&[own_output.as_str()], &outputs[..]].concat().join("\n");
    }
}

/// Drops each wrapper whose result is explained by the runners that it started.
fn replace_wrappers(candidates: Vec<CheckExecution>) -> Vec<CheckExecution> {
    let mut has_same_kind_child = vec![false; candidates.len()];
    let mut has_failed_child = vec![false; candidates.len()];
    for (index, candidate) in candidates.iter().enumerate().rev() {
        if let Some(wrapper_index) = candidate.wrapper_index {
            has_same_kind_child[wrapper_index] |=
                candidate.invocation.kind == candidates[wrapper_index].invocation.kind;
            has_failed_child[wrapper_index] |= candidate.has_failed() || has_failed_child[index];
        }
    }
    // A wrapper that fails after its runners passed decides the result, so it replaces them.
    let mut is_replaced_by_wrapper = vec![false; candidates.len()];
    let mut is_kept = vec![false; candidates.len()];
    for (index, candidate) in candidates.iter().enumerate() {
        is_replaced_by_wrapper[index] = candidate.wrapper_index.is_some_and(|wrapper_index| {
            (is_kept[wrapper_index] || is_replaced_by_wrapper[wrapper_index])
                && candidates[wrapper_index].invocation.kind == candidate.invocation.kind
        });
        is_kept[index] = !is_replaced_by_wrapper[index]
            && (!has_same_kind_child[index] || candidate.has_failed() && !has_failed_child[index]);
    }
    let flagged_candidates = candidates.into_iter().zip(is_kept);
    flagged_candidates.filter_map(|(candidate, is_kept)| is_kept.then_some(candidate)).collect()
}

fn add_traced_summaries(input: &DiffInput<'_>, executions: &mut [CheckExecution]) {
    let mut test_runs: Vec<_> =
        executions.iter_mut().filter(|run| run.invocation.kind == RunnerKind::Test).collect();
    let mut run_counts = HashMap::<Option<CallIndex>, usize>::default();
    for execution in &test_runs {
        *run_counts.entry(execution.call_index).or_default() += 1;
    }
    for execution in test_runs.iter_mut().rev().take(MAX_PARSED_RUN_COUNT) {
        // The result of a call with several runs does not show which summary belongs to which.
        if let Some(call_index) = execution.call_index
            && run_counts[&execution.call_index] == 1
            && execution.summary.is_none()
            && let call = &input.calls[call_index]
            && let Some(result) = call.result
            && let Some(mut summary) = parse_any_output(&result.output)
        {
            summary.is_partial |= call.script().contains('|')
                && !SINGLE_SUMMARY_RUNNERS.contains(&execution.invocation.name);
            execution.traced_summary = Some(summary);
        }
    }
}
