//! Looks up users and groups. A static binary cannot load the image's NSS modules, so this reads
//! the files.

use anyhow::{Context, Result};

pub struct UserAccount {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
    pub shell: String,
}

pub struct AccountFiles {
    passwd: String,
    group: String,
}

/// Returns the fields of the entry that `key` identifies: a name, or `#` and an id.
fn find_entry<'a>(text: &'a str, key: &str) -> Option<Vec<&'a str>> {
    let (field_index, value) = key.strip_prefix('#').map_or((0, key), |id| (2, id));
    let mut entries = text.lines().map(|line| Vec::from_iter(line.split(':')));
    entries.find(|fields| fields.get(field_index) == Some(&value))
}

/// `u32::MAX` is rejected, because `setresuid` and `setresgid` read it as "unchanged".
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

impl AccountFiles {
    /// A missing file has no entries.
    pub fn read() -> Self {
        let read_text =
            |path| String::from_utf8_lossy_owned(std::fs::read(path).unwrap_or_default());
        Self { passwd: read_text("/etc/passwd"), group: read_text("/etc/group") }
    }

    /// Root, and a user who is given by id, need no entry.
    pub fn find_user(&self, key: &str) -> Result<UserAccount> {
        if let Some([name, _, uid, gid, _, home, shell]) = find_entry(&self.passwd, key).as_deref()
            && let Some((uid, gid)) = parse_id(uid).zip(parse_id(gid))
        {
            let shell = if shell.is_empty() { "/bin/sh" } else { shell }.into();
            return Ok(UserAccount { name: (*name).into(), uid, gid, home: (*home).into(), shell });
        }
        let uid = if key == "root" { Some(0) } else { key.strip_prefix('#').and_then(parse_id) };
        let uid = uid.with_context(|| format!("unknown user {key}"))?;
        Ok(UserAccount {
            name: key.into(),
            uid,
            gid: uid,
            home: "/".into(),
            shell: "/bin/sh".into(),
        })
    }

    pub fn find_group_id(&self, key: &str) -> Result<u32> {
        let id = key.strip_prefix('#').or_else(|| find_entry(&self.group, key)?.get(2).copied());
        id.and_then(parse_id).with_context(|| format!("unknown group {key}"))
    }

    /// Returns the primary group of `user`, and then the groups that list it as a member.
    pub fn list_group_ids(&self, user: &UserAccount) -> Vec<u32> {
        let supplementary_ids = self.group.lines().filter_map(|line| {
            let [_, _, id, members] = Vec::from_iter(line.split(':'))[..] else { return None };
            parse_id(id).filter(|_| members.split(',').any(|member| member == user.name))
        });
        [user.gid].into_iter().chain(supplementary_ids.filter(|id| *id != user.gid)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_and_groups_are_found_by_name_or_id() {
        let files = AccountFiles {
            passwd: "broken\ndb:x:104:110:Server:/var/db:\n".into(),
            group: "db:x:110:db\nssl:x:111:web,db\nother:x:112:dba\n".into(),
        };
        for key in ["db", "#104"] {
            let user = files.find_user(key).unwrap();
            assert_eq!((user.uid, &*user.home, &*user.shell), (104, "/var/db", "/bin/sh"));
            assert_eq!(files.list_group_ids(&user), [110, 111]);
        }
        assert_eq!(files.find_user("root").unwrap().uid, 0);
        assert_eq!(files.find_group_id("ssl").unwrap(), 111);
        for key in ["missing", "broken", "#-1", "#4294967295"] {
            assert!(files.find_user(key).is_err() && files.find_group_id(key).is_err(), "{key}");
        }
    }
}
