//! `alibi export` and `import`.

use std::io::{IsTerminal, Write, stdout};
use std::path::{Path, PathBuf};

use alibi_engine::{Home, recovery};
use alibi_export::{ExportFormat, ExportOptions, ExportOutcome, ParquetTable};
use alibi_recorder::{BlobSelection, CopySigner, RunDirectory, RunStore};
use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::{output, progress};

#[derive(Args)]
pub struct ExportArguments {
    run: String,
    /// The output format
    #[arg(long, short)]
    format: ExportFormat,
    /// A file, `-` for standard output, or for `otlp` a collector's http(s):// URL
    #[arg(long = "out", short = 'o', value_name = "OUT", default_value = "-")]
    destination: PathBuf,
    /// The table to export with `--format parquet`
    #[arg(long, default_value = "events")]
    table: ParquetTable,
    #[command(flatten)]
    blobs: BlobArguments,
}

#[derive(Args)]
pub struct BlobArguments {
    /// Also include this data, which may be sensitive
    #[arg(long = "with", value_name = "KIND", value_delimiter = ',')]
    included_kinds: Vec<BlobKind>,
    /// Omit the agent's traces from a bundle; its diff can then never report a match
    #[arg(long)]
    without_traces: bool,
    /// Keep tokens and passwords in a bundle, which then keeps the run's original signatures
    #[arg(long)]
    unmasked: bool,
    /// An SSH key to sign a redacted bundle with, instead of alibi's own
    #[arg(long, env = "ALIBI_KEY", value_name = "FILE")]
    key: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum BlobKind {
    /// Versions of the files that the run changed
    Content,
    /// The bodies of HTTP requests and responses
    Bodies,
    /// The command's stdout and stderr
    Output,
    /// The model's reasoning and token counts, in HTML, Markdown and OTLP
    Reasoning,
    /// For `alibi rerun`: the files that the run started with, and its bodies. `all` omits them
    Inputs,
    All,
}

impl BlobArguments {
    fn to_selection(&self) -> BlobSelection {
        let is_included = |kind| {
            self.included_kinds.contains(&kind) || self.included_kinds.contains(&BlobKind::All)
        };
        BlobSelection {
            traces: !self.without_traces,
            content: is_included(BlobKind::Content),
            bodies: is_included(BlobKind::Bodies) || self.includes_inputs(),
            output: is_included(BlobKind::Output),
        }
    }

    pub fn includes_inputs(&self) -> bool {
        self.included_kinds.contains(&BlobKind::Inputs)
    }

    pub fn build_options<'a>(
        &'a self,
        store: &'a RunStore,
        table: ParquetTable,
    ) -> ExportOptions<'a> {
        let signer = CopySigner { store, key: self.key.as_deref() };
        ExportOptions {
            store,
            blobs: self.to_selection(),
            with_reasoning: (self.included_kinds.iter())
                .any(|kind| matches!(kind, BlobKind::Reasoning | BlobKind::All)),
            table,
            exporter: (!self.unmasked).then_some(signer),
        }
    }

    /// A bundle with content must include the changes of a run that ended without its results.
    pub fn recover_pending_results(&self, home: &Home, run: &RunDirectory) -> Result<()> {
        if self.to_selection().content && recovery::is_pending(home, run) {
            progress::locate_results(home, run)?;
        }
        Ok(())
    }

    pub fn print_omitted_kinds(&self) {
        let BlobSelection { traces, content, bodies, output } = self.to_selection();
        let omitted_kinds: Vec<_> = [(content, "content"), (bodies, "bodies"), (output, "output")]
            .into_iter()
            .filter_map(|(is_included, name)| (!is_included).then_some(name))
            .collect();
        if omitted_kinds.is_empty() {
            return;
        }
        let trace_note = if traces {
            "; the agent's traces are included, and contain its tool output and reasoning"
        } else {
            ""
        };
        output::print_status(&format!(
            "omitted the data that `--with {}` would add{trace_note}",
            omitted_kinds.join(",")
        ));
    }
}

