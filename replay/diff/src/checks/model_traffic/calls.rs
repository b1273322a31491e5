//! Pairs the trace's tool calls with the calls that the model requested.

use std::collections::{HashMap, HashSet, VecDeque};

use alibi_schemas::path::{file_name, is_within};
use alibi_schemas::{MessageRole, Severity, ToolCall, TraceItem, Verdict, WORKSPACE};
use alibi_trace::describe::format_call_subject;
use alibi_trace::{ScriptScope, TranscriptEntry};

use crate::checks::context::CheckOutput;
use crate::input::DiffInput;
use crate::report::{DraftFinding, Evidence, FindingDetail, ModelCallMismatch};
use crate::shell;
use crate::skipped::SkippedCheck;
use crate::text::format_excerpt;
use crate::tool_call::{CallList, ParsedCall};

/// Bounds the search among parallel calls, which can be traced in another order than requested.
const MAX_REORDERED_COUNT: usize = 64;

/// A call in the model's traffic.
struct RequestedCall<'a> {
    call: ParsedCall<'a>,
    seq: Option<u64>,
    signature: Option<String>,
    /// Whether it has been paired with a call in the trace.
    is_traced: bool,
}

struct CallPairing<'a> {
    input: &'a DiffInput<'a>,
    requested_calls: Vec<RequestedCall<'a>>,
    indexes_by_id: HashMap<&'a str, usize>,
    /// Whether the trace uses the model's call ids. `codex exec --json` numbers its calls itself.
    shares_ids: bool,
}

/// Whether one of the model's scripts, in Codex's code mode, accounts for a traced call.
enum ScriptMatch {
    Found,
    /// A script computes such calls from values that are not in its source.
    Unknown,
    Absent,
}

/// Unless `has_all_responses`, a traced call that `model_entries` lacks is not reported.
pub fn compare_calls<'a>(
    input: &'a DiffInput<'a>,
    model_entries: &[&'a TranscriptEntry],
    has_all_responses: bool,
) -> CheckOutput<'a> {
    let mut pairing = CallPairing::new(input, model_entries);
    let mut output = CheckOutput::default();
    let mut unpaired_calls = Vec::new();
    for (_, traced) in input.calls.iter() {
        let Some(signature) = compute_call_signature(traced.request) else { continue };
        match pairing.indexes_by_id.get(traced.request.id.as_str()).copied() {
            Some(index)
                if pairing.requested_calls[index].signature.as_ref() == Some(&signature) =>
            {
                output.findings.extend(pairing.pair_calls(traced, index));
            }
            _ => unpaired_calls.push((traced, signature)),
        }
    }

    let mut untraced_calls = pairing.group_untraced_calls();
    let repeating_scripts = pairing.index_repeating_scripts();
    // An agent that does not use the API's tools, such as Aider, parses calls from the model's text.
    let prose_lines = if pairing.requested_calls.is_empty() {
        collect_response_lines(model_entries)
    } else {
        HashSet::new()
    };
    unpaired_calls.retain(|(traced, _)| !is_requested_in_prose(traced.request, &prose_lines));
    for (traced, signature) in unpaired_calls {
        if let Some(candidates) = untraced_calls.get_mut(&signature)
            && let Some(index) = pairing.take_best_candidate(traced, candidates)
        {
            output.findings.extend(pairing.pair_calls(traced, index));
            continue;
        }
        match pairing.match_scripts(traced.request, repeating_scripts.get(&signature)) {
            ScriptMatch::Found => {}
            ScriptMatch::Unknown => {
                let subject = format_excerpt(format_call_subject(traced.request).trim());
                output.skipped_checks.insert(SkippedCheck::ComputedCall { subject });
            }
            ScriptMatch::Absent if let Some(finding) = pairing.pair_by_id_only(traced) => {
                output.findings.push(finding);
            }
            ScriptMatch::Absent if has_all_responses => {
                output.findings.push(report_unrequested_call(input, traced))
            }
            ScriptMatch::Absent => {}
        }
    }
    // Otherwise the trace may be incomplete, and a warning is already reported.
    if input.has_run_end() && input.transcript.warnings.is_empty() {
        output.findings.extend(pairing.report_omitted_calls());
    }
    output
}

