//! Gets a run's image, including the changes of the manifest's setup stages.

use std::sync::Arc;

use alibi_assets::{EnvironmentVariables, Image, ProgressCallback};
use alibi_image::{ImageNames, ImageSource, get_image, get_or_build_setup_image};
use alibi_policy::{Policy, TOOLCHAIN_DIRECTORY, resolve_source};
use alibi_recorder::RunStore;
use alibi_schemas::manifest::{Manifest, RelativePath, SetupStage};
use alibi_schemas::{RunLimits, WORKSPACE};
use tracing::info;

use crate::error::{Error, Result};
use crate::home::Home;
use crate::request::Request;
use crate::workspace::{check_image_directory, hash_dependency_files};

/// The solver loads the complete index of the channel.
const MIN_TOOLCHAIN_MEMORY_BYTES: u64 = 3 << 30;
const MIN_TOOLCHAIN_DISK_BYTES: u64 = 8 << 30;
/// A package, and a variable that it needs because its activation script is not run.
const TOOLCHAIN_VARIABLES: [(&str, &str, &str); 5] = [
    ("openjdk", "JAVA_HOME", "$PREFIX/lib/jvm"),
    ("nodejs", "NPM_CONFIG_PREFIX", "/usr/local"),
    // node-gyp would otherwise download the headers.
    ("nodejs", "npm_package_config_node_gyp_nodedir", "$PREFIX"),
    ("go", "CC", "gcc"),
    ("go", "CXX", "g++"),
];

/// A callback that runs a setup request to completion.
pub type SetupRunner<'a> = &'a dyn Fn(&Request) -> Result<()>;

/// Calls `run_setup` for each stage whose result is not cached.
#[tracing::instrument(skip_all)]
pub fn prepare_image(
    home: &Home,
    request: &Request,
    progress: ProgressCallback<'_>,
    run_setup: SetupRunner<'_>,
) -> Result<Arc<Image>> {
    if let Some(image) = &request.base_image {
        return Ok(image.clone());
    }
    info!(image = %request.image.as_ref().unwrap_or(&request.policy.manifest().image), "getting the image");
    let source = resolve_image_source(request, &home.store)?;
    let mut image = Arc::new(get_image(&source, &home.cache, progress)?);
    // `alibi image add` runs its own commands instead.
    for stage_policy in request.policy.stages().iter().filter(|_| request.layer_path.is_none()) {
        image = apply_stage(home, request, stage_policy, image, progress, run_setup)?.into();
    }
    info!(source = %image.provenance().source, hash = %image.hash(), "selected the image");
    Ok(image)
}

/// Returns `base` with the changes of the stage that `policy` describes.
fn apply_stage(
    home: &Home,
    request: &Request,
    policy: &Policy,
    base: Arc<Image>,
    progress: ProgressCallback<'_>,
    run_setup: SetupRunner<'_>,
) -> Result<Image> {
    let mut stage_request = Request {
        policy: policy.clone(),
        command: policy.manifest().command.iter().map(Into::into).collect(),
        base_image: Some(base.clone()),
        limits: RunLimits { time_ms: None, output: None, ..request.limits },
        mounts: Default::default(),
        name: None,
        traces: Vec::new(),
        accepts_requests: false,
        published_ports: Vec::new(),
        records_syscalls: false,
        pause_on: None,
        terminal: None,
        ..request.clone()
    };
    if policy.stage() == Some(SetupStage::Toolchain) {
        let limits = &mut stage_request.limits;
        limits.memory = limits.memory.max(MIN_TOOLCHAIN_MEMORY_BYTES);
        limits.disk = limits.disk.max(MIN_TOOLCHAIN_DISK_BYTES);
    }
    let files_hash = hash_dependency_files(home, &stage_request)?;
    // The key includes the network rules and the mirrors. Otherwise one manifest could populate
    // another's image from a server that it controls.
    let Manifest { command, network, registries, users, dependencies, .. } = policy.manifest();
    let mirrors = policy.network().mirrors().iter();
    let mirrors = Vec::from_iter(mirrors.map(|mirror| (&mirror.config.url, &mirror.config.name)));
    let key =
        format!("{:?}", (command, network, registries, mirrors, users, dependencies, files_hash));
    let environment = build_stage_environment(&request.policy, policy.stage(), base.environment());
    get_or_build_setup_image(&base, &key, &environment, &home.cache, progress, |layer_path| {
        stage_request.layer_path = Some(layer_path.into());
        run_setup(&stage_request)?;
        let is_current = hash_dependency_files(home, &stage_request)? == files_hash;
        is_current.ok_or(Error::DependencyFilesChanged)
    })
}

/// Returns the variables of the image that results from `stage` of `run_policy`.
fn build_stage_environment(
    run_policy: &Policy,
    stage: Option<SetupStage>,
    base_environment: &EnvironmentVariables,
) -> EnvironmentVariables {
    let manifest = run_policy.manifest();
    let mut environment = base_environment.clone();
    let mut search_path = Vec::new();
    if stage == Some(SetupStage::Toolchain) {
        search_path.push(format!("{TOOLCHAIN_DIRECTORY}/bin"));
        for (package, name, value) in TOOLCHAIN_VARIABLES {
            if manifest.toolchain.contains_key(package) {
                environment.insert(name.into(), value.replace("$PREFIX", TOOLCHAIN_DIRECTORY));
            }
        }
    } else if stage == Some(SetupStage::Dependencies) {
        let directories = manifest.dependencies.iter().flat_map(|config| &config.path);
        let home = &run_policy.user().home;
        search_path.extend(directories.map(|directory| directory.resolve_in(home, WORKSPACE)));
    }
    search_path.extend(environment.remove("PATH"));
    environment.insert("PATH".into(), search_path.join(":"));
    environment
}

/// A path from the manifest must be inside the manifest's directory. One from `--image` need not be.
pub fn resolve_image_source(request: &Request, store: &RunStore) -> Result<ImageSource> {
    let declared_image = &request.policy.manifest().image;
    let resolve_declared_path = |path: &str| {
        let path: RelativePath = path.parse().expect("the policy has validated the path");
        resolve_source(&request.workspace, &path)
    };
    Ok(match (&request.image, declared_image.split_once(':')) {
        (None, Some(("archive", path))) => ImageSource::Archive(resolve_declared_path(path)?),
        (None, Some(("dir", path))) => {
            let directory = resolve_declared_path(path)?;
            check_image_directory(request, &directory)?;
            ImageSource::Directory(directory)
        }
        (requested_image, _) => ImageNames::new(store.root())
            .resolve(requested_image.as_ref().unwrap_or(declared_image))?,
    })
}
