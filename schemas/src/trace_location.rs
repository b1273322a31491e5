//! Where known agents store their traces.

/// One kind of trace file. An agent's settings can move its data directory, but not the layout in it.
pub struct TraceLocation {
    /// The default data directory, relative to the home directory.
    pub default_directory: Option<&'static str>,
    /// A glob pattern, relative to the data directory.
    pub pattern: &'static str,
    /// Identifies a file outside `default_directory`, if `pattern` alone is not specific enough.
    pub signature: TraceSignature,
}

/// A condition on the first bytes of a file.
#[derive(Clone, Copy)]
pub enum TraceSignature {
    Any,
    /// Leading whitespace is ignored.
    StartsWith(&'static str),
    ContainsAny(&'static [&'static str]),
}

impl TraceLocation {
    const fn new(default_directory: &'static str, pattern: &'static str) -> Self {
        Self { default_directory: Some(default_directory), pattern, signature: TraceSignature::Any }
    }

    const fn without_default(pattern: &'static str) -> Self {
        Self { default_directory: None, pattern, signature: TraceSignature::Any }
    }

    const fn with_signature(self, signature: TraceSignature) -> Self {
        Self { signature, ..self }
    }

    /// Returns the absolute glob pattern of the default location in `home_directory`.
    pub fn format_default_pattern(&self, home_directory: &str) -> Option<String> {
        Some(format!("{home_directory}/{}/{}", self.default_directory?, self.pattern))
    }
}

impl TraceSignature {
    pub fn matches_prefix(self, file_prefix: &str) -> bool {
        match self {
            Self::Any => true,
            Self::StartsWith(text) => file_prefix.trim_start().starts_with(text),
            Self::ContainsAny(texts) => texts.iter().any(|text| file_prefix.contains(text)),
        }
    }
}

/// Claude Code and Qwen Code.
const SESSION_RECORD: TraceSignature = TraceSignature::ContainsAny(&[
    r#""sessionId""#,
    r#""parentUuid""#,
    r#""messageId""#,
    r#""leafUuid""#,
    r#""tool_use""#,
]);
const AIDER_HEADER: TraceSignature = TraceSignature::StartsWith("# aider chat started at ");
const DROID_HEADER: TraceSignature = TraceSignature::ContainsAny(&[r#""session_start""#]);
const GOOSE_HEADER: TraceSignature = TraceSignature::StartsWith(r#"{"working_dir":"#);
const MINI_SWE_AGENT_INFO: TraceSignature =
    TraceSignature::ContainsAny(&[r#""instance_cost":"#, r#""mini_version":"#]);
const PI_HEADER: TraceSignature = TraceSignature::StartsWith(r#"{"type":"session","#);

/// The first entry that matches a file determines its data directory, so the entries for files that
/// an option can give any name are last.
pub const TRACE_LOCATIONS: &[TraceLocation] = &[
    TraceLocation::new(".claude", "projects/*/*.jsonl").with_signature(SESSION_RECORD),
    TraceLocation::new(".claude", "projects/*/*/subagents/*.jsonl").with_signature(SESSION_RECORD),
    TraceLocation::new(".codex", "sessions/*/*/*/rollout-*.jsonl"),
    TraceLocation::new(".codex", "sessions/*/*/*/rollout-*.jsonl.zst"),
    TraceLocation::new(".config/mini-swe-agent", "*.traj.json"),
    TraceLocation::new(".copilot", "session-state/*.jsonl"),
    TraceLocation::new(".copilot", "session-state/*/events.jsonl"),
    TraceLocation::new(".cursor", "projects/*/agent-transcripts/*.jsonl"),
    TraceLocation::new(".cursor", "projects/*/agent-transcripts/*/*.jsonl"),
    TraceLocation::new(".cursor", "projects/*/agent-transcripts/*/subagents/*.jsonl"),
    TraceLocation::new(".factory", "sessions/*.jsonl").with_signature(DROID_HEADER),
    TraceLocation::new(".factory", "sessions/*/*.jsonl").with_signature(DROID_HEADER),
    TraceLocation::new(".gemini", "tmp/*/chats/session-*.json"),
    TraceLocation::new(".gemini", "tmp/*/chats/session-*.jsonl"),
    TraceLocation::new(".gemini", "tmp/*/chats/*/*.jsonl"),
    TraceLocation::new(".kimi", "sessions/*/*/wire.jsonl"),
    TraceLocation::new(".kimi", "sessions/*/*/subagents/*/wire.jsonl"),
    TraceLocation::new(".kimi-code", "sessions/*/*/agents/*/wire.jsonl"),
    TraceLocation::new(".local/share", "goose/sessions/*.jsonl").with_signature(GOOSE_HEADER),
    TraceLocation::new(".local/share", "goose/sessions/sessions.db"),
    TraceLocation::new(".local/share", "goose/sessions/sessions.db-wal"),
    // The layout under GOOSE_PATH_ROOT.
    TraceLocation::without_default("data/sessions/sessions.db"),
    TraceLocation::without_default("data/sessions/sessions.db-wal"),
    TraceLocation::new(".local/share/opencode", "opencode*.db"),
    TraceLocation::new(".local/share/opencode", "opencode*.db-wal"),
    TraceLocation::new(".local/share/opencode", "storage/part/*/*.json"),
    TraceLocation::new(".openhands/conversations", "*/events/event-*.json"),
    TraceLocation::new(".openhands", "sessions/*/events/*.json"),
    TraceLocation::new(".pi/agent", "sessions/*/*.jsonl").with_signature(PI_HEADER),
    TraceLocation::new(".qwen", "projects/*/chats/*.jsonl").with_signature(SESSION_RECORD),
    TraceLocation::new(".qwen", "projects/*/subagents/*/*.jsonl").with_signature(SESSION_RECORD),
    TraceLocation::without_default("*.traj"),
    TraceLocation::without_default("*.json").with_signature(MINI_SWE_AGENT_INFO),
    TraceLocation::without_default("*.jsonl").with_signature(PI_HEADER),
    TraceLocation::without_default("*.md").with_signature(AIDER_HEADER),
];
