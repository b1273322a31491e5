//! Manifests that install and run known agents.

use std::env;
use std::sync::LazyLock;

const CLAUDE_SUBSCRIPTION: &str = include_str!("../presets/claude-subscription.toml");
/// The variable for the result of `claude setup-token`. Claude Code prefers it to a login.
const CLAUDE_TOKEN_VARIABLE: &str = "CLAUDE_CODE_OAUTH_TOKEN";

/// [`CLAUDE_SUBSCRIPTION`], with the token as its credential's source.
static CLAUDE_TOKEN_SUBSCRIPTION: LazyLock<String> = LazyLock::new(|| {
    let replace_login = |line: &str| match line.starts_with("login = ") {
        true => {
            format!("env = \"{CLAUDE_TOKEN_VARIABLE}\"  # generate it with `claude setup-token`\n")
        }
        false => format!("{line}\n"),
    };
    CLAUDE_SUBSCRIPTION.lines().map(replace_login).collect()
});

#[derive(Clone, Copy, Debug)]
pub struct Preset {
    pub name: &'static str,
    /// A one-line description.
    pub description: &'static str,
    /// The manifest text for API key authentication. Its command is interactive.
    pub text: &'static str,
    /// The manifest text for a subscription, if the agent supports it.
    pub subscription: Option<&'static str>,
    /// The non-interactive command. The task is appended as its last argument.
    pub headless_command: &'static [&'static str],
}

#[derive(Debug, thiserror::Error)]
#[error("the preset `{0}` does not support subscription authentication")]
pub struct NoSubscriptionError(&'static str);

pub const ALL: &[Preset] = &[
    Preset {
        name: "claude",
        description: "Claude Code, with Anthropic's API or a subscription",
        text: include_str!("../presets/claude.toml"),
        subscription: Some(CLAUDE_SUBSCRIPTION),
        headless_command: &["claude", "-p"],
    },
    Preset {
        name: "codex",
        description: "Codex CLI, with OpenAI's API or a ChatGPT login",
        text: include_str!("../presets/codex.toml"),
        subscription: Some(include_str!("../presets/codex-subscription.toml")),
        headless_command: &["codex", "exec"],
    },
    Preset {
        name: "gemini",
        description: "Gemini CLI, with the Gemini API or a Google login",
        text: include_str!("../presets/gemini.toml"),
        subscription: Some(include_str!("../presets/gemini-subscription.toml")),
        headless_command: &["gemini", "--yolo", "-p"],
    },
    Preset {
        name: "opencode",
        description: "OpenCode, with Anthropic's API",
        text: include_str!("../presets/opencode.toml"),
        subscription: None,
        headless_command: &["opencode", "run"],
    },
    Preset {
        name: "mini-swe-agent",
        description: "mini-swe-agent, with OpenAI's API",
        text: include_str!("../presets/mini-swe-agent.toml"),
        subscription: None,
        headless_command: &["mini", "-y", "--exit-immediately", "-t"],
    },
    Preset {
        name: "pi",
        description: "Pi, with Anthropic's API",
        text: include_str!("../presets/pi.toml"),
        subscription: None,
        headless_command: &["pi", "-p"],
    },
    Preset {
        name: "copilot",
        description: "GitHub Copilot CLI, with Anthropic's API or a Copilot plan",
        text: include_str!("../presets/copilot.toml"),
        subscription: Some(include_str!("../presets/copilot-subscription.toml")),
        headless_command: &["copilot", "-p"],
    },
    Preset {
        name: "qwen",
        description: "Qwen Code, with QwenCloud's API",
        text: include_str!("../presets/qwen.toml"),
        subscription: None,
        headless_command: &["qwen", "-p"],
    },
];

pub fn find_preset(name: &str) -> Option<&'static Preset> {
    ALL.iter().find(|preset| preset.name == name)
}

impl Preset {
    pub fn select_manifest(
        &self,
        has_subscription: bool,
    ) -> Result<&'static str, NoSubscriptionError> {
        let has_claude_token =
            || env::var_os(CLAUDE_TOKEN_VARIABLE).is_some_and(|token| !token.is_empty());
        match self.subscription {
            _ if !has_subscription => Ok(self.text),
            Some(CLAUDE_SUBSCRIPTION) if has_claude_token() => Ok(&CLAUDE_TOKEN_SUBSCRIPTION),
            subscription => subscription.ok_or(NoSubscriptionError(self.name)),
        }
    }
}
