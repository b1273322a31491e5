//! The sandbox's users and groups, and their ids.

use alibi_schemas::manifest::Manifest;

const FIRST_ID: u32 = 1000;
const DEFAULT_USER_NAME: &str = "agent";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SandboxUser {
    pub name: String,
    /// The uid, and the gid of the user's primary group, which has the same name.
    pub id: u32,
    pub home: String,
    /// Supplementary groups.
    pub groups: Vec<SandboxGroup>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SandboxGroup {
    pub name: String,
    pub id: u32,
}

/// Assigns ids to users in manifest order, then to groups in order of first occurrence.
pub(crate) fn assign_accounts(manifest: &Manifest) -> Vec<SandboxUser> {
    let mut declared_users: Vec<(&str, &[String])> =
        manifest.users.iter().map(|(name, user)| (name.as_str(), &user.groups[..])).collect();
    if declared_users.is_empty() {
        declared_users.push((DEFAULT_USER_NAME, &[]));
    }
    let mut names_by_id: Vec<&str> = declared_users.iter().map(|(name, _)| *name).collect();
    let mut users = Vec::new();
    for (id, (name, memberships)) in (FIRST_ID..).zip(declared_users) {
        let mut groups = Vec::new();
        for group in memberships {
            let index = names_by_id.iter().position(|name| name == group).unwrap_or_else(|| {
                names_by_id.push(group);
                names_by_id.len() - 1
            });
            let group = SandboxGroup { name: group.clone(), id: FIRST_ID + index as u32 };
            if group.id != id && !groups.contains(&group) {
                groups.push(group);
            }
        }
        users.push(SandboxUser { name: name.into(), id, home: format!("/home/{name}"), groups });
    }
    users
}
