//! `alibi image`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use alibi_engine::Home;
use alibi_image::{
    EnvironmentVariables, ImageNames, ImageSource, build_layer_path, get_image, refresh_image,
    write_image_manifest,
};
use alibi_schemas::ProcessExit;
use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};

use crate::approval::approve_request;
use crate::arguments::{MachineArguments, build_manifest_request};
use crate::progress::show_progress;
use crate::terminal::{attached, signals};
use crate::{launch, output};

#[derive(Subcommand)]
pub enum ImageCommand {
    /// Build an image, and give it a name
    Add(Box<AddArguments>),
    /// List the named images
    Ls {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Update an image to the latest version of its tag or packages
    Refresh {
        /// An image name or source
        image: String,
    },
    /// Remove an image name
    Rm { name: String },
}

#[derive(Args)]
pub struct AddArguments {
    name: String,
    /// A registry reference, archive:PATH, dir:PATH or debian:PACKAGE,PACKAGE
    source: String,
    /// Run this command in a sandbox, and add its changes in /usr/local and /opt to the image
    #[arg(long, value_name = "COMMAND")]
    setup: Vec<String>,
    /// The manifest for the setup sandbox [default: ./alibi.toml, if it exists]
    #[arg(long, short, value_name = "FILE", requires = "setup")]
    manifest: Option<PathBuf>,
    /// Sign the manifest's current content without prompting
    #[arg(long, requires = "setup")]
    approve: bool,
    #[command(flatten)]
    machine: MachineArguments,
}

pub fn run_subcommand(home: &Home, command: ImageCommand) -> Result<()> {
    let names = ImageNames::new(home.store.root());
    match command {
        ImageCommand::Add(arguments) => add_image(home, &names, &arguments),
        ImageCommand::Refresh { image } => {
            let source = names.resolve(&image)?;
            let image =
                show_progress(false, |progress| refresh_image(&source, &home.cache, progress))?;
            output::print_status(&format!("the image is now {}", image.provenance().source));
            Ok(())
        }
        ImageCommand::Rm { name } => update_name(home, &names, &name, || names.remove(&name)),
        ImageCommand::Ls { json } => list_images(&names, json),
    }
}

fn add_image(home: &Home, names: &ImageNames, arguments: &AddArguments) -> Result<()> {
    let name = &arguments.name;
    let mut source = names.resolve(&arguments.source)?;
    ImageNames::validate_name(name)?;
    let build_image = |source: &ImageSource| {
        show_progress(false, |progress| get_image(source, &home.cache, progress))
    };
    let image = build_image(&source)?;
    if !arguments.setup.is_empty() {
        source = run_setup(home, arguments, image.environment())?;
        build_image(&source)?;
    }
    update_name(home, names, name, || names.add(name, &source))?;
    output::print_status(&format!("use it with `alibi run --image {name}`"));
    Ok(())
}

fn list_images(names: &ImageNames, json: bool) -> Result<()> {
    let sources: BTreeMap<_, _> =
        names.list()?.into_iter().map(|(name, source)| (name, source.to_string())).collect();
    let mut stdout = output::lock_stdout();
    if json {
        output::write_json(&mut stdout, &sources)?;
    } else {
        let mut rows = vec![["NAME", "SOURCE"].map(String::from)];
        rows.extend(sources.into_iter().map(|(name, source)| [name, source]));
        output::write_table(&mut stdout, &rows)?;
    }
    Ok(stdout.flush()?)
}

/// The resulting image cannot be rebuilt from a source, so it is saved in the store, not the cache.
fn run_setup(
    home: &Home,
    arguments: &AddArguments,
    environment: &EnvironmentVariables,
) -> Result<ImageSource> {
    let mut request = build_manifest_request(arguments.manifest.as_deref())?;
    approve_request(&home.store, &request, arguments.approve, None)?;
    arguments.machine.apply_to(&mut request);
    let images_directory = get_setup_images_directory(home);
    fs_err::create_dir_all(&images_directory)?;
    let directory = tempfile::Builder::new()
        .prefix(&arguments.name)
        .tempdir_in(&images_directory)
        .with_context(|| format!("cannot create a directory in {}", images_directory.display()))?;
    request.command = alibi_policy::build_setup_command(&arguments.setup).map(Into::into).into();
    request.image = Some(arguments.source.clone());
    request.layer_path = Some(build_layer_path(directory.path()));

    let run = launch::start_run(home, &request, false)?;
    let run_id = run.plan().id.clone();
    signals::forward_signals(run.controller(), false)?;
    let end = run.run_to_completion(attached::create_streams()?)?;
    if end.exit != Some(ProcessExit::Code(0)) || !end.has_results {
        let reason = end.detail.clone().unwrap_or(end.to_string());
        let hint = match request.manifest() {
            Some(_) => format!("`alibi policy suggest {run_id}` shows any missing network rules"),
            None => "with no manifest, it had no network".into(),
        };
        bail!("the setup failed ({reason}); {hint}");
    }
    let source = write_image_manifest(directory.path(), environment)?;
    drop(directory.keep());
    Ok(source)
}

fn get_setup_images_directory(home: &Home) -> PathBuf {
    home.store.root().join("images")
}

/// Calls `apply_update`, then deletes the setup image that `name` referred to if no name refers
/// to it any more.
fn update_name(
    home: &Home,
    names: &ImageNames,
    name: &str,
    apply_update: impl FnOnce() -> alibi_image::Result<()>,
) -> Result<()> {
    let old_source = names.list()?.remove(name);
    apply_update()?;
    if let Some(old_source) = &old_source
        && let ImageSource::Archive(directory) = old_source
        && directory.parent() == Some(&get_setup_images_directory(home))
        && names.list().is_ok_and(|sources| !sources.values().any(|source| source == old_source))
    {
        fs_err::remove_dir_all(directory)?;
    }
    Ok(())
}
