//! Go modules and workspaces.

use alibi_schemas::manifest::Registry;

use crate::files::{ProjectFiles, join_path};
use crate::plan::ProjectPlan;
use crate::versions::{PinnedVersions, format_version, parse_version};

pub(super) fn detect_project(
    files: &ProjectFiles,
    directory: &str,
    versions: &PinnedVersions,
    plan: &mut ProjectPlan,
) {
    let name = if files.contains(directory, "go.work") { "go.work" } else { "go.mod" };
    let text = files.read_text(directory, name).unwrap_or_default();
    let directive = text.lines().find_map(|line| line.trim().strip_prefix("go "));
    let minimum_version = directive.map_or_default(parse_version);
    let minimum_series = minimum_version.get(..2);
    // Go is backward compatible, so the latest release is used unless a usable one is pinned.
    let version = match versions.get_version("go").filter(|series| Some(*series) >= minimum_series)
    {
        Some(series) => format_version(series),
        None => minimum_series.map_or("*".into(), |series| format!(">={}", format_version(series))),
    };
    plan.add_tool("go", version);
    plan.registries.insert(Registry::Go);
    if !files.contains(directory, "vendor/modules.txt") {
        // A `replace` directive can name a module outside `directory`.
        plan.add_files(["**/go.mod".into(), "**/go.sum".into()]);
        plan.add_files(files.select_existing(directory, &["go.work", "go.work.sum"]));
        plan.add_command(directory, "go mod download");
        plan.add_outputs(["~/go/pkg".into()]);
    }
    plan.descriptions.push(format!("Go ({})", join_path(directory, name)));
}
