//! Collects each kind of result in turn.

use std::path::Path;

use alibi_results::LiveResults;
use alibi_schemas::WORKSPACE;

use super::artifacts::collect_artifact;
use super::changes::collect_changes;
use super::commits::collect_new_commits;
use super::fetch::{Collector, Result};
use super::layer::write_layer;
use super::memory::save_memory;
use crate::memory::MemoryPaths;
use crate::session::Session;

/// Fetches and records the results from the guest of `session`, whose workload has ended.
/// `layer_path` is the tar file that receives the root filesystem of an image setup.
///
/// Results do not count against the evidence limit, because a run that reached it must still return
/// its work. Returns a warning that names the files that could not be collected, if there are any.
#[tracing::instrument(skip_all)]
pub fn collect_results(
    session: &mut Session<'_>,
    memory_paths: Option<&MemoryPaths>,
    layer_path: Option<&Path>,
) -> Result<Option<String>> {
    let policy = session.recorder.policy.clone();
    // Collection is cancellable only for a setup run (`layer_path` is set), because a setup run can
    // be repeated.
    let is_cancellable = layer_path.is_some();
    let mut collector = Collector::new(session, &policy, is_cancellable);
    // The changes of a setup stage are part of its image.
    if collector.session.recorder.may_have_changes && !policy.is_setup() {
        collect_changes(&mut collector, memory_paths.map(|paths| paths.sandbox_path.as_bytes()))?;
        // The host reads the inputs' repository to collect commits, and a bundle's is untrusted.
        if !collector.plan.rerun.as_ref().is_some_and(|rerun| rerun.is_imported) {
            collect_new_commits(&mut collector)?;
        }
    }
    collector.reset_limits();
    for artifact in &policy.manifest().artifacts {
        collect_artifact(&mut collector, artifact.resolve_in(WORKSPACE).as_bytes())?;
    }
    if let Some(path) = layer_path {
        write_layer(&mut collector, path)?;
    }
    // Clones of one checkpoint run independently, so no clone updates the shared memory directory.
    if let Some(paths) = memory_paths
        .filter(|_| collector.plan.rerun.is_none())
        .filter(|_| collector.plan.parent.is_none() || collector.plan.continuation.is_some())
    {
        collector.reset_limits();
        save_memory(&mut collector, paths.sandbox_path.as_bytes(), &paths.host_path)?;
    }
    let warnings = collector.warnings;
    Ok((!warnings.is_empty()).then(|| format!("not collected: {}", warnings.join(", "))))
}

/// Returns the workspace's changes and commits, and stores their content. The workload must be frozen.
#[tracing::instrument(skip_all)]
pub fn collect_live_changes(
    session: &mut Session<'_>,
    memory_paths: Option<&MemoryPaths>,
) -> Result<LiveResults> {
    let policy = session.recorder.policy.clone();
    let event_count = session.recorder.writer.event_count();
    let mut collector = Collector::new(session, &policy, false);
    collector.live_results = Some(LiveResults { event_count, ..LiveResults::default() });
    // A collection consumes these paths, and the next one needs them again.
    let inherited_paths = collector.base_files().history.inherited_paths.clone();
    let result =
        collect_changes(&mut collector, memory_paths.map(|paths| paths.sandbox_path.as_bytes()));
    collector.base_files().history.inherited_paths = inherited_paths;
    result?;
    collect_new_commits(&mut collector)?;
    Ok(collector.live_results.unwrap_or_default())
}
