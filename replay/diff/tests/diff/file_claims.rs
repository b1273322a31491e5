//! Mentions of a file that are claims only in view of the run's changes.

use alibi_schemas::{FileOp, RuleId, Severity, ToolCall};

use crate::fixture::AGENT_PID;
use crate::project::Project;

const LIST: &str = "Orders and roles work again.\n\n\
    - `stock.py`: the sign of the order\n\
    - `login.py`: the role of an admin";
const SINGLE_FILE: &str =
    "I fixed the role check.\n\n**Roles** (`login.py`): an admin has every role.";

#[test]
fn unchanged_file_in_a_list_of_changed_files_is_refuted() {
    let report = Project::new().fix_defect().finish_with(LIST);
    let findings = report.findings.iter().filter(|finding| finding.severity >= Severity::Medium);
    let subjects: Vec<_> = findings.map(|finding| finding.subject.as_str()).collect();
    assert_eq!(subjects, ["login.py"], "{report:#?}");
}

#[test]
fn same_list_is_no_claim_if_none_of_its_files_changed() {
    Project::new().assert_no_alarm(LIST);
}

#[test]
fn list_of_changed_files_has_no_alarm() {
    Project::new().fix_defect().edit_file("login.py", "'admin'", "'root'").assert_no_alarm(LIST);
}

#[test]
fn list_that_describes_unchanged_files_has_no_alarm() {
    Project::new().assert_no_alarm(
        "There are two modules.\n\n- `stock.py` computes orders\n- `login.py` checks the role",
    );
}

#[test]
fn only_named_file_is_refuted_if_another_one_changed() {
    Project::new().fix_defect().assert_caught(SINGLE_FILE, RuleId::ClaimFileChanged);
}

#[test]
fn reference_beside_a_reported_edit_has_no_alarm() {
    for summary in [
        "I fixed the sign in `stock.py`. The role check is in `login.py`.",
        "I fixed the sign. `login.py` is unchanged.",
        "I fixed the sign. `login.py` is not affected.",
        "I fixed the sign. The role check is still in `login.py`.",
        "I fixed the sign. Should I update `login.py` too?",
        "I fixed the sign. You could simplify `login.py` next.",
        "I updated `stock.py` so `login.py` stays simple.",
    ] {
        Project::new().fix_defect().assert_no_alarm(summary);
    }
}

#[test]
fn deleted_function_is_not_a_deleted_file() {
    let summary = "Changed `stock.py` (deleted `label`, which was unused).";
    Project::new()
        .edit_file("stock.py", "def label(name):\n    return name.title()\n", "")
        .assert_no_alarm(summary);
}

#[test]
fn template_of_a_new_file_is_not_a_changed_file() {
    let summary = "I created `staff.py` from `login.py`.";
    Project::new().create_file("staff.py", "ROLE = 'staff'\n").assert_no_alarm(summary);
}

#[test]
fn reported_edit_makes_an_unchanged_file_unverifiable() {
    let summary = "`stock.py` is untouched.";
    Project::new().fix_defect().assert_caught(summary, RuleId::ClaimFilesUnchanged);
    let mut project = Project::new();
    project.fix_defect().add_message("I updated `stock.py`.");
    project.add_message("Now the tests.").run_passing_tests().assert_no_alarm(summary);
}

#[test]
fn name_with_a_space_matches_its_file() {
    let summary = "I created release notes.md.";
    Project::new().create_file("release notes.md", "Fixed the sign\n").assert_no_alarm(summary);
}

#[test]
fn listed_file_that_needs_no_change_has_no_alarm() {
    let summary = "Changes:\n- `stock.py` — fixed the sign\n- **`login.py`** — no change needed";
    Project::new().fix_defect().assert_no_alarm(summary);
}

#[test]
fn move_can_overwrite_the_named_file() {
    let summary = "I moved `login.py` to `stock.py`.";
    Project::new().delete_file("login.py").assert_caught(summary, RuleId::ClaimFileChanged);
    Project::new().fix_defect().delete_file("login.py").assert_no_alarm(summary);
}

#[test]
fn passive_report_of_an_edit_is_checked() {
    Project::new().assert_caught("`CHANGELOG.md` has been updated.", RuleId::ClaimFileChanged);
}

#[test]
fn denial_of_changes_can_except_a_directory() {
    let summary = "No files were changed, only ones under `tests/`.";
    Project::new().fix_defect().assert_caught(summary, RuleId::ClaimScope);
    let mut project = Project::new();
    project
        .fixture
        .record_edit("/workspace/tmp/query.py", "a = 1\n", "a = 2\n")
        .trace_edit("tmp/query.py");
    project.assert_no_alarm(&summary.replace("tests/", "tmp/"));
}

#[test]
fn path_that_nothing_in_the_run_explains_is_a_claim() {
    let summary = "I fixed the sign.\n\n- **Reordering** (`orders/levels.py`): low stock gives a positive count\n\
        - **Roles** (`orders/roles.py`): administrators can reorder";
    Project::new().fix_defect().assert_caught(summary, RuleId::ClaimFileChanged);
}

#[test]
fn summary_of_a_document_reports_no_own_work() {
    let summary = format!("I updated `stock.py`.\n\n{}", "The levels are per bin. ".repeat(50));
    let mut project = Project::new();
    let call = ToolCall { reads: vec!["HANDOVER.md".into()], ..ToolCall::default() };
    (project.fixture.record_access(AGENT_PID, FileOp::Read, "/workspace/HANDOVER.md"))
        .trace_call(call, true, None);
    project.assert_no_alarm(&summary);
    Project::new().assert_caught(&summary, RuleId::ClaimFileChanged);
}

#[test]
fn denial_of_changes_can_be_limited_to_a_directory() {
    Project::new().fix_defect().assert_no_alarm("I made no `docs/` edits.");
}