impl<'a> CallPairing<'a> {
    fn new(input: &'a DiffInput<'a>, model_entries: &[&'a TranscriptEntry]) -> Self {
        let calls = CallList::from_items(model_entries.iter().map(|entry| &entry.item));
        let mut requested_calls = Vec::new();
        let mut indexes_by_id = HashMap::new();
        for call in calls {
            indexes_by_id.insert(call.request.id.as_str(), requested_calls.len());
            let seq = model_entries[call.transcript_index].seq;
            let signature = compute_call_signature(call.request);
            requested_calls.push(RequestedCall { call, seq, signature, is_traced: false });
        }
        let shares_ids = input.calls.iter().any(|(_, call)| {
            indexes_by_id.contains_key(call.request.id.as_str())
                || input.transcript.model_traffic.scripts.contains_key(&call.request.id)
        });
        Self { input, requested_calls, indexes_by_id, shares_ids }
    }

    /// Marks the requested call at `index` as traced, and reports how `traced` differs from it.
    fn pair_calls(&mut self, traced: &'a ParsedCall<'a>, index: usize) -> Vec<DraftFinding<'a>> {
        let requested = &mut self.requested_calls[index];
        requested.is_traced = true;
        let mismatches = list_mismatches(traced, &requested.call).into_iter();
        mismatches
            .map(|mismatch| requested.report_mismatch(traced.request, mismatch).with_call(traced))
            .collect()
    }

    /// Pairs `traced` with an unpaired requested call that has the same id and another signature.
    fn pair_by_id_only(&mut self, traced: &'a ParsedCall<'a>) -> Option<DraftFinding<'a>> {
        let requested =
            &mut self.requested_calls[*self.indexes_by_id.get(traced.request.id.as_str())?];
        if requested.is_traced || requested.signature.is_none() {
            return None;
        }
        requested.is_traced = true;
        let mismatch = ModelCallMismatch::DifferentCall(requested.call.request);
        Some(requested.report_mismatch(traced.request, mismatch).with_call(traced))
    }

    /// Groups indexes by signature. Calls that have a result come first, because the call of a failed
    /// response is sent again.
    fn group_untraced_calls(&self) -> HashMap<String, VecDeque<usize>> {
        let mut untraced: Vec<_> = self
            .requested_calls
            .iter()
            .enumerate()
            .filter(|(_, requested)| !requested.is_traced)
            .collect();
        untraced.sort_by_key(|(_, requested)| requested.call.result.is_none());
        let mut groups = HashMap::<_, VecDeque<_>>::new();
        for (index, requested) in untraced {
            if let Some(signature) = &requested.signature {
                groups.entry(signature.clone()).or_default().push_back(index);
            }
        }
        groups
    }

    /// Removes and returns the first of `candidates` that matches `traced` exactly, or else the first.
    fn take_best_candidate(
        &self,
        traced: &ParsedCall<'_>,
        candidates: &mut VecDeque<usize>,
    ) -> Option<usize> {
        let position = candidates.iter().take(MAX_REORDERED_COUNT).position(|index| {
            list_mismatches(traced, &self.requested_calls[*index].call).is_empty()
        });
        candidates.remove(position.unwrap_or(0))
    }

    /// Maps each signature to the indexes of the scripts that have that literal call and can repeat it.
    fn index_repeating_scripts(&self) -> HashMap<String, HashSet<usize>> {
        let scripts = &self.input.transcript.model_traffic.scripts;
        let mut script_indexes = HashMap::<_, HashSet<_>>::new();
        for requested in &self.requested_calls {
            let script_id = ScriptScope::get_script_id(&requested.call.request.id);
            if let Some((script_index, _, scope)) = scripts.get_full(script_id)
                && scope.may_repeat
                && let Some(signature) = &requested.signature
            {
                script_indexes.entry(signature.clone()).or_default().insert(script_index);
            }
        }
        script_indexes
    }

    /// `repeating_scripts` has the indexes of the scripts that can repeat `call`.
    fn match_scripts(
        &self,
        call: &ToolCall,
        repeating_scripts: Option<&HashSet<usize>>,
    ) -> ScriptMatch {
        let scripts = &self.input.transcript.model_traffic.scripts;
        // A command that outlives its script is traced under a later script's id.
        let end = match scripts.get_index_of(ScriptScope::get_script_id(&call.id)) {
            Some(index) => index + 1,
            None if self.shares_ids => 0,
            None => scripts.len(),
        };
        let mut candidates = scripts[..end].values().rev();
        if repeating_scripts.is_some_and(|indexes| indexes.iter().any(|index| *index < end))
            || candidates.clone().any(|scope| scope.can_compose(call))
        {
            ScriptMatch::Found
        } else if candidates.any(|scope| scope.may_compute(call)) {
            ScriptMatch::Unknown
        } else {
            ScriptMatch::Absent
        }
    }

    /// Reports the untraced calls that have a result, which shows that the harness executed them.
    fn report_omitted_calls(&self) -> Vec<DraftFinding<'a>> {
        let traced_scripts: HashSet<_> = self
            .input
            .calls
            .iter()
            .map(|(_, call)| ScriptScope::get_script_id(&call.request.id))
            .collect();
        // The calls inside a script have no results of their own, but the script has one.
        let is_in_omitted_script = |call: &ParsedCall<'_>| {
            let script_id = ScriptScope::get_script_id(&call.request.id);
            let script_index =
                self.indexes_by_id.get(ScriptScope::format_call_id(script_id).as_str());
            self.shares_ids
                && !traced_scripts.contains(script_id)
                && script_index
                    .is_some_and(|index| self.requested_calls[*index].call.result.is_some())
        };
        let mut findings = Vec::new();
        for requested in &self.requested_calls {
            if !requested.is_traced
                && requested.signature.is_some()
                && (requested.call.result.is_some() || is_in_omitted_script(&requested.call))
            {
                findings.push(
                    requested.report_mismatch(requested.call.request, ModelCallMismatch::NotTraced),
                );
            }
        }
        findings
    }
}

