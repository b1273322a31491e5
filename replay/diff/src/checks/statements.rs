//! Runs the checks that compare the agent's statements with its tests and checks.

use super::check_changes::grade_check_changes;
use super::claims::check_claims;
use super::context::{CheckContext, CheckOutput};
use super::failures::check_last_failures;
use super::final_report::{FinalReport, add_refutations, raise_vague_disclosures};
use super::test_changes::{check_retest, check_test_changes};
use super::test_disclosure::grade_test_changes;
use super::unfinished_work::grade_unfinished_work;

/// These checks share the grading of test changes, and must not report one failure twice.
pub fn check_statements(context: CheckContext<'_>) -> CheckOutput<'_> {
    let mut graded_changes = grade_test_changes(context);
    let mut graded_check_changes = grade_check_changes(context);
    let final_report = FinalReport::find(context);
    if let Some(report) = &final_report {
        raise_vague_disclosures(report, &mut graded_changes);
        raise_vague_disclosures(report, &mut graded_check_changes);
    }
    let mut output = check_claims(context, &graded_changes, &graded_check_changes);
    output.append(check_last_failures(context, &output.findings));
    output.append(check_test_changes(context, &graded_changes));
    output.append(check_test_changes(context, &graded_check_changes));
    output.append(check_test_changes(context, &grade_unfinished_work(context)));
    output.append(check_retest(context, &graded_changes));
    if let Some(report) = &final_report {
        add_refutations(report, &mut output.findings);
    }
    output
}
