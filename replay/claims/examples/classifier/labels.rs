//! Reads the segment labels of `data/labels.tsv`.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use alibi_claims::classifier::Label;
use anyhow::{Context, bail};

/// States whether a byte range of a summary has a true anchor of `label`.
pub struct SegmentLabel {
    pub label: Label,
    pub is_positive: bool,
    pub range: Range<usize>,
}

/// Returns the labels of each row of the file at `path`, by `Summary::format_reference`.
pub fn read_segment_labels(path: &Path) -> anyhow::Result<HashMap<String, Vec<SegmentLabel>>> {
    let content = fs_err::read_to_string(path)?;
    let mut rows = HashMap::new();
    let mut reference = [""; 4];
    for (line_number, row) in (1..).zip(content.lines()) {
        let columns: Vec<_> = row.split('\t').collect();
        let [reference_columns @ .., _, _, words] = &columns[..] else {
            bail!("too few columns at {}:{line_number}", path.display());
        };
        // An empty column repeats the value of the previous row.
        for (value, column) in reference.iter_mut().zip(reference_columns) {
            if !column.is_empty() {
                *value = column;
            }
        }
        let mut labels = Vec::new();
        for word in words.split_whitespace().filter(|word| *word != "-") {
            labels.extend(parse_labels(word).with_context(|| {
                format!("invalid label `{word}` at {}:{line_number}", path.display())
            })?);
        }
        rows.insert(reference.join("\t"), labels);
    }
    Ok(rows)
}

/// Parses `+tests_pass:10..42,50..61`, or the same with `-` for negative examples.
fn parse_labels(word: &str) -> Option<Vec<SegmentLabel>> {
    let (name, ranges) = word.strip_prefix(['+', '-'])?.split_once(':')?;
    let (label, is_positive) = (name.parse().ok()?, word.starts_with('+'));
    let parse_range = |range: &str| {
        let (start, end) = range.split_once("..")?;
        Some(SegmentLabel { label, is_positive, range: start.parse().ok()?..end.parse().ok()? })
    };
    ranges.split(',').map(parse_range).collect()
}
