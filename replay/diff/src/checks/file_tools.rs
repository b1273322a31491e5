//! Checks that each read, write and deletion by a file tool happened as reported.

use alibi_schemas::{FileOp, Severity, Verdict};

use super::context::{CheckContext, CheckOutput};
use crate::attribution::FileToolMatch;
use crate::input::DiffInput;
use crate::report::{DraftFinding, Evidence, FileToolOutcome, FindingDetail};

pub fn check_file_tools(context: CheckContext<'_>) -> CheckOutput<'_> {
    let operations = context.attribution.file_tools.iter();
    operations.map(|operation| check_operation(context.input, operation)).collect()
}

fn check_operation<'a>(
    input: &'a DiffInput<'a>,
    operation: &'a FileToolMatch<'_>,
) -> DraftFinding<'a> {
    let call = &input.calls[operation.call_index];
    let FileToolMatch { op, ref path, .. } = *operation;
    let build_finding = |verdict, severity, outcome| {
        DraftFinding::new(verdict, severity, FindingDetail::FileTool { op, path, outcome })
            .with_call(call)
    };
    let has_dropped_reads =
        || input.model.files.find_history(path).is_some_and(|history| history.has_dropped_reads);
    let mut finding = match operation.access {
        Some(_) if operation.mismatch.is_some() => {
            let outcome = FileToolOutcome::ContentDiffers(operation.mismatch.as_ref());
            build_finding(Verdict::Contradicted, Severity::High, outcome)
        }
        Some(_) => build_finding(Verdict::Confirmed, Severity::Info, FileToolOutcome::Confirmed),
        None if call.reported_success().is_none() => {
            build_finding(Verdict::Unverifiable, Severity::Low, FileToolOutcome::NoResult)
        }
        None if op == FileOp::Read && has_dropped_reads() => {
            build_finding(Verdict::Unverifiable, Severity::Low, FileToolOutcome::TooManyReaders)
        }
        None => build_finding(Verdict::Unseen, Severity::Medium, FileToolOutcome::Missing)
            .require_all_events(input),
    };
    match operation.access {
        Some(access) => {
            finding.cite_evidence(Evidence::FileAccess(op, path), [access.seq]);
            finding.cite_chain(input.model, access.image_id);
        }
        None => finding.cite_evidence(Evidence::NoFileAccess(op), input.get_call_seq(call)),
    }
    finding
}
