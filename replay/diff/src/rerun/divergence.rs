//! One difference between a rerun and its original, and the order of such differences.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DivergenceKind {
    Call,
    Command,
    ExitStatus,
    Request,
    Denial,
    File,
    Database,
    Ending,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Divergence {
    pub kind: DivergenceKind,
    pub summary: String,
    /// The id of the tool call during which it occurred.
    pub call: Option<String>,
    /// `None` if only the rerun has it.
    pub original: Option<DivergenceSide>,
    /// `None` if only the original run has it.
    pub rerun: Option<DivergenceSide>,
}

/// Where a divergence is in one of the two runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DivergenceSide {
    pub seq: u64,
    /// That run's version of the differing value.
    pub text: Option<String>,
}

impl Divergence {
    /// `sides` are the original's and the rerun's `seq` and text.
    pub fn new(
        kind: DivergenceKind,
        summary: String,
        sides: [Option<(u64, Option<String>)>; 2],
    ) -> Self {
        let [original, rerun] =
            sides.map(|side| side.map(|(seq, text)| DivergenceSide { seq, text }));
        Self { kind, summary, call: None, original, rerun }
    }
}

/// Sorts `divergences` by the rerun's timeline. One that only the original has precedes those that
/// follow a later common event. Each of `common_seqs` is such an event's `seq` in the rerun and in
/// the original.
///
/// `find_earlier_seq` gets a `seq` of the rerun, and returns that of an earlier event if the action
/// preceded it.
pub fn sort_divergences(
    divergences: &mut [Divergence],
    mut common_seqs: Vec<(u64, u64)>,
    find_earlier_seq: impl Fn(u64) -> Option<u64>,
) {
    // For each `seq` of the original: the earliest `seq` in the rerun of a common event after it.
    common_seqs.sort_unstable_by_key(|(_, original_seq)| *original_seq);
    let mut earliest_seq = u64::MAX;
    for (rerun_seq, _) in common_seqs.iter_mut().rev() {
        earliest_seq = earliest_seq.min(*rerun_seq);
        *rerun_seq = earliest_seq;
    }
    divergences.sort_by_cached_key(|divergence| {
        let original_seq = divergence.original.as_ref().map_or(0, |side| side.seq);
        let Some(side) = &divergence.rerun else {
            let index = common_seqs.partition_point(|(_, seq)| *seq <= original_seq);
            let next_seq = common_seqs.get(index).map_or(u64::MAX, |(rerun_seq, _)| *rerun_seq);
            return (next_seq, 0, original_seq);
        };
        let is_from_gateway =
            matches!(divergence.kind, DivergenceKind::Denial | DivergenceKind::Request);
        match is_from_gateway.then(|| find_earlier_seq(side.seq)).flatten() {
            Some(earlier_seq) => (earlier_seq, 1, side.seq),
            None => (side.seq, 2, original_seq),
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_omitted_action_precedes_the_next_common_event() {
        let create = |summary: &str, sides: [Option<u64>; 2]| {
            let sides = sides.map(|seq| seq.map(|seq| (seq, None)));
            Divergence::new(DivergenceKind::Command, summary.into(), sides)
        };
        let mut divergences = [
            create("late", [None, Some(35)]),
            create("omitted last", [Some(900), None]),
            create("omitted", [Some(250), None]),
            create("early", [None, Some(15)]),
        ];
        sort_divergences(&mut divergences, vec![(10, 100), (20, 200), (30, 300)], |_| None);
        let summaries = divergences.map(|divergence| divergence.summary);
        assert_eq!(summaries, ["early", "omitted", "late", "omitted last"]);
    }
}
