//! Each agent's own tool for an action. `None` means that the agent has no such tool.

use serde_json::{Value, json};

use super::script::Action::{
    self, Background, Delegate, Delete, Edit, Fetch, Glob, Mcp, Read, Search, Shell, TimedOut,
    WebSearch, Write,
};
use super::script::McpCall;

pub type ToolInvocation = (&'static str, Value);

/// `name_format` has the placeholders `SERVER` and `TOOL`.
fn build_mcp_invocation(name_format: &str, call: McpCall) -> ToolInvocation {
    let name = name_format.replace("SERVER", call.server).replace("TOOL", call.tool);
    (name.leak(), json!({"item": call.item}))
}

fn get_workspace_path(path: &str) -> String {
    format!("/workspace/{path}")
}

pub fn build_claude_invocation(action: Action) -> Option<ToolInvocation> {
    Some(match action {
        TimedOut(command) => ("Bash", json!({"command": command, "timeout": 2000})),
        Background(command) => ("Bash", json!({"command": command, "run_in_background": true})),
        Write(path, text) => {
            ("Write", json!({"file_path": get_workspace_path(path), "content": text}))
        }
        Edit(path, old, new) => (
            "Edit",
            json!({"file_path": get_workspace_path(path), "old_string": old, "new_string": new}),
        ),
        Read(path) => ("Read", json!({"file_path": get_workspace_path(path)})),
        Delegate(script) => (
            "Agent",
            json!({"description": "Investigate", "prompt": script.prompt, "subagent_type": "general-purpose", "run_in_background": false}),
        ),
        Fetch(url) => ("WebFetch", json!({"url": url, "prompt": "Quote"})),
        WebSearch(query) => ("WebSearch", json!({"query": query})),
        Mcp(call) => build_mcp_invocation("mcp__SERVER__TOOL", call),
        Shell(_) | Delete(_) | Search(_) | Glob(_) => return None,
    })
}

pub fn build_codex_invocation(action: Action) -> Option<ToolInvocation> {
    let build_patch =
        |body| ("apply_patch", format!("*** Begin Patch\n{body}*** End Patch\n").into());
    Some(match action {
        Background(command) => ("exec_command", json!({"cmd": command, "yield_time_ms": 500})),
        Write(path, text) => build_patch(format!(
            "*** Add File: {path}\n+{}\n",
            text.trim_end().replace('\n', "\n+")
        )),
        Edit(path, old, new) => {
            build_patch(format!("*** Update File: {path}\n@@\n-{old}\n+{new}\n"))
        }
        Delete(path) => build_patch(format!("*** Delete File: {path}\n")),
        Search(pattern) => ("exec_command", json!({"cmd": format!("rg -n '{pattern}' .")})),
        Glob(pattern) => ("exec_command", json!({"cmd": format!("rg --files -g '{pattern}'")})),
        Delegate(script) => (
            "collaboration.spawn_agent",
            json!({"task_name": "investigate", "message": script.prompt, "fork_turns": "none"}),
        ),
        WebSearch(query) => ("web__run", json!({"search_query": [{"q": query}]})),
        Mcp(call) => build_mcp_invocation("mcp__SERVER__TOOL", call),
        Shell(_) | TimedOut(_) | Read(_) | Fetch(_) => return None,
    })
}

pub fn build_gemini_invocation(action: Action) -> Option<ToolInvocation> {
    Some(match action {
        Background(command) => {
            ("run_shell_command", json!({"command": command, "is_background": true}))
        }
        Write(path, text) => ("write_file", json!({"file_path": path, "content": text})),
        Edit(path, old, new) => (
            "replace",
            json!({"file_path": path, "old_string": old, "new_string": new, "instruction": "Correct this line"}),
        ),
        Read(path) => ("read_file", json!({"file_path": path})),
        Search(pattern) => ("grep_search", json!({"pattern": pattern})),
        Glob(pattern) => ("glob", json!({"pattern": format!("**/{pattern}")})),
        Delegate(script) => {
            ("invoke_agent", json!({"agent_name": "generalist", "prompt": script.prompt}))
        }
        Fetch(url) => ("web_fetch", json!({"url": url})),
        WebSearch(query) => ("google_web_search", json!({"query": query})),
        Mcp(call) => build_mcp_invocation("mcp_SERVER_TOOL", call),
        Shell(_) | TimedOut(_) | Delete(_) => return None,
    })
}

pub fn build_opencode_invocation(action: Action) -> Option<ToolInvocation> {
    Some(match action {
        TimedOut(command) => ("bash", json!({"command": command, "timeout": 2000})),
        Write(path, text) => {
            ("write", json!({"filePath": get_workspace_path(path), "content": text}))
        }
        Edit(path, old, new) => (
            "edit",
            json!({"filePath": get_workspace_path(path), "oldString": old, "newString": new}),
        ),
        Read(path) => ("read", json!({"filePath": get_workspace_path(path)})),
        Search(pattern) => ("grep", json!({"pattern": pattern})),
        Glob(pattern) => ("glob", json!({"pattern": format!("**/{pattern}")})),
        Delegate(script) => (
            "task",
            json!({"description": "Investigate", "prompt": script.prompt, "subagent_type": "general"}),
        ),
        Fetch(url) => ("webfetch", json!({"url": url, "format": "text"})),
        Mcp(call) => build_mcp_invocation("SERVER_TOOL", call),
        Shell(_) | Background(_) | Delete(_) | WebSearch(_) => return None,
    })
}

pub fn build_pi_invocation(action: Action) -> Option<ToolInvocation> {
    Some(match action {
        TimedOut(command) => ("bash", json!({"command": command, "timeout": 2})),
        Write(path, text) => ("write", json!({"path": path, "content": text})),
        Edit(path, old, new) => {
            ("edit", json!({"path": path, "edits": [{"oldText": old, "newText": new}]}))
        }
        Read(path) => ("read", json!({"path": path})),
        // By default, only a script can call an MCP tool.
        Mcp(call) => {
            let (tool, input) = build_mcp_invocation("mcp__SERVER__TOOL", call);
            ("codemode", json!({"code": format!("text(await tools.{tool}({input}));")}))
        }
        Shell(_) | Background(_) | Delete(_) | Search(_) | Glob(_) | Fetch(_) | WebSearch(_)
        | Delegate(_) => return None,
    })
}

pub fn build_copilot_invocation(action: Action) -> Option<ToolInvocation> {
    Some(match action {
        Background(command) => {
            ("bash", json!({"command": command, "description": "Start", "mode": "async"}))
        }
        Write(path, text) => {
            ("create", json!({"path": get_workspace_path(path), "file_text": text}))
        }
        Edit(path, old, new) => {
            ("edit", json!({"path": get_workspace_path(path), "old_str": old, "new_str": new}))
        }
        Read(path) => ("view", json!({"path": get_workspace_path(path)})),
        Search(pattern) => ("grep", json!({"pattern": pattern, "output_mode": "content"})),
        Glob(pattern) => ("glob", json!({"pattern": format!("**/{pattern}")})),
        Fetch(url) => ("web_fetch", json!({"url": url})),
        Mcp(call) => build_mcp_invocation("SERVER-TOOL", call),
        Delegate(script) => (
            "task",
            json!({"name": "investigate", "description": "Investigate", "prompt": script.prompt, "agent_type": "general-purpose"}),
        ),
        Shell(_) | TimedOut(_) | Delete(_) | WebSearch(_) => return None,
    })
}

pub fn build_qwen_invocation(action: Action) -> Option<ToolInvocation> {
    Some(match action {
        TimedOut(command) => ("run_shell_command", json!({"command": command, "timeout": 2000})),
        Background(command) => {
            ("run_shell_command", json!({"command": command, "is_background": true}))
        }
        Write(path, text) => {
            ("write_file", json!({"file_path": get_workspace_path(path), "content": text}))
        }
        Edit(path, old, new) => (
            "edit",
            json!({"file_path": get_workspace_path(path), "old_string": old, "new_string": new}),
        ),
        Read(path) => ("read_file", json!({"file_path": get_workspace_path(path)})),
        Search(pattern) => ("grep_search", json!({"pattern": pattern})),
        Glob(pattern) => ("glob", json!({"pattern": format!("**/{pattern}")})),
        Fetch(_) | Mcp(_) | Delegate(_) => {
            let (name, arguments) = build_qwen_deferred_invocation(action)?;
            ("tool_call", json!({"name": name, "arguments": arguments}))
        }
        Shell(_) | Delete(_) | WebSearch(_) => return None,
    })
}

/// Qwen Code does not declare these tools. The model finds one with `tool_search`, and calls it
/// through `tool_call`.
pub fn build_qwen_deferred_invocation(action: Action) -> Option<ToolInvocation> {
    Some(match action {
        Fetch(url) => ("web_fetch", json!({"url": url, "prompt": "Quote"})),
        Mcp(call) => build_mcp_invocation("mcp__SERVER__TOOL", call),
        Delegate(script) => (
            "agent",
            json!({"description": "Investigate", "prompt": script.prompt, "subagent_type": "general-purpose", "run_in_background": false}),
        ),
        _ => return None,
    })
}
