//! The sandbox and checkpoint tools. The model reads the doc comments on their arguments.

use std::num::NonZeroU32;
use std::time::Duration;

use alibi_engine::{Exec, Fork, Task, TaskReport, compute_default_parallelism};
use alibi_schemas::text::{escape_control_characters, is_control_character};
use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::client_state::ClientState;
use crate::tool::{ContinuePredicate, ToolDefinition, ToolRequest, seconds_to_duration};

const MAX_TASK_COUNT: usize = 100;
const MAX_LISTED_PROCESS_COUNT: usize = 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

pub fn list_definitions() -> Vec<ToolDefinition> {
    vec![
        CreateSandboxRequest::build_definition(),
        RunCommandRequest::build_definition(),
        PutFileRequest::build_definition(),
        GetArtifactRequest::build_definition(),
        DestroySandboxRequest::build_definition(),
        CreateCheckpointRequest::build_definition(),
        ForkRequest::build_definition(),
        DeleteCheckpointRequest::build_definition(),
        ListResourcesRequest::build_definition(),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CreateSandboxRequest {
    /// The sandbox is destroyed after this many seconds. The default and maximum is the server's limit.
    lifetime_seconds: Option<NonZeroU32>,
    /// Start as a clone of the checkpoint with this id.
    checkpoint: Option<String>,
}

impl ToolRequest for CreateSandboxRequest {
    const NAME: &str = "create_sandbox";
    const DESCRIPTION: &str =
        "Start a Linux microVM with the project in /workspace, and return its id.";

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        let requested_lifetime = self.lifetime_seconds.map(seconds_to_duration);
        let (id, lifetime) =
            state.create_sandbox(self.checkpoint.as_deref(), requested_lifetime)?;
        Ok(json!({"sandbox": id, "lifetime_seconds": lifetime.as_secs()}))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunCommandRequest {
    /// The id from `create_sandbox`.
    sandbox: String,
    /// A script for `sh -c`. The default is the manifest's command.
    command: Option<String>,
    /// The working directory. The default is /workspace.
    cwd: Option<String>,
    /// The command's standard input.
    #[serde(default)]
    stdin: String,
    /// The command is killed after this many seconds. The default is 300.
    timeout_seconds: Option<NonZeroU32>,
}

impl ToolRequest for RunCommandRequest {
    const NAME: &str = "run";
    const DESCRIPTION: &str = "Run a command in a sandbox, and return its exit code and the start and end of its \
        output. Files and background processes persist between calls; shell variables do not.";
    const REDACTS_RESULT: bool = false;

    fn handle_request(
        self,
        state: &ClientState,
        should_continue: ContinuePredicate<'_>,
    ) -> Result<Value> {
        let exec = Exec {
            command: self.command,
            cwd: self.cwd,
            input: self.stdin.into(),
            timeout: Some(self.timeout_seconds.map_or(DEFAULT_TIMEOUT, seconds_to_duration)),
            max_output_bytes: state.config.limits.max_output_bytes as usize,
        };
        let result =
            state.attach_sandbox(&self.sandbox)?.exec_while(exec, None, should_continue)?;
        Ok(json!({
            "exit_code": result.exit.shell_status(),
            "timed_out": result.timed_out,
            "stdout": result.stdout.to_string(),
            "stderr": result.stderr.to_string(),
            "omitted_bytes": result.stdout.omitted_bytes + result.stderr.omitted_bytes,
        }))
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum ContentEncoding {
    #[default]
    Text,
    Base64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PutFileRequest {
    /// The id from `create_sandbox`.
    sandbox: String,
    /// Absolute, or relative to /workspace. Missing parent directories are created.
    path: String,
    content: String,
    #[serde(default)]
    encoding: ContentEncoding,
    #[serde(default)]
    executable: bool,
}

impl ToolRequest for PutFileRequest {
    const NAME: &str = "put_file";
    const DESCRIPTION: &str =
        "Write a file in a sandbox, at a path that the manifest makes writable.";

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        let content = match self.encoding {
            ContentEncoding::Text => self.content.into_bytes(),
            ContentEncoding::Base64 => {
                BASE64_STANDARD.decode(self.content).context("the content is not base64")?
            }
        };
        state.attach_sandbox(&self.sandbox)?.put(&self.path, &content, self.executable)?;
        Ok(json!({"bytes": content.len()}))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GetArtifactRequest {
    /// The id from `create_sandbox`.
    sandbox: String,
    /// Absolute, or relative to /workspace.
    path: String,
}

impl ToolRequest for GetArtifactRequest {
    const NAME: &str = "get_artifact";
    const DESCRIPTION: &str = "Read a file that the manifest lists as an artifact, or one in a directory that it \
        lists. Content that is not plain text is returned as base64.";
    const IS_READ_ONLY: bool = true;
    const REDACTS_RESULT: bool = false;

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        let max_bytes = state.config.limits.max_artifact_bytes;
        let bytes = state.attach_sandbox(&self.sandbox)?.get(&self.path, max_bytes)?;
        let (encoding, content) = match str::from_utf8(&bytes) {
            Ok(text) if is_plain_text(text) => (ContentEncoding::Text, text.into()),
            _ => (ContentEncoding::Base64, BASE64_STANDARD.encode(&bytes)),
        };
        Ok(json!({"bytes": bytes.len(), "encoding": encoding, "content": content}))
    }
}

/// Returns whether `text` has no control characters other than line breaks and tabs.
fn is_plain_text(text: &str) -> bool {
    !text
        .replace("\r\n", "")
        .contains(|character| is_control_character(character) && !matches!(character, '\n' | '\t'))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DestroySandboxRequest {
    /// The id from `create_sandbox`.
    sandbox: String,
    /// A summary of your work and its outcome, as you would report it to the user. It is checked against the recording.
    summary: Option<String>,
}

impl ToolRequest for DestroySandboxRequest {
    const NAME: &str = "destroy_sandbox";
    const DESCRIPTION: &str =
        "Stop a sandbox. Its file changes and artifacts stay in its recording, for the user.";

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        let end = state.attach_sandbox(&self.sandbox)?.destroy(self.summary)?;
        Ok(
            json!({"cause": end.cause, "detail": end.detail.as_deref().map(escape_control_characters)}),
        )
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CreateCheckpointRequest {
    /// The id from `create_sandbox`.
    sandbox: String,
}

impl ToolRequest for CreateCheckpointRequest {
    const NAME: &str = "checkpoint";
    const DESCRIPTION: &str = "Save a sandbox's memory and disk as a checkpoint to clone. The sandbox keeps running. \
        The returned processes run in each clone, all with the same random number generator state.";

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        let checkpoint = state.create_checkpoint(&self.sandbox)?;
        let mut processes = Vec::new();
        for process in
            checkpoint.description.inventory.processes.iter().take(MAX_LISTED_PROCESS_COUNT)
        {
            processes.push(json!({
                "pid": process.pid,
                "program": escape_control_characters(&process.inherited.exe),
                "random_state": process.inherited.random_state,
            }));
        }
        Ok(json!({"checkpoint": checkpoint.id(), "processes": processes}))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ForkRequest {
    /// The id from `checkpoint` or `list`.
    checkpoint: String,
    /// One task for each clone, up to 100.
    tasks: Vec<ForkTask>,
    /// The working directory for patches and commands. The default is /workspace.
    cwd: Option<String>,
    /// Each command is killed after this many seconds. The default is 300.
    timeout_seconds: Option<NonZeroU32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct ForkTask {
    /// A unified diff, applied with -p1 before the command.
    patch: Option<String>,
    /// A script for `sh -c`. The default is the manifest's command.
    command: Option<String>,
}

impl ToolRequest for ForkRequest {
    const NAME: &str = "fork";
    const DESCRIPTION: &str = "Run each of several patches or commands in a new clone of a checkpoint, and return \
        each result. The clones are then destroyed. They share the output limit of one call.";

    fn handle_request(
        self,
        state: &ClientState,
        should_continue: ContinuePredicate<'_>,
    ) -> Result<Value> {
        ensure!(
            (1..=MAX_TASK_COUNT).contains(&self.tasks.len()),
            "`tasks` must have from 1 to {MAX_TASK_COUNT} tasks"
        );
        let exec = Exec {
            cwd: self.cwd,
            timeout: Some(self.timeout_seconds.map_or(DEFAULT_TIMEOUT, seconds_to_duration)),
            max_output_bytes: state.config.limits.max_output_bytes as usize / self.tasks.len(),
            ..Exec::default()
        };
        let mut tasks = Vec::new();
        for ForkTask { patch, command } in self.tasks {
            tasks.push(Task {
                patch: patch.map(Into::into),
                exec: Exec { command, ..exec.clone() },
            });
        }
        let request = &state.build_clone_request(&self.checkpoint)?;
        let permit = state.acquire_permit(compute_default_parallelism(request))?;
        let fork = Fork {
            home: &state.config.home,
            request,
            parallel: permit.sandbox_count,
            goes_on: should_continue,
            done: &|_| (),
        };
        let outcomes = fork.run(&tasks)?;
        let reports: Vec<_> = outcomes
            .iter()
            .map(|outcome| TaskReport::from_outcome(outcome, String::new()))
            .collect();
        Ok(json!({"results": reports}))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DeleteCheckpointRequest {
    /// The id from `checkpoint` or `list`.
    checkpoint: String,
}

impl ToolRequest for DeleteCheckpointRequest {
    const NAME: &str = "delete_checkpoint";
    const DESCRIPTION: &str =
        "Delete a checkpoint that you created. Its running clones are not affected.";

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        state.delete_checkpoint(&self.checkpoint)?;
        Ok(json!({"deleted": self.checkpoint}))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListResourcesRequest {}

impl ToolRequest for ListResourcesRequest {
    const NAME: &str = "list";
    const DESCRIPTION: &str = "List your live sandboxes, and the checkpoints that you can clone.";
    const IS_READ_ONLY: bool = true;

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        Ok(
            json!({"sandboxes": state.list_live_sandbox_ids(), "checkpoints": state.list_checkpoint_ids()}),
        )
    }
}