pub fn export_run(home: &Home, arguments: &ExportArguments) -> Result<()> {
    let ExportArguments { run, format, destination, table, blobs } = arguments;
    let is_bundle = *format == ExportFormat::Bundle;
    ensure!(
        !blobs.unmasked || is_bundle,
        "--unmasked is only for `--format bundle`; `alibi events` prints the unredacted events"
    );
    ensure!(!blobs.includes_inputs() || is_bundle, "`--with inputs` is only for `--format bundle`");
    let run = home.store.find_run(run)?;
    let export_inputs = |progress: alibi_engine::ProgressCallback<'_>| {
        alibi_engine::export_inputs(home, &run, !blobs.unmasked, blobs.key.as_deref(), progress)
    };
    let inputs = blobs
        .includes_inputs()
        .then(|| progress::show_progress(false, export_inputs))
        .transpose()?;
    if is_bundle {
        blobs.recover_pending_results(home, &run)?;
    }
    let options = blobs.build_options(&home.store, *table);
    let write_export = |writer: &mut (dyn Write + Send)| -> Result<ExportOutcome> {
        Ok(match &inputs {
            Some(exported) => {
                alibi_export::export_bundle_with_inputs(&run, options, &exported.inputs, writer)?
            }
            None => alibi_export::export_run(&run, *format, options, writer)?,
        })
    };
    let url = destination
        .to_str()
        .filter(|url| url.starts_with("http://") || url.starts_with("https://"));
    let outcome = if let Some(url) = url {
        ensure!(
            *format == ExportFormat::Otlp,
            "only `otlp` can be exported to a URL; pass a file, or use `alibi push`"
        );
        alibi_export::push_otlp(&run, options, url)?;
        ExportOutcome::default()
    } else if destination == Path::new("-") {
        ensure!(
            *format == ExportFormat::Markdown || !stdout().is_terminal(),
            "this format cannot be written to a terminal; pass a file with -o"
        );
        write_export(&mut stdout())?
    } else if destination.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        // A pipe or a device, such as /dev/null, must not be replaced.
        write_export(&mut fs_err::OpenOptions::new().write(true).open(destination)?)?
    } else {
        replace_file(destination, &run, write_export)?
    };
    if is_bundle {
        blobs.print_omitted_kinds();
    }
    for path in inputs.iter().flat_map(|exported| &exported.screened_paths) {
        output::print_status(&format!(
            "omitted or masked an input that may hold credentials: {path}"
        ));
    }
    let BlobSelection { content, bodies, .. } = options.blobs;
    if *format == ExportFormat::Html && !content && !bodies {
        output::print_status(
            "the report has no file diffs or request bodies; `--with content,bodies` adds them",
        );
    }
    if outcome.is_redacted_copy {
        output::print_status(
            "the run contains tokens or passwords, so this is a redacted copy with new signatures; --unmasked exports the original",
        );
    }
    Ok(())
}

/// Replaces `destination` atomically, with a file that only its owner can read.
fn replace_file(
    destination: &Path,
    run: &RunDirectory,
    write_export: impl FnOnce(&mut (dyn Write + Send)) -> Result<ExportOutcome>,
) -> Result<ExportOutcome> {
    let format_context = || format!("cannot write {}", destination.display());
    let path = destination
        .canonicalize()
        .or_else(|_| std::path::absolute(destination))
        .with_context(format_context)?;
    ensure!(
        run.path.canonicalize().is_ok_and(|run_path| !path.starts_with(run_path)),
        "{} is the run itself; pass another output file",
        destination.display()
    );
    let directory = path.with_file_name("");
    ensure!(
        directory.is_dir(),
        "{}: its directory does not exist; create it first",
        format_context()
    );
    let mut file = tempfile::NamedTempFile::new_in(directory).with_context(format_context)?;
    let outcome = write_export(file.as_file_mut())?;
    file.persist(path).with_context(format_context)?;
    Ok(outcome)
}

pub fn import_bundles(store: &RunStore, paths: Vec<PathBuf>) -> Result<()> {
    for path in paths {
        let run = store.import_bundle(&RunDirectory::from_bundle(path)?)?;
        output::print_status(&format!("added the run {}", run.id));
    }
    Ok(())
}
