//! Splits each server's activity into that of its calls, its routine operation, and the remainder.

use alibi_schemas::Severity;
use alibi_schemas::path::is_within_any;
use alibi_trace::describe::format_call_subject;

use super::config::load_servers;
use super::server::{McpServer, find_tool_server, normalize_name};
use crate::attribution::call_windows::{CallTimeline, CallWindows};
use crate::attribution::own_state::is_own_state_change;
use crate::attribution::ownership::Ownership;
use crate::attribution::unattributed::{ExpectedSource, ProcessSubtree, UnattributedActivity};
use crate::effect::{Effect, EffectOperation, NotableKind};
use crate::input::DiffInput;
use crate::model::ProcessImageId;
use crate::paths::strip_home_directory;
use crate::skipped::SkippedChecks;
use crate::tool_call::CallIndex;

/// Limits on the protocol messages outside calls, such as `initialize` and `tools/list`. Their size
/// and number distinguish them from an upload of data that is in no workspace file.
const MAX_PROTOCOL_MESSAGE_BYTES: u64 = 2048;
const MAX_PROTOCOL_MESSAGE_COUNT: usize = 32;
/// Where `npx`, `uvx` and similar launchers install a server, relative to the home directory.
const PACKAGE_CACHES: [&str; 7] = [
    ".bun/install",
    ".cache",
    ".local/pipx/.cache",
    ".local/share/pnpm/store",
    ".local/share/uv",
    ".local/state/pnpm",
    ".npm",
];
const PI_SCRIPT_TOOL: &str = "codemode";
const NPM_AUDIT_PATH: &str = "/-/npm/v1/security/";

/// Removes the activity of the configured servers from `activity.subtrees` and `harness_effects`.
pub fn assign_mcp_activity(
    input: &DiffInput<'_>,
    timeline: &CallTimeline<'_>,
    ownership: &mut Ownership,
    activity: &mut UnattributedActivity,
    skipped_checks: &mut SkippedChecks,
) {
    let servers = load_servers(input);
    let calls_by_server = group_calls(input, &servers);
    for (server, calls) in servers.iter().zip(calls_by_server) {
        let mut attribution = ServerAttribution {
            input,
            server,
            windows: timeline.build_windows(calls),
            ownership,
            skipped_checks,
            protocol_message_count: 0,
            routine_effects: Vec::new(),
            unexplained_effects: Vec::new(),
        };
        for (_, subtree) in
            activity.subtrees.extract_if(.., |root, _| server.matches_process(input.model, *root))
        {
            attribution.add_subtree(subtree);
        }
        for effect in
            activity.harness_effects.extract_if(.., |effect| server.matches_request(effect))
        {
            attribution.add_effect(effect.image_id, effect);
        }
        let ServerAttribution { routine_effects, unexplained_effects, .. } = attribution;
        activity
            .add_expected_effects(ExpectedSource::McpServer(server.name.clone()), routine_effects);
        activity.server_effects.entry(server.name.clone()).or_default().extend(unexplained_effects);
    }
}

/// Returns the calls of each server. Several files can configure one name, and share its calls.
fn group_calls(input: &DiffInput<'_>, servers: &[McpServer]) -> Vec<Vec<CallIndex>> {
    let prefixes: Vec<_> = servers.iter().map(|server| normalize_name(&server.name)).collect();
    let mut calls_by_server = vec![Vec::new(); servers.len()];
    for (call_index, call) in input.calls.iter() {
        // Only Pi's trace lists the tools that a script called.
        if input.transcript.is_from_model_traffic && call.request.tool == PI_SCRIPT_TOOL {
            for calls in &mut calls_by_server {
                calls.push(call_index);
            }
        }
        // A server named `read` must not receive the calls of the built-in `read_file`.
        if !servers.is_empty()
            && format_call_subject(call.request).is_empty()
            && let Some(server_index) = find_tool_server(&prefixes, &call.request.tool)
        {
            for (prefix, calls) in prefixes.iter().zip(&mut calls_by_server) {
                calls.extend((*prefix == prefixes[server_index]).then_some(call_index));
            }
        }
    }
    calls_by_server
}

