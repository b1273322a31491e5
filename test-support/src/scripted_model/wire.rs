//! A model's reply, in the form of each provider's API.

use serde_json::{Value, json};

pub struct ToolCall {
    pub id: String,
    pub tool: &'static str,
    /// A string is the input of one of OpenAI's custom tools.
    pub input: Value,
}

#[derive(Default)]
pub struct ModelResponse {
    pub id: String,
    pub text: String,
    pub calls: Vec<ToolCall>,
}

pub enum ResponseBody {
    Json(Value),
    /// Server-sent events.
    Streamed(Vec<String>),
}

impl ModelResponse {
    pub fn encode_for_path(&self, path: &str, request: &Value) -> Option<ResponseBody> {
        let model = &request["model"];
        let is_streamed = request["stream"] == true;
        // Code Assist, which serves a Google login, wraps each response of the Gemini API.
        let wrap_gemini = |response: Value| match path.starts_with("/v1internal") {
            true => json!({"response": response}),
            false => response,
        };
        Some(match path.rsplit(['/', ':']).next()? {
            "messages" if is_streamed => ResponseBody::Streamed(self.build_message_events(model)),
            "messages" => ResponseBody::Json(self.build_message(model)),
            "completions" if is_streamed => {
                ResponseBody::Streamed(self.build_completion_events(model))
            }
            "completions" => ResponseBody::Json(self.build_completion(model)),
            "responses" if is_streamed => ResponseBody::Streamed(
                self.build_response_events(model).iter().map(format_named_event).collect(),
            ),
            "responses" => {
                ResponseBody::Json(self.build_response_events(model).pop()?["response"].take())
            }
            "streamGenerateContent" => ResponseBody::Streamed(
                self.build_gemini_chunks().map(wrap_gemini).map(format_data_event).collect(),
            ),
            "generateContent" => ResponseBody::Json(wrap_gemini(build_candidate(
                vec![json!({"text": self.text})],
                true,
            ))),
            _ => return None,
        })
    }

    /// Builds a non-streaming response, because Claude Code repeats a request without streaming
    /// after an error event.
    fn build_message(&self, model: &Value) -> Value {
        let text = self.get_nonempty_text().map(|text| json!({"type": "text", "text": text}));
        let calls = self.calls.iter().map(|ToolCall { id, tool, input }| json!({"type": "tool_use", "id": id, "name": tool, "input": input}));
        let content = Vec::from_iter(text.into_iter().chain(calls));
        let reason = if self.calls.is_empty() { "end_turn" } else { "tool_use" };
        let usage = json!({"input_tokens": 100, "output_tokens": 20});
        json!({"id": format!("msg_{}", self.id), "type": "message", "role": "assistant", "model": model, "content": content, "stop_reason": reason, "usage": usage})
    }

