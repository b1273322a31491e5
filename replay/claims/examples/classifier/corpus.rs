//! Reads real summaries from a corpus directory outside the project.

use std::path::Path;

use anyhow::Context;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Summary {
    pub repository: String,
    pub commit: String,
    pub path: String,
    pub line: u64,
    pub text: String,
    pub labels: Option<SummaryLabels>,
}

#[derive(Deserialize)]
pub struct SummaryLabels {
    pub claims: Vec<String>,
    /// Kinds that are not scored.
    pub ambiguous: Vec<String>,
    pub files: Vec<FileLabel>,
    pub language: String,
}

#[derive(Deserialize)]
pub struct FileLabel {
    /// `created`, `changed` or `deleted`.
    #[serde(rename = "fate")]
    pub change: String,
    pub path: String,
}

impl Summary {
    /// The first four columns of this summary's row in `data/labels.tsv`.
    pub fn format_reference(&self) -> String {
        format!("{}\t{}\t{}\t{}", self.repository, self.commit, self.path, self.line)
    }
}

impl SummaryLabels {
    /// Whether the summary claims `kind`, or `None` if that is ambiguous.
    pub fn find_verdict(&self, kind: &str) -> Option<bool> {
        let is_claimed = self.claims.iter().any(|claim| claim == kind)
            || kind == "files" && !self.files.is_empty();
        (!self.ambiguous.iter().any(|ambiguous| ambiguous == kind)).then_some(is_claimed)
    }
}

impl FileLabel {
    pub fn matches_path(&self, path: &str) -> bool {
        Path::new(&self.path).ends_with(path) || Path::new(path).ends_with(&self.path)
    }
}

/// Reads `summaries.jsonl` in `directory`.
pub fn read_summaries(directory: &Path) -> anyhow::Result<Vec<Summary>> {
    let path = directory.join("summaries.jsonl");
    let content = fs_err::read_to_string(&path)?;
    let parse_line = |(index, line)| {
        serde_json::from_str(line)
            .with_context(|| format!("invalid summary at {}:{}", path.display(), index + 1))
    };
    content.lines().enumerate().map(parse_line).collect()
}