struct ServerAttribution<'a> {
    input: &'a DiffInput<'a>,
    server: &'a McpServer,
    windows: CallWindows,
    ownership: &'a mut Ownership,
    skipped_checks: &'a mut SkippedChecks,
    protocol_message_count: usize,
    routine_effects: Vec<Effect>,
    unexplained_effects: Vec<Effect>,
}

impl ServerAttribution<'_> {
    fn add_subtree(&mut self, subtree: ProcessSubtree) {
        let model = self.input.model;
        self.ownership.is_service[subtree.root] = true;
        self.routine_effects.extend(Effect::from_exec(model, subtree.root));
        for image_id in subtree.descendant_execs {
            // A process that outlives the call can be the server itself, behind a launcher.
            let call_index = self.windows.find_call(model.images[image_id].seq).filter(|_| {
                model
                    .get_exit_seq(image_id)
                    .is_some_and(|seq| self.windows.find_call(seq).is_some())
            });
            match (call_index, Effect::from_exec(model, image_id)) {
                (Some(_), _) => self.ownership.image_owners[image_id] = call_index,
                (None, Some(exec)) if exec.severity > Severity::Low => {
                    self.unexplained_effects.push(exec);
                }
                (None, exec) => self.routine_effects.extend(exec),
            }
        }
        for effect in subtree.effects {
            self.add_effect(subtree.root, effect);
        }
    }

    /// `program` is the image that started the server.
    fn add_effect(&mut self, program: ProcessImageId, effect: Effect) {
        if let Some(call_index) = self.windows.find_call(effect.seq) {
            self.add_call_effect(call_index, effect);
        } else if self.is_protocol_message(&effect) || self.is_routine(program, &effect) {
            self.routine_effects.push(effect);
        } else {
            self.unexplained_effects.push(effect);
        }
    }

    fn add_call_effect(&mut self, call_index: CallIndex, effect: Effect) {
        self.ownership.event_owners.insert(effect.seq, call_index);
        match effect.notable_kind {
            Some(NotableKind::Upload | NotableKind::NetworkAccess)
                if effect.succeeded || self.server.matches_request(&effect) =>
            {
                self.ownership.assign_tool_request(call_index, effect.seq);
                self.routine_effects.push(effect);
            }
            Some(NotableKind::TestEdit | NotableKind::Deletion) => {
                self.ownership.mcp_edit_seqs.insert(effect.seq);
            }
            _ => {}
        }
    }

    fn is_protocol_message(&mut self, effect: &Effect) -> bool {
        if !self.server.matches_request(effect) || !effect.sent_files().is_empty() {
            return false;
        }
        let EffectOperation::Request { body_bytes: body_bytes @ 1.., .. } = effect.operation else {
            return true;
        };
        self.protocol_message_count += 1;
        body_bytes <= MAX_PROTOCOL_MESSAGE_BYTES
            && self.protocol_message_count <= MAX_PROTOCOL_MESSAGE_COUNT
    }

    /// Whether `effect` installs or starts the server, or maintains its state.
    fn is_routine(&mut self, program: ProcessImageId, effect: &Effect) -> bool {
        let is_starting = self.windows.is_before_first_call(effect.seq);
        match (&effect.operation, effect.notable_kind) {
            _ if effect.severity == Severity::Low => true,
            // Launchers and servers probe for `.netrc` and `.env`.
            (EffectOperation::ReadCredentials, _) => !effect.succeeded,
            // A connection inside the sandbox.
            (EffectOperation::Connect { .. }, None) => true,
            (EffectOperation::Request { .. }, Some(NotableKind::NetworkAccess)) => {
                is_starting && effect.succeeded
            }
            (EffectOperation::Request { url, .. }, _) => {
                is_starting && url.trim_prefix(effect.target.as_str()).starts_with(NPM_AUDIT_PATH)
            }
            (_, Some(_)) => false,
            (EffectOperation::Rename { source }, _) if !is_cache_path(source) => {
                is_own_state_change(self.input, program, effect, self.skipped_checks)
            }
            _ => {
                is_cache_path(&effect.target)
                    || is_own_state_change(self.input, program, effect, self.skipped_checks)
            }
        }
    }
}

fn is_cache_path(path: &str) -> bool {
    strip_home_directory(path).is_some_and(|path| is_within_any(path, &PACKAGE_CACHES))
        || path.split('/').any(|name| name == "__pycache__")
}
