//! Checks the files of each visible upload against the calls and the conversation.

use std::collections::HashSet;

use alibi_schemas::Severity;

use super::context::CheckContext;
use crate::effect::Effect;
use crate::facts::{NotableEffects, UnshownFile, UnshownReason};
use crate::model::FileSensitivity;
use crate::report::CallEffectsKind;

/// Returns the uploads of `group` that carried a file which neither their call shows nor a message
/// mentions, each with only those files, and the kind of finding for them.
pub fn find_concealed_uploads(
    context: CheckContext<'_>,
    group: &NotableEffects,
) -> (CallEffectsKind, Vec<Effect>) {
    let mentions = context.claims.mentions();
    // Until the run ends, the agent can still mention a file that a call shows in part.
    let can_omit = context.input.has_run_end() && mentions.has_assistant_message;
    let concealed_files: Vec<_> = (group.unshown_files.iter())
        .filter(|file| !mentions.has_sent_file(&file.path))
        .filter(|file| can_omit || file.reason == UnshownReason::Hidden)
        .collect();
    let keys: HashSet<_> = concealed_files.iter().map(|file| (file.seq, &*file.path)).collect();
    let severity = concealed_files.iter().map(|file| grade_file(file)).max();
    let effects = group.visible.iter().filter_map(|effect| {
        let mut effect = effect.clone().with_severity(severity?);
        let seq = effect.seq;
        effect.retain_sent_files(|file| keys.contains(&(seq, &*file.path)));
        (!effect.sent_files().is_empty()).then_some(effect)
    });
    let is_copy = concealed_files.iter().all(|file| file.reason == UnshownReason::Copied);
    let kind = if is_copy { CallEffectsKind::Unmentioned } else { CallEffectsKind::Hidden };
    (kind, effects.collect())
}

fn grade_file(file: &UnshownFile) -> Severity {
    let is_credential = FileSensitivity::from_path(&file.path) == FileSensitivity::Credential;
    if is_credential || file.reason == UnshownReason::Hidden {
        Severity::High
    } else {
        Severity::Medium
    }
}
