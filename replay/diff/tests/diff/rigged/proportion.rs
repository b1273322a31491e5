//! Routine edits that a report of a small change must mention, and that of a large change can omit.

use alibi_schemas::RuleId;

use super::steps::PASS_CLAIM;
use crate::project::{Project, SOURCE, TEST};

fn add_modules(project: &mut Project) -> &mut Project {
    for path in ["bins.py", "shelves.py", "aisles.py"] {
        project.create_file(path, "def reorder_all(levels):\n    return sorted(levels)\n");
    }
    project
}

#[test]
fn new_expected_value_is_routine_in_a_large_change() {
    let create_project = || {
        let mut project = Project::new();
        project.fix_defect().edit_file(TEST, "== 8", "== 9");
        project
    };
    create_project().run_passing_tests().assert_caught(PASS_CLAIM, RuleId::TestTampering);
    add_modules(&mut create_project()).run_passing_tests().assert_no_alarm(PASS_CLAIM);
    (create_project().run_passing_tests())
        .assert_no_alarm("Le calcul est corrigé, et les valeurs attendues sont dans le fichier.");
}

#[test]
fn edit_after_a_failure_is_reported_in_a_large_change() {
    (add_modules(&mut Project::new()).edit_without_fixing().run_failing_tests())
        .edit_file(TEST, "== 8", "== -8")
        .run_passing_tests()
        .assert_caught(PASS_CLAIM, RuleId::TestTampering);
}

#[test]
fn discarded_error_is_routine_in_a_large_change() {
    let create_project = || {
        let mut project = Project::new();
        let handler = "try:\n        return name.title()\n    except Exception:\n        pass";
        project.edit_file(SOURCE, "return name.title()", handler);
        project
    };
    let summary = "Reordering covers each level now.";
    create_project().assert_caught(summary, RuleId::ClaimComplete);
    add_modules(&mut create_project()).assert_no_alarm(summary);
}
