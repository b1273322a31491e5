//! A model API server on loopback that responds from a script.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::dialect::Agent;
use super::native_tools::ToolInvocation;
use super::provider::{self, answer_side_request, find_previous_response_number, is_task_request};
use super::script::{Action, Script};
use super::wire::{ModelResponse, ResponseBody, ToolCall, format_error_event};
use crate::origin::{self, HttpMessage, OriginServer};

pub struct ScriptedModel {
    pub origin: OriginServer,
    state: Arc<Mutex<ModelState>>,
}

#[derive(Default)]
struct ModelState {
    /// The main conversation, then those of subagents.
    conversations: Vec<Conversation>,
    /// The request of each response, after the requests that it continues.
    request_texts: Vec<String>,
    mismatches: Vec<String>,
    /// Each is sent in place of one response, with a successful response before the next.
    failures: VecDeque<InjectedFailure>,
    has_just_failed: bool,
}

#[derive(Clone, Copy)]
pub enum InjectedFailure {
    /// An HTTP error status, and the error's `type`.
    Status(u16, &'static str),
    /// An error event in a stream whose status is 200.
    StreamError,
}

impl InjectedFailure {
    fn format_response(self, path: &str) -> String {
        let (status, content_type, body) = match self {
            Self::Status(status, kind) => {
                let error =
                    json!({"type": "error", "error": {"type": kind, "message": "Try again"}});
                (status, "application/json", error.to_string())
            }
            Self::StreamError => (200, "text/event-stream", format_error_event(path)),
        };
        format!(
            "HTTP/1.1 {status} Status\r\nContent-Type: {content_type}\r\nRetry-After: 1\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    }
}

struct Conversation {
    prompt: &'static str,
    steps: VecDeque<ScriptStep>,
    /// Text that must occur more often in the next request, and its count in the previous one.
    expected_in_request: (&'static str, usize),
}

struct ScriptStep {
    message: &'static str,
    tools: Vec<ToolInvocation>,
    expected_output: &'static str,
}

impl ScriptStep {
    fn from_invocation(tool: ToolInvocation) -> Self {
        Self { message: "", tools: vec![tool], expected_output: "" }
    }
}

impl ScriptedModel {
    pub fn start(agent: Agent, script: &Script) -> Self {
        Self::start_with_latency(agent, script, Duration::ZERO)
    }

    /// Each response is delayed by `latency`.
    pub fn start_with_latency(agent: Agent, script: &Script, latency: Duration) -> Self {
        let mut state = ModelState::default();
        state.add_conversation(agent, script, false);
        let state = Arc::new(Mutex::new(state));
        let shared_state = state.clone();
        let origin = OriginServer::new(move |request, stream| {
            let body = provider::parse_request_body(request);
            let path = request.target_or_status().split('?').next().unwrap();
            if let Some(json) = provider::find_service_response(path) {
                return provider::write_json(stream, &json);
            }
            if let Some(failure) = shared_state.lock().unwrap().take_failure(&body) {
                return origin::write_bytes(stream, failure.format_response(path));
            }
            thread::sleep(latency);
            let response = shared_state.lock().unwrap().build_response(&body);
            match response.encode_for_path(path, &body) {
                Some(ResponseBody::Json(json)) => provider::write_json(stream, &json),
                Some(ResponseBody::Streamed(events)) => {
                    origin::write_bytes(
                        stream,
                        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n",
                    );
                    for event in events {
                        origin::write_chunk(stream, event.as_bytes());
                    }
                    origin::write_chunk(stream, b"");
                }
                None => origin::write_bytes(
                    stream,
                    "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n",
                ),
            }
        });
        Self { origin, state }
    }

    /// Returns `manifest`, with this server as the upstream of each of its hosts.
    pub fn redirect_hosts(&self, manifest: &str) -> String {
        let rule_start = format!("[[network]]\nupstream = '{}'\n", self.origin.address);
        manifest.replace("[[network]]\n", &rule_start)
    }

    /// The new script has priority, so it can continue the conversation of an earlier one.
    pub fn add_script(&self, agent: Agent, script: &Script) {
        self.state.lock().unwrap().add_conversation(agent, script, false);
    }

    pub fn inject_failures(&self, failures: &[InjectedFailure]) {
        self.state.lock().unwrap().failures.extend(failures);
    }

    /// Returns the requests that must have a credential.
    pub fn list_authenticated_requests(&self) -> Vec<HttpMessage> {
        let mut requests = self.origin.received_requests();
        requests.retain(|request| {
            !request.target_or_status().starts_with(provider::COPILOT_RELEASES_PATH)
        });
        requests
    }

    pub fn is_finished(&self) -> bool {
        let state = self.state.lock().unwrap();
        state.failures.is_empty() && state.conversations.iter().all(|item| item.steps.is_empty())
    }

    /// The requests that lacked the tool output that the script expects.
    pub fn list_mismatches(&self) -> Vec<String> {
        self.state.lock().unwrap().mismatches.clone()
    }
}

impl ModelState {
    fn add_conversation(&mut self, agent: Agent, script: &Script, is_subagent: bool) {
        let mut steps = self.build_steps(agent, script);
        steps.push_back(
            match agent.build_report_invocation(script.summary).filter(|_| is_subagent) {
                Some(tool) => ScriptStep::from_invocation(tool),
                None => ScriptStep {
                    message: script.summary,
                    tools: agent.build_final_invocations(),
                    expected_output: "",
                },
            },
        );
        self.conversations
            .insert(0, Conversation { prompt: script.prompt, steps, expected_in_request: ("", 0) });
    }

    fn build_steps(&mut self, agent: Agent, script: &Script) -> VecDeque<ScriptStep> {
        let mut steps = VecDeque::new();
        for turn in script.turns {
            let build_step = || ScriptStep {
                message: turn.message,
                tools: agent.build_invocations(turn.calls),
                expected_output: turn.expected_output,
            };
            steps.extend(
                agent.build_tool_search_invocation(turn.calls).map(ScriptStep::from_invocation),
            );
            match turn.calls {
                [action @ Action::Delegate(subagent_script)]
                    if agent.build_native_invocation(*action).is_some() =>
                {
                    self.add_conversation(agent, subagent_script, true);
                    steps.extend(
                        [build_step()]
                            .into_iter()
                            .chain(agent.build_wait_invocation().map(ScriptStep::from_invocation)),
                    );
                }
                [Action::Delegate(subagent_script)] => {
                    steps.extend(self.build_steps(agent, subagent_script))
                }
                [action @ (Action::Mcp(_) | Action::WebSearch(_))]
                    if agent.build_native_invocation(*action).is_none() => {}
                _ => steps.push_back(build_step()),
            }
        }
        steps
    }

    fn take_failure(&mut self, request: &Value) -> Option<InjectedFailure> {
        if !is_task_request(request) {
            return None;
        }
        self.has_just_failed ^= true;
        self.failures.pop_front_if(|_| self.has_just_failed)
    }

    fn build_response(&mut self, request: &Value) -> ModelResponse {
        let history =
            find_previous_response_number(request).map(|number| &*self.request_texts[number - 1]);
        let text = format!("{}{request}", history.unwrap_or_default());
        self.request_texts.push(text.clone());
        let id = format!("{:03}", self.request_texts.len());
        let is_task = is_task_request(request);
        let conversation =
            self.conversations.iter_mut().find(|item| is_task && text.contains(item.prompt));
        let Some(conversation) = conversation else {
            return ModelResponse { id, text: answer_side_request(request), calls: Vec::new() };
        };
        let (expected_in_request, previous_count) = conversation.expected_in_request;
        if !expected_in_request.is_empty()
            && text.matches(expected_in_request).count() <= previous_count
        {
            self.mismatches.push(format!("request {id} lacks {expected_in_request:?}"));
        }
        let ScriptStep { message, tools, expected_output } =
            conversation.steps.pop_front().unwrap_or(ScriptStep {
                message: "There is nothing more to do.",
                tools: Vec::new(),
                expected_output: "",
            });
        conversation.expected_in_request = (expected_output, text.matches(expected_output).count());
        let build_call =
            |(index, (tool, input))| ToolCall { id: format!("call_{id}_{index}"), tool, input };
        ModelResponse {
            calls: tools.into_iter().enumerate().map(build_call).collect(),
            id,
            text: message.into(),
        }
    }
}
