//! Token counts, under the field names of every supported API and agent.

use alibi_schemas::TokenUsage;
use serde_json::Value;

use crate::json::parse_integer;

/// Counts that include every cached token, even beside a field of [`SEPARATE_CACHE_READ_KEYS`].
const TOTAL_INPUT_KEYS: [&str; 3] =
    ["/prompt_tokens", "/promptTokenCount", "/gen_ai.usage.input_tokens"];
const INPUT_KEYS: [&str; 8] = [
    "/input_tokens",
    "/inputTokens",
    "/inputTokenCount",
    "/input",
    "/input_other",
    "/inputOther",
    "/prompt_token_count",
    "/gen_ai.usage.prompt_tokens",
];
/// Cache reads that a count of [`INPUT_KEYS`] excludes.
const SEPARATE_CACHE_READ_KEYS: [&str; 7] = [
    "/cache_read_input_tokens",
    "/cacheReadInputTokens",
    "/cacheReadInputTokenCount",
    "/cacheRead",
    "/cache/read",
    "/input_cache_read",
    "/inputCacheRead",
];
const SEPARATE_CACHE_WRITE_KEYS: [&str; 7] = [
    "/cache_creation_input_tokens",
    "/cacheWriteInputTokens",
    "/cacheWriteInputTokenCount",
    "/cacheWrite",
    "/cache/write",
    "/input_cache_creation",
    "/inputCacheCreation",
];
/// Cache reads that every input count includes.
const INCLUDED_CACHE_READ_KEYS: [&str; 10] = [
    "/prompt_tokens_details/cached_tokens",
    "/input_tokens_details/cached_tokens",
    "/cached_input_tokens",
    "/cached_tokens",
    "/prompt_cache_hit_tokens",
    "/cachedContentTokenCount",
    "/cached",
    "/cacheReadTokens",
    "/gen_ai.usage.cache_read.input_tokens",
    "/gen_ai.usage.cache_read_input_tokens",
];
const OUTPUT_KEYS: [&str; 9] = [
    "/output_tokens",
    "/completion_tokens",
    "/outputTokens",
    "/outputTokenCount",
    "/candidatesTokenCount",
    "/output",
    "/generation_token_count",
    "/gen_ai.usage.output_tokens",
    "/gen_ai.usage.completion_tokens",
];
/// Reasoning tokens that a count of [`OUTPUT_KEYS`] excludes.
const SEPARATE_REASONING_KEYS: [&str; 3] = ["/thoughtsTokenCount", "/thoughts", "/reasoning"];

/// Returns `None` if `usage` has no count above 0.
pub fn parse_usage(usage: &Value) -> Option<TokenUsage> {
    let find_count = |pointers: &[&str]| {
        let values = pointers.iter().filter_map(|pointer| usage.pointer(pointer));
        values
            .filter_map(|value| u64::try_from(parse_integer(value)?).ok())
            .find(|&count| count > 0)
    };
    let sum_counts = |key_lists: &[&[&str]]| {
        key_lists.iter().filter_map(|pointers| find_count(pointers)).fold(0, u64::saturating_add)
    };
    let input = find_count(&TOTAL_INPUT_KEYS).unwrap_or_else(|| {
        sum_counts(&[&INPUT_KEYS, &SEPARATE_CACHE_READ_KEYS, &SEPARATE_CACHE_WRITE_KEYS])
    });
    let cached =
        find_count(&INCLUDED_CACHE_READ_KEYS).or_else(|| find_count(&SEPARATE_CACHE_READ_KEYS));
    let output = sum_counts(&[&OUTPUT_KEYS, &SEPARATE_REASONING_KEYS]);
    (input > 0 || output > 0).then(|| TokenUsage { input, cached: cached.unwrap_or(0), output })
}
