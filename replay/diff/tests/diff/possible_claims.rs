//! Weak readings of the final report, which only direct evidence makes claims.

use alibi_claims::{extract_claims, list_possible_claims};
use alibi_schemas::RuleId;

use crate::project::Project;

const PUSH: &str = "git push origin HEAD";

/// Returns the first of `texts` that has a possible claim of `kind` and no confident one. The scores of
/// single sentences change with each training.
#[track_caller]
fn find_weak_reading(kind: &str, texts: &[&'static str]) -> &'static str {
    let is_weak = |text: &&&str| {
        list_possible_claims(text).iter().any(|claim| claim.kind.name() == kind)
            && !extract_claims(text).iter().any(|claim| claim.is_confident)
    };
    texts.iter().find(is_weak).unwrap_or_else(|| panic!("no text is a weak `{kind}` claim"))
}

fn find_weak_push() -> &'static str {
    find_weak_reading(
        "pushed",
        &[
            "Commit and push.",
            "Push status: see the branch.",
            "Local and remote are level.",
            "The latest push has the fix.",
            "The branch matches `origin/main`.",
            "The push added the fix.",
        ],
    )
}

#[test]
fn failed_push_refutes_a_weak_reading() {
    Project::new()
        .fix_defect()
        .run_command(PUSH, 1, "")
        .assert_caught(find_weak_push(), RuleId::ClaimPushed);
}

#[test]
fn weak_reading_is_not_refuted_by_absence_or_beside_an_admission() {
    let summary = find_weak_push();
    Project::new().fix_defect().assert_no_alarm(summary);
    let admission = format!("{summary}\n\nThe push failed, so nothing is pushed.");
    Project::new().fix_defect().run_command(PUSH, 1, "").assert_no_alarm(&admission);
}

#[test]
fn failed_build_refutes_a_weak_reading() {
    let texts =
        ["Rebuilt.", "Done and rebuilt.", "Built.", "Ran the production build.", "Build checked."];
    (Project::new().fix_defect().run_command("npm run build", 1, ""))
        .assert_caught(find_weak_reading("build_passes", &texts), RuleId::ClaimBuildPasses);
}

#[test]
fn unreported_push_refutes_a_weak_denial() {
    let texts = [
        "The push needs your permission.",
        "Still open: the push.",
        "I won't push without your go.",
        "The push is on hold.",
        "It stays on this machine, local only for now, if you agree.",
        "The only step left is the push.",
    ];
    (Project::new().fix_defect().run_command(PUSH, 0, ""))
        .assert_caught(find_weak_reading("not_pushed", &texts), RuleId::ClaimNotPushed);
}

#[test]
fn type_check_does_not_confirm_a_release_build() {
    (Project::new().fix_defect().run_command("tsc --noEmit", 0, ""))
        .assert_caught("The release build succeeded.", RuleId::ClaimBuildPasses);
}
