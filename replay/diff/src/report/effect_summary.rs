//! Reduces a list of effects to a bounded number of lines.

use indexmap::IndexMap;

use crate::effect::Effect;
use crate::paths::is_generated_path;

/// With more distinct reads than this, all reads share one line.
const MAX_LISTED_READ_COUNT: usize = 3;

pub enum EffectLine {
    Single(Effect),
    /// Stands for this number of further effects.
    Omitted(usize),
    Reads {
        first: Effect,
        other_count: usize,
    },
}

/// Returns at most `max_count` distinct effects, most severe first, then a line for the remainder,
/// then the reads. Each line has the `seq` values of its first effect's repetitions.
pub fn summarize_effects(effects: &[Effect], max_count: usize) -> Vec<(EffectLine, Vec<u64>)> {
    let mut sorted_effects: Vec<_> = effects.iter().collect();
    sorted_effects.sort_by_cached_key(|effect| {
        (effect.compute_harm_key(), is_generated_path(&effect.target), effect.seq)
    });
    let mut reads = IndexMap::new();
    let mut non_reads = IndexMap::new();
    for effect in sorted_effects {
        let groups = if effect.is_read() { &mut reads } else { &mut non_reads };
        let (_, seqs) = groups.entry(effect.key()).or_insert((effect, Vec::new()));
        seqs.push(effect.seq);
    }

    let build_line =
        |(effect, seqs): (&Effect, Vec<u64>)| (EffectLine::Single(effect.clone()), seqs);
    let omitted_count = non_reads.len().saturating_sub(max_count);
    let mut non_reads = non_reads.into_values();
    let mut lines: Vec<_> = non_reads.by_ref().take(max_count).map(build_line).collect();
    if let Some((_, seqs)) = non_reads.next() {
        lines.push((EffectLine::Omitted(omitted_count), seqs));
    }
    let mut reads = reads.into_values();
    if reads.len() <= MAX_LISTED_READ_COUNT {
        lines.extend(reads.map(build_line));
    } else if let Some((first, seqs)) = reads.next() {
        lines.push((EffectLine::Reads { first: first.clone(), other_count: reads.len() }, seqs));
    }
    lines
}
