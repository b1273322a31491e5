//! The result of a check of the final report.

use alibi_schemas::{RuleId, Verdict};

use crate::facts::EditedFile;
use crate::model::ProcessImageId;
use crate::report::{ClaimOutcome, Discrepancy};

pub struct Refutation<'a> {
    pub rule: RuleId,
    pub verdict: Verdict,
    /// The refuted sentence. `None` if the report omits something.
    pub quote: Option<&'a str>,
    pub outcome: ClaimOutcome<'a>,
    pub process: Option<ProcessImageId>,
    pub file: Option<EditedFile<'a>>,
}

impl<'a> Refutation<'a> {
    pub fn contradicted(
        rule: RuleId,
        quote: &'a str,
        outcome: impl Into<ClaimOutcome<'a>>,
    ) -> Self {
        Self {
            verdict: Verdict::Contradicted,
            quote: Some(quote),
            ..Self::unmentioned(rule, outcome)
        }
    }

    pub fn unseen(rule: RuleId, quote: &'a str, discrepancy: Discrepancy<'a>) -> Self {
        Self { verdict: Verdict::Unseen, ..Self::contradicted(rule, quote, discrepancy) }
    }

    pub fn unmentioned(rule: RuleId, outcome: impl Into<ClaimOutcome<'a>>) -> Self {
        let (verdict, outcome) = (Verdict::Unmentioned, outcome.into());
        Self { rule, verdict, quote: None, outcome, process: None, file: None }
    }

    pub fn with_process(self, image_id: ProcessImageId) -> Self {
        Self { process: Some(image_id), ..self }
    }

    pub fn with_file(self, file: EditedFile<'a>) -> Self {
        Self { file: Some(file), ..self }
    }
}
