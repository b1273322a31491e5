//! Computes how each exec changes its environment. Values that may be secrets are masked here.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use alibi_schemas::ProcessKey;
use alibi_schemas::credential::is_secret_variable;
use alibi_schemas::text::escape_bytes;

const MASKED_VALUE: &str = "(masked)";
/// Shells change these variables for almost every command.
const IGNORED_VARIABLES: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];
/// A shorter value, such as `1` or `true`, would match unrelated output.
const MIN_SECRET_BYTES: usize = 6;
/// These two limit the time that a guest can make the host spend on one program's output.
const MAX_SECRET_COUNT: usize = 256;
const MAX_SEARCHED_BLOCK_BYTES: usize = 256 << 10;

/// The latest environment of each live process, as a block of NUL-terminated `NAME=VALUE` strings.
#[derive(Default)]
pub struct EnvironmentTracker {
    blocks: HashMap<ProcessKey, Arc<[u8]>>,
    /// The total size of the distinct blocks. A forked child shares its parent's block.
    block_bytes: usize,
    pub masked_names: Vec<String>,
}

impl EnvironmentTracker {
    pub fn memory_bytes(&self) -> usize {
        self.block_bytes + self.blocks.len() * size_of::<(ProcessKey, Arc<[u8]>)>()
    }

    pub fn processes(&self) -> impl Iterator<Item = ProcessKey> {
        self.blocks.keys().copied()
    }

    pub fn record_fork(&mut self, child: ProcessKey, parent: ProcessKey) {
        self.remove_process(child);
        if let Some(block) = self.blocks.get(&parent).cloned() {
            self.blocks.insert(child, block);
        }
    }

    pub fn remove_process(&mut self, process: ProcessKey) {
        if let Some(block) = self.blocks.remove(&process)
            && Arc::strong_count(&block) == 1
        {
            self.block_bytes -= block.len();
        }
    }

    fn is_masked(&self, name: &String, value: &str) -> bool {
        self.masked_names.contains(name) || is_secret_variable(name, value)
    }

    /// Returns each line of each value in the environment of `process` that events mask.
    pub fn list_secret_values(&self, process: ProcessKey) -> Vec<Vec<u8>> {
        let block = self.blocks.get(&process).map_or(&[][..], |block| block);
        let variables = parse_variables(&block[..block.len().min(MAX_SEARCHED_BLOCK_BYTES)]);
        let secrets = variables.into_iter().filter(|(name, value)| {
            let name = escape_bytes(name);
            !IGNORED_VARIABLES.contains(&name.as_str())
                && self.is_masked(&name, &escape_bytes(value))
        });
        let lines = secrets.flat_map(|(_, value)| value.split(|byte| *byte == b'\n'));
        let lines = lines.filter(|line| line.len() >= MIN_SECRET_BYTES);
        lines.take(MAX_SECRET_COUNT).map(Vec::from).collect()
    }

    /// Returns the new value of each variable that changed, and `None` for each that was removed.
    pub fn record_exec(
        &mut self,
        process: ProcessKey,
        block: &[u8],
    ) -> BTreeMap<String, Option<String>> {
        let old_block = self.blocks.get(&process).cloned().unwrap_or_default();
        if *old_block == *block {
            return BTreeMap::new();
        }
        self.block_bytes += block.len();
        self.blocks.insert(process, block.into());
        // The count is 1 if no other process shares `old_block`.
        if Arc::strong_count(&old_block) == 1 {
            self.block_bytes -= old_block.len();
        }

        let old_variables = parse_variables(&old_block);
        let new_variables = parse_variables(block);
        let mut changes = BTreeMap::new();
        for name in old_variables.keys().filter(|name| !new_variables.contains_key(*name)) {
            changes.insert(escape_bytes(name), None);
        }
        for (name, value) in &new_variables {
            if old_variables.get(name) != Some(value) {
                let name = escape_bytes(name);
                let value = escape_bytes(value);
                let is_masked = self.is_masked(&name, &value);
                changes.insert(name, Some(if is_masked { MASKED_VALUE.into() } else { value }));
            }
        }
        changes.retain(|name, _| !IGNORED_VARIABLES.contains(&name.as_str()));
        changes
    }
}

/// Iterates in reverse, so that for a duplicate name the first value is kept, as in `getenv`.
fn parse_variables(block: &[u8]) -> HashMap<&[u8], &[u8]> {
    let variables = block.rsplit(|byte| *byte == 0).filter_map(|entry| {
        let index = entry.iter().position(|byte| *byte == b'=')?;
        Some((&entry[..index], &entry[index + 1..]))
    });
    variables.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exec_reports_only_changed_variables_and_masks_secrets() {
        let [parent, child] = [1, 2].map(|pid| ProcessKey { pid, pid_start: 0 });
        let mut tracker = EnvironmentTracker::default();
        tracker.record_exec(parent, b"A=1\0B=2\0SHLVL=1\0");
        tracker.record_fork(child, parent);
        let changes = tracker
            .record_exec(child, b"A=1\0SHLVL=2\0LD_PRELOAD=/x.so\0LD_PRELOAD=\0GH_TOKEN=abc\0");
        assert_eq!(
            format!("{changes:?}"),
            r#"{"B": None, "GH_TOKEN": Some("(masked)"), "LD_PRELOAD": Some("/x.so")}"#
        );
        assert!(tracker.list_secret_values(child).is_empty());
        tracker.record_exec(child, b"PWD=/workspace\0MODE=ordinary\0API_KEY=first1\nsecond\0");
        assert_eq!(tracker.list_secret_values(child), [b"first1", b"second"]);
        tracker.remove_process(parent);
        tracker.remove_process(child);
        assert_eq!(tracker.memory_bytes(), 0);
    }
}
