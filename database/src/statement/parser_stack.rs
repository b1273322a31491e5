//! Prevents a stack overflow when deeply nested SQL is parsed.

use std::thread;

/// libpg_query returns trees of up to 10,000 levels, which pg_query decodes with large stack frames.
const PARSER_STACK_BYTES: usize = 512 << 20;
/// A query with at most this many tokens cannot nest deeply enough to need the large stack.
const MAX_INLINE_TOKEN_COUNT: usize = 40;

/// Runs `parse`, whose input has at most `token_count` tokens, on a stack that is large enough.
/// Returns `None` if the thread for that cannot be spawned, or panics.
pub fn run_with_parser_stack<T: Send>(
    token_count: usize,
    parse: impl FnOnce() -> T + Send,
) -> Option<T> {
    if token_count <= MAX_INLINE_TOKEN_COUNT {
        return Some(parse());
    }
    thread::scope(|scope| {
        let parser_thread = thread::Builder::new()
            .stack_size(PARSER_STACK_BYTES)
            .spawn_scoped(scope, parse)
            .inspect_err(|error| tracing::warn!(%error, "cannot spawn the SQL parser thread"));
        parser_thread.ok()?.join().ok()
    })
}