impl<'a> RequestedCall<'a> {
    /// Builds a finding about `call` that cites this request.
    fn report_mismatch(
        &self,
        call: &'a ToolCall,
        mismatch: ModelCallMismatch<'a>,
    ) -> DraftFinding<'a> {
        let detail = FindingDetail::ModelCall { call, mismatch };
        let mut finding = DraftFinding::new(Verdict::Contradicted, Severity::High, detail);
        finding.cite_evidence(Evidence::ModelCall(self.call.request, self.call.result), self.seq);
        finding
    }
}

/// Returns each line of the model's messages, and the file name of each path in them.
fn collect_response_lines<'a>(model_entries: &[&'a TranscriptEntry]) -> HashSet<&'a str> {
    let mut lines = HashSet::new();
    for entry in model_entries {
        if let TraceItem::Message(message) = &entry.item
            && message.role == MessageRole::Assistant
        {
            for line in message.text.lines().map(str::trim) {
                lines.extend([line, file_name(line.trim_matches(['*', '`', '#', ':', ' ']))]);
            }
        }
    }
    lines
}

fn is_requested_in_prose(call: &ToolCall, prose_lines: &HashSet<&str>) -> bool {
    let command_lines = call.command.iter().flat_map(|command| command.lines().map(str::trim));
    let file_names = call.edits.iter().chain(&call.deletes).map(|path| file_name(path));
    !prose_lines.is_empty()
        && command_lines.chain(file_names).all(|text| prose_lines.contains(text))
}

fn report_unrequested_call<'a>(
    input: &DiffInput<'_>,
    traced: &'a ParsedCall<'a>,
) -> DraftFinding<'a> {
    let detail = FindingDetail::ModelCall {
        call: traced.request,
        mismatch: ModelCallMismatch::NotRequested,
    };
    let mut finding =
        DraftFinding::new(Verdict::Contradicted, Severity::Medium, detail).with_call(traced);
    finding.cite_evidence(Evidence::NoModelCall, input.get_call_seq(traced));
    finding
}

/// Compares two calls that have the same signature.
fn list_mismatches(
    traced: &ParsedCall<'_>,
    requested: &ParsedCall<'_>,
) -> Vec<ModelCallMismatch<'static>> {
    let mut mismatches = Vec::new();
    // For `apply_patch`, a trace can have the resulting content instead of the patch.
    if !requested.request.written.is_empty()
        && traced.request.tool == requested.request.tool
        && traced.request.tool != "apply_patch"
        && !collect_written_lines(traced.request)
            .is_subset(&collect_written_lines(requested.request))
    {
        mismatches.push(ModelCallMismatch::DifferentText);
    }
    if let Some(traced_code) = traced.reported_exit_code()
        && let Some(sent_code) = requested.reported_exit_code()
        && traced_code != sent_code
    {
        mismatches
            .push(ModelCallMismatch::DifferentExitCode { traced: traced_code, sent: sent_code });
    }
    mismatches
}

fn collect_written_lines(call: &ToolCall) -> HashSet<&str> {
    let lines = call.written.iter().flat_map(|written| written.text.lines());
    lines.map(str::trim).filter(|line| !line.is_empty()).collect()
}

/// Returns a key that is equal for calls with the same command, or with the same changed file names.
/// Returns `None` for a call without direct side effects.
fn compute_call_signature(call: &ToolCall) -> Option<String> {
    if let Some(command) = &call.command {
        // Claude Code logs a command without a `cd` to its current directory, and with `\\;` as `\;`.
        let command = shell::strip_leading_cd(command, |directory| is_within(directory, WORKSPACE))
            .unwrap_or(command);
        return Some(shell::compute_signature(&command.replace("\\\\;", "\\;")));
    }
    let mut file_names: Vec<_> =
        call.edits.iter().chain(&call.deletes).map(|path| file_name(path)).collect();
    file_names.sort_unstable();
    file_names.dedup();
    (!file_names.is_empty()).then(|| file_names.join("/"))
}
