//! Finds the test fixtures that the workspace's secret screening would exclude.

use std::path::Path;

use alibi_schemas::credential::is_credential_path;
use alibi_secrets::{ScreeningResult, mask_tokens, screen_file};
use gix::index::entry::Mode;

use crate::files::{is_plain_path, split_path};

const TEST_DIRECTORIES: [&str; 7] =
    ["test", "tests", "__tests__", "spec", "testdata", "fixtures", "__fixtures__"];
const MAX_FIXTURE_COUNT: usize = 32;
const MAX_FIXTURE_BYTES: u64 = 32 << 10;

/// Returns the paths relative to `root`, or `None` outside a repository. A file that differs from
/// git's index may have this machine's real values, and is omitted.
pub(super) fn list_secret_fixtures(root: &Path) -> Option<Vec<String>> {
    let root = root.canonicalize().ok()?;
    let repository = gix::discover(&root).ok()?;
    let work_directory = repository.workdir()?.canonicalize().ok()?;
    let prefix = root.strip_prefix(work_directory).ok()?;
    let index = repository.index().ok()?;
    let paths = index.entries().iter().filter_map(|entry| {
        let path = Path::new(str::from_utf8(entry.path(&index)).ok()?);
        let path = path.strip_prefix(prefix).ok()?.to_str()?;
        let is_candidate = entry.mode != Mode::SYMLINK
            && split_path(path).0.split('/').any(|name| TEST_DIRECTORIES.contains(&name))
            && (is_credential_path(path) || path.ends_with(".pem"))
            && is_plain_path(path);
        let host_path = is_candidate.then(|| root.join(path))?;
        host_path.canonicalize().ok().filter(|target| *target == host_path)?;
        let content = alibi_input::read_file(host_path, MAX_FIXTURE_BYTES).ok()?;
        let id = gix::objs::compute_hash(entry.id.kind(), gix::objs::Kind::Blob, &content).ok()?;
        (id == entry.id && is_harmless_fixture(path, &content)).then(|| path.to_owned())
    });
    Some(paths.take(MAX_FIXTURE_COUNT).collect())
}

/// A committed private key is a test server's, whereas a committed API token may be valid.
fn is_harmless_fixture(path: &str, content: &[u8]) -> bool {
    let is_pem_file = content.trim_ascii_start().starts_with(b"-----BEGIN ");
    screen_file(Path::new(path), content) != ScreeningResult::Copied
        && (is_pem_file || mask_tokens(content) == content)
}
