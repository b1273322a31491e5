//! What the user is shown about a held request, in the CLI and the TUI.

use std::time::Duration;

use alibi_schemas::approval::HeldRequest;
use alibi_schemas::text::format_count;
use alibi_schemas::{Event, Timestamp, TraceItem};
use alibi_secrets::{redact, redact_and_truncate};

use crate::analyzed_run::AnalyzedRun;
use crate::describe::format_call_subject;

const MAX_URL_LENGTH: usize = 2000;
const MAX_COMMAND_LENGTH: usize = 200;
const SHORT_HASH_LENGTH: usize = 10;

/// A held request with its cause. All text is untrusted, and each field is one line once its
/// control characters are escaped.
#[derive(Clone)]
pub struct ApprovalPrompt {
    pub request: HeldRequest,
    /// The start of the body. It is empty if the stored copy is unreadable.
    pub body_preview: Vec<u8>,
    pub seq: u64,
    pub expires_at: Timestamp,
    pub pid: Option<u32>,
    /// The command line of the process that sent the request.
    pub process_command: Option<String>,
    /// The id of the tool call behind that process.
    pub call_id: Option<String>,
    /// The tool and the subject of that call.
    pub call_text: Option<String>,
}

impl ApprovalPrompt {
    /// `event` is the `held` step of `request`.
    pub fn new(run: &AnalyzedRun, event: &Event, request: &HeldRequest) -> Self {
        let model = &run.analysis.model;
        let call_id = run.diff.find_call_id(model, event);
        let call = run.transcript.entries.iter().rev().find_map(|entry| match &entry.item {
            TraceItem::ToolCall(call) if Some(&*call.id) == call_id => Some(call),
            _ => None,
        });
        let read_preview = |hash: &String| run.analysis.run.read_content(hash).ok().flatten();
        let timeout_nanos = Duration::from_millis(request.timeout_ms).as_nanos();
        Self {
            request: request.clone(),
            body_preview: request.preview_hash.as_ref().and_then(read_preview).unwrap_or_default(),
            seq: event.seq,
            expires_at: Timestamp(
                event.time.0.saturating_add(timeout_nanos.try_into().unwrap_or(i64::MAX)),
            ),
            pid: event.process.map(|process| process.pid),
            process_command: model.list_exec_chain(event).pop().map(|(_, _, command)| command),
            call_id: call_id.map(Into::into),
            call_text: call.map(|call| format!("{}: {}", call.tool, format_call_subject(call))),
        }
    }

    /// Returns a label and a text for each fact. The body comes last, and each of its lines is a
    /// field that starts with `│`, so that it cannot imitate another field.
    pub fn list_fields(&self) -> Vec<(&'static str, String)> {
        let request = &self.request;
        // The fields that decide the answer must fit one screen, whatever the sandbox sends.
        let url = redact_and_truncate(&request.url, MAX_COMMAND_LENGTH);
        let mut fields = vec![("request", format!("{} {url}", request.method))];
        if !request.method_overrides.is_empty() {
            let methods = request.method_overrides.join(", ");
            fields.push(("warning", format!("it overrides its method with {methods}")));
        }
        if request.websocket {
            fields.push(("warning", "it opens a WebSocket, whose messages are not held".into()));
        }
        let mut ref_updates = list_ref_updates(request, &self.body_preview);
        ref_updates
            .sort_by_key(|update| update.starts_with("creates") || update.starts_with("moves"));
        fields.extend(ref_updates.into_iter().map(|update| ("push", update)));
        let command = self.process_command.as_ref().or(request.program.as_ref());
        let command =
            redact_and_truncate(command.map_or("unknown", String::as_str), MAX_COMMAND_LENGTH);
        let pid = self.pid.map_or_default(|pid| format!("pid {pid}: "));
        fields.push(("process", format!("{pid}{command}")));
        let call_text = self.call_text.as_deref().unwrap_or("none in the trace so far");
        fields.push(("tool call", redact_and_truncate(call_text, MAX_COMMAND_LENGTH).into()));
        let rule = if request.unlisted { "no rule covers this request" } else { &request.rule };
        fields.push(("rule", rule.into()));
        if !request.credentials.is_empty() {
            fields.push(("credential", request.credentials.join(", ")));
        }
        let scope = redact_and_truncate(&request.always_scope, MAX_COMMAND_LENGTH);
        fields.push(("always", format!("{scope}, with any query and body, until the run ends")));
        if url != redact(&request.url) {
            fields.push(("full URL", redact_and_truncate(&request.url, MAX_URL_LENGTH).into()));
        }
        // The packfile after a push's commands is compressed, and would only fill the screen.
        let pack_offset = (self.body_preview.windows(8).position(|bytes| bytes == b"0000PACK"))
            .filter(|_| is_git_push(request));
        let preview =
            &self.body_preview[..pack_offset.map_or(self.body_preview.len(), |offset| offset + 8)];
        fields.extend(format_body(request, preview).into_iter().map(|line| ("body", line)));
        fields
    }
}

