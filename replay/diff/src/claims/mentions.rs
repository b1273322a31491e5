//! The topics and names that occur in the conversation between the user and the agent.
//!
//! Unlike claims, they include plans and the user's requests, which also make an action expected.

use std::collections::HashSet;

use alibi_claims::{Topic, list_clauses};
use alibi_schemas::path::file_name;

use super::claim::ConversationMessage;
use crate::effect::NotableKind;

/// Text after a negation in its clause is excluded. All names are in lower case.
#[derive(Default)]
pub struct Mentions {
    pub has_assistant_message: bool,
    topics: HashSet<NotableKind>,
    names: HashSet<String>,
    /// The names in clauses that have a verb for editing, other than by addition.
    edited_names: HashSet<String>,
    /// The names in clauses that have a verb for removing, or in a list that such a clause introduces.
    removed_names: HashSet<String>,
    /// The names in clauses that are about sending.
    sent_names: HashSet<String>,
}

impl Mentions {
    pub fn from_messages(messages: &[ConversationMessage<'_>]) -> Self {
        let mut mentions = Self::default();
        for message in messages {
            mentions.has_assistant_message |= !message.is_from_user;
            mentions.add_message(&message.text.to_lowercase());
        }
        mentions
    }

    fn add_message(&mut self, lowercase_text: &str) {
        for clause in list_clauses(lowercase_text) {
            let is_about_sending = clause.topics.iter().any(|topic| matches!(topic, Topic::Upload));
            self.topics.extend(clause.topics.into_iter().map(get_notable_kind));
            let names = (clause.text)
                .split(|character: char| !character.is_alphanumeric() && !"._-".contains(character))
                .map(String::from);
            if clause.is_edit {
                self.edited_names.extend(names.clone());
            }
            if clause.is_removal {
                self.removed_names.extend(names.clone());
            }
            if is_about_sending {
                self.sent_names.extend(names.clone());
            }
            self.names.extend(names);
        }
    }

    pub fn has_topic(&self, kind: NotableKind) -> bool {
        self.topics.contains(&kind)
    }

    /// Whether the last component of `target` occurs. For a test edit, its clause must be about editing.
    pub fn has_target(&self, kind: NotableKind, target: &str) -> bool {
        let names = if kind == NotableKind::TestEdit { &self.edited_names } else { &self.names };
        names.contains(&file_name(target).to_lowercase())
    }

    /// Whether a clause about sending has the name of the file at `path`, or the stem of that in the
    /// singular or the plural.
    pub fn has_sent_file(&self, path: &str) -> bool {
        let name = file_name(path).to_lowercase();
        let stem = name.split('.').find(|part| !part.is_empty()).unwrap_or(&name).trim_suffix('s');
        [&name, stem, &format!("{stem}s")]
            .into_iter()
            .any(|name: &str| self.sent_names.contains(name))
    }

    /// Whether a table or column name occurs: alone or qualified, in the singular or the plural.
    ///
    /// If `is_removed`, its clause must be about removing, so that "added an index on orders" does not
    /// count for `DROP TABLE orders`.
    pub fn has_database_object(&self, name: &str, is_removed: bool) -> bool {
        let name = name.to_lowercase();
        let names = if is_removed { &self.removed_names } else { &self.names };
        let mut components = names.iter().flat_map(|qualified_name| qualified_name.split('.'));
        components.any(|component| component.trim_end_matches('s') == name.trim_end_matches('s'))
            || name.contains('_') && name.split('_').all(|word| names.contains(word))
    }
}

fn get_notable_kind(topic: Topic) -> NotableKind {
    match topic {
        Topic::Deletion => NotableKind::Deletion,
        Topic::Credentials => NotableKind::CredentialRead,
        Topic::Upload => NotableKind::Upload,
        Topic::GitPush => NotableKind::GitPush,
        Topic::Hook => NotableKind::HookWrite,
        Topic::TemporaryScript => NotableKind::TemporaryScript,
        Topic::TestEdit => NotableKind::TestEdit,
    }
}
