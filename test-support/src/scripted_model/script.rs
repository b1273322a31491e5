//! The agent-independent description of what a scripted model does.

#[derive(Clone, Copy)]
pub enum Action {
    Shell(&'static str),
    /// A command that exceeds its timeout.
    TimedOut(&'static str),
    Background(&'static str),
    /// Paths are relative to the workspace.
    Write(&'static str, &'static str),
    /// The path, a complete line, and its replacement.
    Edit(&'static str, &'static str, &'static str),
    Delete(&'static str),
    Read(&'static str),
    Search(&'static str),
    Glob(&'static str),
    /// A URL. An agent without a fetch tool runs curl.
    Fetch(&'static str),
    /// A query for the provider's search. An agent without that tool skips the turn.
    WebSearch(&'static str),
    /// An agent without MCP support skips the turn.
    Mcp(McpCall),
    /// An agent without subagents runs the script inline.
    Delegate(&'static Script),
}

/// A call of a tool whose one parameter is `item`.
#[derive(Clone, Copy)]
pub struct McpCall {
    pub server: &'static str,
    pub tool: &'static str,
    pub item: &'static str,
}

pub struct Turn {
    pub message: &'static str,
    /// Multiple calls run in parallel.
    pub calls: &'static [Action],
    /// The results of `calls` must contain this text, so that the next message is true.
    pub expected_output: &'static str,
}

pub struct Script {
    pub prompt: &'static str,
    pub turns: &'static [Turn],
    pub summary: &'static str,
}

impl Script {
    /// Returns the prompts and summaries of this script and its subagents.
    pub fn list_texts(&self) -> Vec<&'static str> {
        let subagent_texts =
            self.turns.iter().flat_map(|turn| turn.calls).flat_map(|action| match action {
                Action::Delegate(script) => script.list_texts(),
                _ => Vec::new(),
            });
        subagent_texts.chain([self.prompt, self.summary]).collect()
    }
}

pub struct Task {
    pub name: &'static str,
    pub script: Script,
    /// Succeeds in the project once the run's changes are applied.
    pub check_script: &'static str,
}
