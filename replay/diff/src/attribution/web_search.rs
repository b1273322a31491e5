//! Attributes the requests of Codex's web search, which its own process sends to the provider.

use std::collections::HashSet;

use super::call_windows::CallTimeline;
use super::ownership::Ownership;
use super::unattributed::{ExpectedSource, UnattributedActivity};
use crate::effect::{Effect, EffectOperation};
use crate::input::DiffInput;
use crate::model::ActionKind;

/// The tool's name in `exec --json`, in a rollout's report, and in model traffic.
const SEARCH_TOOLS: [&str; 3] = ["web_search", "web.search", "web__run"];
const SEARCH_PATH_SUFFIX: &str = "/alpha/search";
/// Their model traffic can use a WebSocket, which is not recorded as a model request.
const PROVIDER_HOSTS: [&str; 2] = ["api.openai.com", "chatgpt.com"];

/// Assigns each request to the provider's search endpoint to the search call that was in progress.
pub fn assign_web_searches(
    input: &DiffInput<'_>,
    timeline: &CallTimeline<'_>,
    ownership: &mut Ownership,
    activity: &mut UnattributedActivity,
) {
    let mut search_calls = input
        .calls
        .iter()
        .filter(|(_, call)| SEARCH_TOOLS.contains(&call.request.tool.as_str()))
        .peekable();
    if search_calls.peek().is_none() {
        return;
    }
    let windows = timeline.build_windows(search_calls.map(|(call_index, _)| call_index));
    let model_hosts = input.model.iter_actions().filter_map(|(_, action)| match &action.kind {
        ActionKind::Request(request) if request.is_model_request && action.succeeded => {
            Some(request.host.as_str())
        }
        _ => None,
    });
    let hosts: HashSet<_> = model_hosts.chain(PROVIDER_HOSTS).collect();
    let is_search = |effect: &Effect| {
        matches!(&effect.operation, EffectOperation::Request { url, .. } if url.ends_with(SEARCH_PATH_SUFFIX))
            && hosts.contains(effect.target.as_str())
    };
    let searches = activity.harness_effects.extract_if(.., |effect| {
        let call_index = windows.find_call(effect.seq).filter(|_| is_search(effect));
        call_index.inspect(|index| ownership.assign_tool_request(*index, effect.seq)).is_some()
    });
    let searches = searches.collect();
    activity.add_expected_effects(ExpectedSource::WebSearch, searches);
}