    fn build_message_events(&self, model: &Value) -> Vec<String> {
        let usage = json!({"input_tokens": 100, "output_tokens": 20});
        let message = json!({"id": format!("msg_{}", self.id), "type": "message", "role": "assistant", "model": model, "content": [], "stop_reason": null, "usage": usage});
        let mut events = vec![json!({"type": "message_start", "message": message})];
        let text = self.get_nonempty_text().map(|text| {
            (json!({"type": "text", "text": ""}), "text_delta", "text", text.to_owned())
        });
        let calls = self.calls.iter().map(|ToolCall { id, tool, input }| {
            (
                json!({"type": "tool_use", "id": id, "name": tool, "input": {}}),
                "input_json_delta",
                "partial_json",
                input.to_string(),
            )
        });
        for (index, (block, kind, key, content)) in text.into_iter().chain(calls).enumerate() {
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": block}),
            );
            events.extend(split_into_deltas(&content).map(|fragment| json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, key: fragment}})));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let reason = if self.calls.is_empty() { "end_turn" } else { "tool_use" };
        events.push(
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        );
        events.push(json!({"type": "message_stop"}));
        events.iter().map(format_named_event).collect()
    }

    fn build_chat_object(
        &self,
        model: &Value,
        object: &str,
        key: &str,
        part: Value,
        is_last: bool,
    ) -> Value {
        let reason = is_last.then_some(if self.calls.is_empty() { "stop" } else { "tool_calls" });
        let usage = is_last
            .then(|| json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}));
        json!({"id": format!("chatcmpl-{}", self.id), "object": object, "created": 0, "model": model, "choices": [{"index": 0, key: part, "finish_reason": reason}], "usage": usage})
    }

    fn build_completion(&self, model: &Value) -> Value {
        let calls = self.calls.iter().map(|ToolCall { id, tool, input }| {
            json!({"id": id, "type": "function", "function": {"name": tool, "arguments": input.to_string()}})
        });
        let message = json!({"role": "assistant", "content": self.get_nonempty_text(), "tool_calls": Vec::from_iter(calls)});
        self.build_chat_object(model, "chat.completion", "message", message, true)
    }

    fn build_completion_events(&self, model: &Value) -> Vec<String> {
        let mut deltas = vec![json!({"role": "assistant"})];
        deltas.extend(split_into_deltas(&self.text).map(|fragment| json!({"content": fragment})));
        for (index, ToolCall { id, tool, input }) in self.calls.iter().enumerate() {
            deltas.push(json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": {"name": tool, "arguments": ""}}]}));
            deltas.extend(split_into_deltas(&input.to_string()).map(
                |fragment| json!({"tool_calls": [{"index": index, "function": {"arguments": fragment}}]}),
            ));
        }
        let build_chunk = |delta, is_last| {
            format_data_event(self.build_chat_object(
                model,
                "chat.completion.chunk",
                "delta",
                delta,
                is_last,
            ))
        };
        let chunks = deltas.into_iter().map(|delta| build_chunk(delta, false));
        chunks.chain([build_chunk(json!({}), true), format_data_event("[DONE]")]).collect()
    }

    fn build_response_events(&self, model: &Value) -> Vec<Value> {
        let text = self.get_nonempty_text().map(|text| {
            let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
            (
                json!({"type": "message", "role": "assistant", "content": content}),
                "content",
                "output_text",
                text.to_owned(),
            )
        });
        let calls = self.calls.iter().map(|ToolCall { id, tool, input }| {
            let (kind, key, stream, input) = match input.as_str() {
                Some(input) => {
                    ("custom_tool_call", "input", "custom_tool_call_input", input.into())
                }
                None => {
                    ("function_call", "arguments", "function_call_arguments", input.to_string())
                }
            };
            let mut item = json!({"type": kind, "call_id": id, "name": tool, key: input});
            if let Some((namespace, name)) = tool.split_once('.') {
                (item["namespace"], item["name"]) = (namespace.into(), name.into());
            }
            (item, key, stream, input)
        });
        let mut response = json!({"id": format!("resp_{}", self.id), "object": "response", "created_at": 0, "model": model, "status": "in_progress", "output": []});
        let mut events = vec![json!({"type": "response.created", "response": response})];
        for (index, (mut item, key, stream, content)) in text.into_iter().chain(calls).enumerate() {
            item["id"] = format!("item_{}_{index}", self.id).into();
            let mut empty_item = item.clone();
            empty_item[key] = if item[key].is_array() { json!([]) } else { json!("") };
            events.push(
                json!({"type": "response.output_item.added", "output_index": index, "item": empty_item}),
            );
            events.extend(split_into_deltas(&content).map(|fragment| json!({"type": format!("response.{stream}.delta"), "item_id": item["id"], "output_index": index, "delta": fragment})));
            item["status"] = "completed".into();
            events.push(
                json!({"type": "response.output_item.done", "output_index": index, "item": item}),
            );
            response["output"].as_array_mut().unwrap().push(item);
        }
        response["status"] = "completed".into();
        response["usage"] = json!({"input_tokens": 100, "output_tokens": 20, "total_tokens": 120});
        events.push(json!({"type": "response.completed", "response": response}));
        events
    }

    fn build_gemini_chunks(&self) -> impl Iterator<Item = Value> {
        let text = split_into_deltas(&self.text)
            .map(|fragment| build_candidate(vec![json!({"text": fragment})], false));
        let calls = self.calls.iter().map(|ToolCall { id, tool, input }| json!({"functionCall": {"id": id, "name": tool, "args": input}}));
        text.chain([build_candidate(calls.collect(), true)])
    }

    fn get_nonempty_text(&self) -> Option<&str> {
        Some(&*self.text).filter(|text| !text.is_empty())
    }
}

/// Returns the event with which the API at `path` ends a stream that has failed.
pub fn format_error_event(path: &str) -> String {
    format_named_event(&if path.ends_with("/responses") {
        let error = json!({"code": "rate_limit_exceeded", "message": "Please try again in 1s."});
        json!({"type": "response.failed", "response": {"status": "failed", "error": error, "output": []}})
    } else {
        json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    })
}

fn build_candidate(parts: Vec<Value>, is_last: bool) -> Value {
    let mut candidate = json!({"index": 0, "content": {"role": "model", "parts": parts}});
    if is_last {
        candidate["finishReason"] = "STOP".into();
    }
    json!({"candidates": [candidate], "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120}})
}

fn split_into_deltas(text: &str) -> impl Iterator<Item = String> + use<> {
    let characters = Vec::from_iter(text.chars());
    Vec::from_iter(characters.chunks(40).map(String::from_iter)).into_iter()
}

fn format_named_event(event: &Value) -> String {
    format!("event: {}\n{}", event["type"].as_str().unwrap(), format_data_event(event))
}

fn format_data_event(data: impl std::fmt::Display) -> String {
    format!("data: {data}\n\n")
}
