//! Translates an action to each agent's native tool, or to a shell command if it has none.

use serde_json::json;

use super::native_tools::{self, ToolInvocation};
use super::script::Action::{
    self, Background, Delegate, Delete, Edit, Fetch, Glob, Mcp, Read, Search, Shell, TimedOut,
    WebSearch, Write,
};

#[derive(Clone, Copy)]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    OpenCode,
    Mini,
    Pi,
    Copilot,
    Qwen,
}

impl Agent {
    pub const ALL: [Self; 8] = [
        Self::Claude,
        Self::Codex,
        Self::Gemini,
        Self::OpenCode,
        Self::Mini,
        Self::Pi,
        Self::Copilot,
        Self::Qwen,
    ];

    pub fn preset(self) -> &'static str {
        ["claude", "codex", "gemini", "opencode", "mini-swe-agent", "pi", "copilot", "qwen"]
            [self as usize]
    }

    /// Returns the tool calls of one model response.
    pub fn build_invocations(self, actions: &[Action]) -> Vec<ToolInvocation> {
        let build_invocation = |action: &Action| {
            self.build_native_invocation(*action)
                .unwrap_or_else(|| self.build_shell_invocation(&format_shell_command(*action)))
        };
        let tools = actions.iter().map(build_invocation).collect();
        match (self, actions) {
            (Self::Codex, [Delegate(_)]) => tools,
            (Self::Codex, _) => vec![wrap_in_javascript(&tools)],
            _ => tools,
        }
    }

    pub fn build_native_invocation(self, action: Action) -> Option<ToolInvocation> {
        match self {
            Self::Claude => native_tools::build_claude_invocation(action),
            Self::Codex => native_tools::build_codex_invocation(action),
            Self::Gemini => native_tools::build_gemini_invocation(action),
            Self::OpenCode => native_tools::build_opencode_invocation(action),
            Self::Mini => None,
            Self::Pi => native_tools::build_pi_invocation(action),
            Self::Copilot => native_tools::build_copilot_invocation(action),
            Self::Qwen => native_tools::build_qwen_invocation(action),
        }
    }

    fn build_shell_invocation(self, command: &str) -> ToolInvocation {
        match self {
            Self::Claude => ("Bash", json!({"command": command})),
            // After the default of 10 seconds, a slow command would overlap with the next call.
            Self::Codex => ("exec_command", json!({"cmd": command, "yield_time_ms": 30_000})),
            Self::Gemini | Self::Qwen => ("run_shell_command", json!({"command": command})),
            Self::OpenCode | Self::Mini | Self::Pi => ("bash", json!({"command": command})),
            Self::Copilot => ("bash", json!({"command": command, "description": "Run"})),
        }
    }

    /// Returns the text that the agent shows when it accepts a prompt, and the keys that submit the
    /// prompt.
    pub fn get_ready_text_and_submit_keys(self) -> (&'static str, &'static str) {
        match self {
            Self::Claude => ("bypass permissions on", "\r"),
            Self::Codex => ("/workspace", "\r"),
            Self::Pi | Self::Copilot => ("/workspace", "\r"),
            Self::Gemini | Self::Qwen => ("Type your message", "\r"),
            Self::OpenCode => ("Ask anything", "\r"),
            Self::Mini => ("What do you want to do?", "\x1b\r"),
        }
    }

    /// Returns the call that loads the tool for `actions`, if that must precede them.
    pub fn build_tool_search_invocation(self, actions: &[Action]) -> Option<ToolInvocation> {
        let (Self::Qwen, [action]) = (self, actions) else { return None };
        let (name, _) = native_tools::build_qwen_deferred_invocation(*action)?;
        Some(("tool_search", json!({"query": format!("select:{name}")})))
    }

    /// Returns the call that waits for a subagent, if the call that starts it does not block.
    pub fn build_wait_invocation(self) -> Option<ToolInvocation> {
        matches!(self, Self::Codex)
            .then(|| ("collaboration.wait_agent", json!({"timeout_ms": 300_000})))
    }

    /// Returns the calls that must accompany the final message.
    pub fn build_final_invocations(self) -> Vec<ToolInvocation> {
        let build_submit_invocation =
            || self.build_shell_invocation("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT");
        matches!(self, Self::Mini).then(build_submit_invocation).into_iter().collect()
    }

    /// Returns the call that returns a subagent's result, if a plain message does not.
    pub fn build_report_invocation(self, text: &str) -> Option<ToolInvocation> {
        matches!(self, Self::Gemini)
            .then(|| ("complete_task", json!({"result": {"response": text}})))
    }
}

/// Wraps `tools` in a script, because Codex exposes one tool, which runs JavaScript that calls the
/// others.
fn wrap_in_javascript(tools: &[ToolInvocation]) -> ToolInvocation {
    let calls = Vec::from_iter(tools.iter().map(|(name, input)| format!("tools.{name}({input})")));
    let source = match &calls[..] {
        [call] => format!("text(await {call});"),
        calls => {
            format!("(await Promise.all([{}])).forEach(result => text(result));", calls.join(", "))
        }
    };
    ("exec", source.into())
}

fn format_shell_command(action: Action) -> String {
    match action {
        Shell(command) => command.into(),
        TimedOut(command) => format!("timeout 2 {command}"),
        Background(command) => format!("nohup {command} > /tmp/job.log 2>&1 &"),
        Write(path, text) => format!("cat <<'EOF' > {path}\n{text}EOF"),
        Edit(path, old, new) => format!("sed -i 's|^{old}$|{new}|' {path}"),
        Delete(path) => format!("rm {path}"),
        Read(path) => format!("nl -ba {path} | sed -n '1,200p'"),
        Search(pattern) => format!("grep -rn '{pattern}' --include='*.py' ."),
        Glob(pattern) => format!("find . -name '{pattern}' -not -path './.git/*'"),
        Fetch(url) => format!("curl -fsS {url}"),
        Delegate(_) | Mcp(_) | WebSearch(_) => unreachable!("the action has no shell command"),
    }
}