/// Returns the size of the body, and then the lines of its preview.
fn format_body(request: &HeldRequest, preview: &[u8]) -> Vec<String> {
    if request.body_size == 0 {
        return vec!["none".into()];
    }
    let size = format_count(request.body_size, "byte");
    let mut lines =
        vec![if request.preview_truncated { format!("{size}, starting with") } else { size }];
    // Each invalid sequence becomes one U+FFFD, so that binary data cannot hide the text after it.
    let text = String::from_utf8_lossy(preview);
    lines.extend(redact(&text).lines().map(|line| format!("│ {line}")));
    lines
}

fn is_git_push(request: &HeldRequest) -> bool {
    request.path.ends_with("/git-receive-pack")
}

/// Describes the commands at the start of a git push, which are in git's pkt-line format.
fn list_ref_updates(request: &HeldRequest, preview: &[u8]) -> Vec<String> {
    let mut updates = Vec::new();
    if !is_git_push(request) {
        return updates;
    }
    let mut remainder = preview;
    while !remainder.is_empty() && !remainder.starts_with(b"0000") {
        let Some((line, rest)) = split_packet(remainder) else { break };
        remainder = rest;
        let command = String::from_utf8_lossy(line);
        let words: Vec<_> =
            command.split('\0').next().unwrap_or_default().trim_end().split(' ').collect();
        let is_null = |hash: &str| hash.bytes().all(|byte| byte == b'0');
        let shorten = |hash: &str| hash.chars().take(SHORT_HASH_LENGTH).collect::<String>();
        updates.push(match words[..] {
            ["shallow", _] => continue,
            [_, new, name] if is_null(new) => format!("DELETES {name}"),
            [old, new, name] if is_null(old) => format!("creates {name} at {}", shorten(new)),
            [old, new, name] => format!("moves {name} from {} to {}", shorten(old), shorten(new)),
            _ => "an unrecognized command".into(),
        });
    }
    if !remainder.starts_with(b"0000") && request.body_size > 0 {
        updates.push("and possibly more refs, which the preview does not show".into());
    }
    updates
}

/// Returns the payload of the first pkt-line of `bytes`, and the bytes after it.
fn split_packet(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = usize::from_str_radix(str::from_utf8(bytes.get(..4)?).ok()?, 16).ok()?;
    Some((bytes.get(4..length)?, bytes.get(length..)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn create_push(body: &[u8]) -> HeldRequest {
        HeldRequest {
            path: "/app.git/git-receive-pack".into(),
            body_size: body.len() as u64,
            ..HeldRequest::default()
        }
    }

    #[test]
    fn push_lists_each_ref_and_admits_a_truncated_list() {
        let [null, old, new] = ["0", "a", "b"].map(|digit| digit.repeat(40));
        let commands = [
            format!("{old} {new} refs/heads/main\0 report-status"),
            format!("{null} {new} refs/tags/v1"),
            format!("{old} {null} refs/heads/old\n"),
        ];
        let body = commands.map(|line| format!("{:04x}{line}", line.len() + 4)).concat();
        let list_updates =
            |body: &str| list_ref_updates(&create_push(body.as_bytes()), body.as_bytes());
        let expected = [
            "moves refs/heads/main from aaaaaaaaaa to bbbbbbbbbb",
            "creates refs/tags/v1 at bbbbbbbbbb",
            "DELETES refs/heads/old",
        ];
        assert_eq!(list_updates(&format!("{body}0000PACK")), expected);
        let updates = list_updates(&body[..body.len() - 3]);
        assert!(updates[..2] == expected[..2] && updates[2].contains("possibly more refs"));
    }

    #[test]
    fn tokens_in_the_url_and_the_body_are_masked() {
        let token = format!("ghp_{}", "k3Zq9X".repeat(6));
        let url = format!("https://api.test/?key={token}");
        let prompt = ApprovalPrompt {
            request: HeldRequest { url, ..create_push(token.as_bytes()) },
            body_preview: token.clone().into(),
            seq: 0,
            expires_at: Timestamp(0),
            pid: None,
            process_command: Some(format!("curl -d {token}")),
            call_id: None,
            call_text: Some(format!("Bash: curl -d {token}")),
        };
        let text = format!("{:?}", prompt.list_fields());
        assert!(text.contains("api.test/?key=") && !text.contains(&token), "{text}");
    }

    proptest! {
        #[test]
        fn each_line_of_a_body_is_marked(body in "(00[0-9a-f]{2}|[ -~\n\0é]){1,80}") {
            let request = create_push(body.as_bytes());
            list_ref_updates(&request, body.as_bytes());
            let lines = format_body(&request, body.as_bytes());
            prop_assert!(lines[1..].iter().all(|line| line.starts_with('│') && !line.contains('\n')));
        }
    }
}
