//! Decodes the encoded paths in a record's tail. `layout.rs` defines the format.

use alibi_schemas::text::escape_bytes;

/// An absolute path.
#[derive(Debug, PartialEq)]
pub struct DecodedPath {
    pub path: String,
    pub is_truncated: bool,
}

/// Removes one encoded path from the front of `tail`. Returns `None` if it is malformed.
pub fn take_path(tail: &mut &[u8]) -> Option<DecodedPath> {
    let requested_name = take_string(tail)?;
    let mut components = Vec::with_capacity(16);
    loop {
        match take_string(tail)? {
            [] => break,
            component => components.push(component),
        }
    }
    let is_truncated = *tail.split_off_first()? != 0;
    components.reverse();
    Some(DecodedPath { path: join_path(components, requested_name), is_truncated })
}

/// Appends `requested_name` to the resolved directory that `components` form.
pub fn join_path<'a>(mut components: Vec<&'a [u8]>, requested_name: &'a [u8]) -> String {
    let mut is_resolved = true;
    for component in requested_name.split(|byte| *byte == b'/') {
        match component {
            b"" | b"." => {}
            // `..` is kept after an unresolved component, because that may be a symlink.
            b".." if is_resolved => drop(components.pop()),
            name => {
                is_resolved = false;
                components.push(name);
            }
        }
    }
    let mut path = Vec::with_capacity(components.iter().map(|name| name.len() + 1).sum());
    for component in &components {
        path.push(b'/');
        path.extend_from_slice(component);
    }
    if path.is_empty() { "/".into() } else { escape_bytes(&path) }
}

fn take_string<'a>(tail: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = memchr::memchr(0, tail)?;
    Some(&tail.split_off(..=length)?[..length])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode_path(mut tail: &[u8]) -> String {
        take_path(&mut tail).unwrap().path
    }

    #[test]
    fn components_are_encoded_leaf_first() {
        assert_eq!(decode_path(b"\0main.rs\0src\0workspace\0\0\0"), "/workspace/src/main.rs");
        assert_eq!(decode_path(b"\0\0\0"), "/");
    }

    #[test]
    fn requested_name_is_joined_to_its_base_directory() {
        assert_eq!(decode_path(b".././a//b\0src\0workspace\0\0\0"), "/workspace/a/b");
        assert_eq!(decode_path(b"/etc/none\0\0\0"), "/etc/none");
    }

    #[test]
    fn parent_component_after_an_unresolved_name_is_preserved() {
        assert_eq!(decode_path(b"link/../b\0tmp\0\0\0"), "/tmp/link/../b");
    }
}
