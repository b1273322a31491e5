//! The `[dependencies]` stage, which sees only the project's dependency files.

use std::path::Path;

use alibi_schemas::WORKSPACE;
use alibi_schemas::manifest::{
    AccessMode, AnchoredPath, Capability, DependenciesConfig, EntrySource, InvalidValue, Manifest,
    SetupStage, WorkspaceEntry,
};
use globset::{GlobBuilder, GlobSet};

use super::stage::{build_stage_manifest, check_commands};
use crate::document::{Error, ManifestDocument};

const MAX_PATTERN_COUNT: usize = 128;
/// Shell functions that let a package manager run without the project's sources.
const HELPER_FUNCTIONS: [(&str, &str); 3] = [
    ("remove_package_scripts", include_str!("remove_package_scripts.sh")),
    ("stub_cargo_targets", include_str!("stub_cargo_targets.sh")),
    ("link_python_project", include_str!("link_python_project.sh")),
];

/// The compiled `files` and `outputs` of `[dependencies]`. All paths are absolute, in the sandbox.
#[derive(Clone, Debug, Default)]
pub struct DependencyPaths {
    files: GlobSet,
    outputs: GlobSet,
    output_ancestors: GlobSet,
}

impl DependencyPaths {
    /// `document` is that of the complete manifest.
    pub(crate) fn new(
        config: &DependenciesConfig,
        home: &str,
        document: &ManifestDocument,
    ) -> Result<Self, Error> {
        let files: Vec<_> = config.files.iter().map(|file| file.resolve_in(WORKSPACE)).collect();
        let outputs: Vec<_> =
            config.outputs.iter().map(|output| output.resolve_in(home, WORKSPACE)).collect();
        let ancestors = outputs.iter().flat_map(|output| Path::new(output).ancestors().skip(1));
        let ancestors: Vec<_> = ancestors.map(|path| path.to_string_lossy().into()).collect();
        let compile = |key, patterns: &[String]| {
            compile_globs(patterns).map_err(|error| {
                let hint = "write a path with `*` or `**`";
                document
                    .build_error(&["dependencies", key], InvalidValue::new(error.to_string(), hint))
            })
        };
        Ok(Self {
            files: compile("files", &files)?,
            outputs: compile("outputs", &outputs)?,
            output_ancestors: compile("outputs", &ancestors)?,
        })
    }

    /// Returns whether `files` lists `path`, or a directory that contains it.
    pub fn is_input(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.files.is_match(ancestor))
    }

    /// Returns whether `outputs` lists `path` itself.
    pub fn is_output(&self, path: &Path) -> bool {
        self.outputs.is_match(path)
    }

    pub fn is_in_output(&self, path: &Path) -> bool {
        !self.outputs.is_empty() && path.ancestors().any(|ancestor| self.is_output(ancestor))
    }

    pub fn can_contain_output(&self, directory: &Path) -> bool {
        self.output_ancestors.is_match(directory)
    }
}

fn compile_globs(patterns: &[String]) -> Result<GlobSet, globset::Error> {
    let globs =
        patterns.iter().map(|pattern| GlobBuilder::new(pattern).literal_separator(true).build());
    GlobSet::new(globs.collect::<Result<Vec<_>, _>>()?)
}

pub(super) fn build_manifest(
    run_manifest: &Manifest,
    document: &ManifestDocument,
) -> Result<Option<Manifest>, Error> {
    let Some(config) = &run_manifest.dependencies else { return Ok(None) };
    check_commands(&config.commands, SetupStage::Dependencies, document)?;
    check_paths(config, document)?;
    let root_source = run_manifest.workspace.get(".").map(|entry| entry.content.clone());
    let Some(content @ EntrySource::Copy(_)) = root_source else {
        let problem = "`[dependencies]` needs a workspace that is a copy of a directory";
        let hint = "add `\".\" = { copy = \".\" }` to `[workspace]`, or remove `[dependencies]`";
        return Err(document.build_error(&["files"], InvalidValue::new(problem, hint)));
    };
    let used_functions = HELPER_FUNCTIONS
        .into_iter()
        .filter(|(name, _)| config.commands.iter().any(|command| command.contains(name)));
    let definitions = used_functions.map(|(_, definition)| definition.to_owned());
    let commands: Vec<_> = definitions.chain(config.commands.iter().cloned()).collect();
    Ok(Some(Manifest {
        capabilities: vec![Capability::Shell, Capability::Filesystem],
        workspace: [(".".into(), WorkspaceEntry { content, access: AccessMode::Write })].into(),
        // The outputs can contain the path of the home directory.
        users: run_manifest.users.clone(),
        dependencies: Some(config.clone()),
        ..build_stage_manifest(run_manifest, &commands, &run_manifest.registries, &config.network)
    }))
}

fn check_paths(config: &DependenciesConfig, document: &ManifestDocument) -> Result<(), Error> {
    let DependenciesConfig { files, outputs, path, .. } = config;
    for (key, count) in [("files", files.len()), ("outputs", outputs.len()), ("path", path.len())] {
        document.require_at_most(MAX_PATTERN_COUNT, count, &[key], "paths")?;
    }
    for (index, output) in outputs.iter().enumerate() {
        let (AnchoredPath::Home(pattern) | AnchoredPath::Relative(pattern)) = output;
        let key = ["outputs", &index.to_string()];
        document.require(
            !pattern.as_str().contains("**"),
            &key,
            "an output cannot contain `**`",
            "name the directory, or use `*` for each level",
        )?;
        // Changes to an output are not results, so a broad pattern would discard the run's work.
        let name = pattern.as_str().rsplit('/').next().unwrap_or_default();
        document.require(
            !name.contains(['*', '?', '[', '{', '}']) && name != ".git",
            &key,
            "the last component of an output cannot be a wildcard or `.git`",
            "name the directory, as in \"packages/*/node_modules\"",
        )?;
    }
    for (index, directory) in path.iter().enumerate() {
        let key = ["path", &index.to_string()];
        let problem = "a directory in `PATH` cannot contain `:`";
        document.require(!directory.to_string().contains(':'), &key, problem, "rename it")?;
    }
    Ok(())
}
