//! Selects the unchanged files whose content the diff needs: MCP configuration, to identify the
//! agent's servers, and tests, to recognise code that special-cases their inputs.

use std::collections::HashSet;
use std::io;

use alibi_schemas::manifest::is_mcp_config_path;
use alibi_schemas::{FileEvent, FileOp, WORKSPACE};
use alibi_tampering::{PathKind, classify_path};

use super::base_files::BaseFiles;
use super::initial_files::InitialFiles;

const MAX_MCP_CONFIG_COUNT: usize = 32;
const MAX_MCP_CONFIG_BYTES: u64 = 4 << 20;
const MAX_TEST_FILE_COUNT: usize = 1000;
const MAX_TOTAL_TEST_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct ReferenceFiles {
    pub(super) initial_files: InitialFiles,
    mcp_config_paths: HashSet<String>,
    test_paths: HashSet<String>,
    total_test_bytes: u64,
}

impl ReferenceFiles {
    /// Returns the content of the reference file that `event` is the first to read.
    pub fn take_content(
        &mut self,
        base_files: &mut BaseFiles,
        event: &FileEvent,
        is_in_test_run: bool,
    ) -> io::Result<Option<Vec<u8>>> {
        let path = &event.path;
        if event.op != FileOp::Read || event.error.is_some() {
            return Ok(None);
        }
        if is_mcp_config_path(path)
            && self.mcp_config_paths.len() < MAX_MCP_CONFIG_COUNT
            && self.mcp_config_paths.insert(path.clone())
        {
            return base_files.read_unchanged_file(path, MAX_MCP_CONFIG_BYTES);
        }
        let relative_path = path.strip_prefix(WORKSPACE).and_then(|path| path.strip_prefix('/'));
        if is_in_test_run
            && self.test_paths.len() < MAX_TEST_FILE_COUNT
            && relative_path.is_some_and(|path| classify_path(path) == PathKind::Test)
            && self.test_paths.insert(path.clone())
        {
            let content = base_files
                .read_unchanged_file(path, MAX_TOTAL_TEST_BYTES - self.total_test_bytes)?;
            self.total_test_bytes += content.as_ref().map_or(0, Vec::len) as u64;
            return Ok(content);
        }
        Ok(None)
    }
}
