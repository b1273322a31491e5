/// Selects what a parser keeps in memory. The default is what the diff needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// Whether to collect the reasoning and token counts of each model response.
    pub reads_turns: bool,
    /// Each tool output is truncated to this size, after its exit code has been parsed.
    pub max_output_bytes: Option<usize>,
    /// Each block of reasoning is truncated to this size.
    pub max_reasoning_bytes: Option<usize>,
}

impl ReadOptions {
    /// For a second pass over a trace whose items are already in memory.
    pub(crate) const TURNS_ONLY: Self =
        Self { reads_turns: true, max_output_bytes: Some(0), max_reasoning_bytes: None };
}
