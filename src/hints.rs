//! The suggested fix for each error, which is printed after `fix:`.

use std::io::ErrorKind;

use alibi_engine::doctor::{CGROUP_HINT, HOST_PROBES_HINT, JAIL_HINT, format_install_hint};
use alibi_engine::{Error as EngineError, PortError, RerunProblem, SandboxError, VmmError};
use alibi_export::Error as ExportError;
use alibi_image::{AssetError, Error as ImageError, ImageBuildError};
use alibi_policy::presets::NoSubscriptionError;
use alibi_recorder::Error as StoreError;
use alibi_results::{Error as ResultsError, MissingReason};
use alibi_schemas::error::format_error_chain;
use alibi_schemas::{EndCause, RunEnd};
use alibi_trace::TraceError;
use alibi_view::{Error as ViewError, MissingBody};

use crate::output;

const APT_UNAVAILABLE_HINT: &str = "use a registry image that has those programs, such as --image node:26, or archive:PATH from `podman save` or `docker save`";
const PACKAGE_MANAGER_HINT: &str = "check that `apt-get update` works on this host";
const DISK_FULL_HINT: &str = "free some disk space; `alibi rm` deletes runs";
const NAME_HINT: &str = "use up to 64 letters, digits, `.`, `_` and `-`, starting with a letter or digit, and not `last`";

/// Prints `error` and its hint to stderr.
pub fn print_error_with_hint(error: &anyhow::Error) {
    let message = format_message(error);
    let hint = find_hint(error);
    match (error.downcast_ref(), error.downcast_ref()) {
        // A manifest error has its own source snippet and hint, and is already escaped.
        (Some(EngineError::Manifest(error)), _) => output::print_stderr_line(&error.to_string()),
        (_, Some(ResultsError::Conflicts(_) | ResultsError::MissingContent(_))) => {
            output::print_multiline_error(&message, hint.as_deref())
        }
        (Some(error), _) if error.kind() == alibi_engine::ErrorKind::SetupFailed => {
            output::print_multiline_error(&message, hint.as_deref())
        }
        _ => output::print_error(&message, hint.as_deref()),
    }
}

/// Returns the message of `error` and of each of its sources.
pub fn format_message(error: &anyhow::Error) -> String {
    format_error_chain(error.as_ref())
}

/// Returns the hint for `error`. If a run failed to start, the hint includes the path of its log.
pub fn find_hint(error: &anyhow::Error) -> Option<String> {
    if let Some(error) = error.downcast_ref::<EngineError>() {
        let hint = find_engine_hint(error);
        let Some(log_path) = error.log_path() else { return hint };
        let run_id = log_path.file_stem().unwrap_or_default().display();
        let log_hint = format!("`alibi logs {run_id}` prints the log {}", log_path.display());
        return Some(hint.map_or(log_hint.clone(), |hint| format!("{hint}; {log_hint}")));
    }
    if let Some(error) = error.downcast_ref() {
        return find_image_hint(error);
    }
    let hint = if let Some(error) = error.downcast_ref() {
        find_view_hint(error)
    } else if let Some(error) = error.downcast_ref() {
        Some(get_trace_hint(error))
    } else if let Some(error) = error.downcast_ref() {
        find_results_hint(error)
    } else if let Some(error) = error.downcast_ref() {
        find_database_hint(error)
    } else if let Some(error) = error.downcast_ref() {
        find_export_hint(error)
    } else if error.is::<MissingBody>() {
        Some("`alibi events RUN kind:upload` lists the files that the requests carried")
    } else if error.is::<NoSubscriptionError>() {
        Some("omit --subscription, and use an API key")
    } else {
        find_store_hint(error.downcast_ref()?)
    };
    hint.map(Into::into)
}

/// Returns the hint for `end.cause`, for a run that ended with a `detail` message.
pub fn find_run_end_hint(end: &RunEnd) -> Option<&'static str> {
    match end.cause {
        EndCause::NotStarted => Some(
            "the base image has only busybox, and --image selects another; a program in the workspace needs ./ and execute permission",
        ),
        EndCause::Limit if end.limit.is_none() => Some(DISK_FULL_HINT),
        EndCause::Finished if !end.has_results => {
            Some("fix the cause, then `alibi patch` recovers the results")
        }
        EndCause::Finished | EndCause::Limit => Some("`alibi run --help` lists the limits"),
        EndCause::Stopped | EndCause::Failed => None,
    }
}

fn get_rerun_hint(problem: &RerunProblem) -> &'static str {
    match problem {
        RerunProblem::Live => "wait until it ends, or stop it with `alibi kill`",
        RerunProblem::Damaged(_) => "`alibi verify RUN` checks the run's record",
        RerunProblem::NotATask(_) => {
            "pass a run that `alibi run` started; `alibi ls` lists the runs"
        }
        RerunProblem::NoState(_) | RerunProblem::InputTooLarge => {
            "pass a bundle that was exported with `--with inputs`, or record the task again"
        }
        RerunProblem::NoInputs | RerunProblem::InvalidInputs(_) | RerunProblem::BodyDeleted => {
            "pass a bundle from `alibi export RUN -f bundle --with inputs`, run where the complete run is"
        }
        RerunProblem::NoParentState(..) | RerunProblem::Continuation => {
            "use the first run of the chain; `alibi show RUN` names the run that this one continues"
        }
        RerunProblem::NotApproved => {
            "run this in a terminal to review it, or read `alibi show RUN --json` and pass --approve"
        }
        RerunProblem::HostBackend => "pass --backend auto, which selects a VM",
        RerunProblem::LocalImage(_) => "check that image, and pass its name or a copy with --image",
        RerunProblem::FixedImage => "omit --image, which is only for a bundle",
        RerunProblem::OtherUser(_) => "give the manifest the same `[users]` as the run's",
        RerunProblem::ExternalDatabase(_) => {
            "pass a --manifest whose `[database]` has only a `seed`"
        }
    }
}

pub fn find_engine_hint(error: &EngineError) -> Option<String> {
    let hint = match error {
        EngineError::Detached(error) => return error.hint.clone(),
        EngineError::StartFailed(failure) => return find_engine_hint(&failure.error),
        EngineError::Vmm(VmmError::ToolNotFound(tool) | VmmError::UnusableProgram { tool, .. }) => {
            return Some(format_install_hint(*tool));
        }
        EngineError::Vmm(error) => find_vmm_hint(error)?,
        EngineError::Store(error) => find_store_hint(error)?,
        EngineError::Database(error) => find_database_hint(error)?,
        EngineError::Image(error) => return find_image_hint(error),
        EngineError::Secret(error) => return Some(error.hint()),
        EngineError::Sandbox(error) => get_sandbox_hint(error),
        EngineError::Gateway(_) => {
            "check SSL_CERT_FILE, the proxy variables, and that the host has free memory"
        }
        EngineError::CredentialSourceInWorkspace(_) => {
            "move the file out of the directories that the manifest copies, or add it to .gitignore"
        }
        EngineError::ImageContainsSecret(_) => {
            "move the file out of that directory, or pass the directory explicitly with --image"
        }
        EngineError::GatewayJail(_) => JAIL_HINT,
        EngineError::NoGateway => {
            "only a run with a manifest has network access; create one with `alibi init`"
        }
        EngineError::NotLive => {
            "`alibi ls` shows which runs are live; only the user who started a run can control it"
        }
        EngineError::Port(error) => get_port_hint(error),
        EngineError::RequestNotHeld(_) => {
            "it may have been decided or have expired; `alibi approvals RUN` lists the waiting requests"
        }
        EngineError::NoTerminal => "start the run from a terminal, or with --detach or --tui",
        EngineError::RunEndedDuringExec => "`alibi show RUN` shows how the run ended",
        EngineError::LiveWorkspace(_) => "fix the cause and try again; the run is not affected",
        EngineError::NoRuleForEvent(_) => {
            "`alibi events RUN is:refused` lists the denials, and `alibi why` shows the rule for each"
        }
        EngineError::SetupPolicyImmutable => {
            "add the output of `alibi policy suggest RUN` to the manifest, and run again"
        }
        EngineError::PolicyUpdateRejected(_) => {
            "change only hosts and `allow` lists, or start a new run"
        }
        EngineError::SandboxEnded(_) => {
            "raise that limit in the manifest, and create the checkpoint again"
        }
        EngineError::CheckpointNotFound(_) => "`alibi snapshot ls` lists the unexpired checkpoints",
        EngineError::InvalidCheckpointName(_) => NAME_HINT,
        EngineError::CheckpointNameTaken(_) => {
            "choose another name, or delete that checkpoint with `alibi snapshot rm`"
        }
        EngineError::UnusableCheckpoint { .. } => "create it again with `alibi snapshot create`",
        EngineError::FixedByCheckpoint(_) => {
            "omit that option, or pass it to `alibi snapshot create`"
        }
        EngineError::HomeNotFound => "set HOME, or both ALIBI_HOME and ALIBI_CACHE",
        EngineError::Source(_) => {
            "move it into the manifest's directory, or declare it as a `mount` and bind it with --mount"
        }
        EngineError::ReadManifest { .. } => {
            "check the path, or create a manifest with `alibi init`"
        }
        EngineError::ManifestChanged(_) => "review the manifest, and start the run again",
        EngineError::Personal(_) => {
            "correct the personal file, or run without it with --no-personal"
        }
        EngineError::PersonalNotApproved(_) => {
            "review it with `alibi personal show`, then use `alibi personal approve`; or pass --no-personal"
        }
        EngineError::NotSigned(_) => {
            "review its permissions with `alibi check`, then use `alibi sign` or --approve"
        }
        EngineError::SetupFailed { run_id, .. } => {
            return Some(format!(
                "`alibi events {run_id} --kind output,denied` shows its output and denials; `alibi policy suggest {run_id}` prints the rules to add"
            ));
        }
        EngineError::DependencyFilesChanged => "start the run again",
        EngineError::MirrorSettings(_) => {
            "correct that setting, or declare `[[mirrors]]` in the manifest to override this machine's"
        }
        EngineError::NoCommand => {
            "pass a command, as in `alibi run -- sh`, or set `command` in alibi.toml"
        }
        EngineError::MountNotBound(name) => return Some(format!("add --mount {name}=DIR")),
        EngineError::MountNotDeclared(name) => {
            return Some(format!(
                "add a workspace entry with `mount = \"{name}\"`, or omit --mount"
            ));
        }
        EngineError::VariableNotSet(_) => {
            "set the variable, or remove it from the manifest's [env]"
        }
        EngineError::HostProbesRequired(_) => HOST_PROBES_HINT,
        EngineError::NotCopied { .. } => {
            "remove that entry from the manifest; declare a secret under [credentials], or list a non-secret file in `allow_secrets`"
        }
        EngineError::Git { .. } => {
            "`git` must be the root of a repository with its own history, and `ref` a commit in it"
        }
        EngineError::OutOfRange(_) => "see `alibi run --help`; a size needs a unit, as in 512MiB",
        EngineError::WorkspaceTooLarge { .. } => {
            "run from the project's directory, or add unneeded files to .gitignore"
        }
        EngineError::InvalidCacheSize(_) | EngineError::InvalidStateSize(_) => {
            "use a number and a unit, as in 8GiB"
        }
        EngineError::InvalidBootTimeout(_) => "use a whole number, as in 120",
        EngineError::Output(_) => "`alibi events last --kind output` prints the recorded output",
        EngineError::HostProbesExited => {
            "run `alibi doctor`, and check that the host has free memory"
        }
        EngineError::DrivesMissing { .. } => {
            "set ALIBI_CACHE to the value that the run used; otherwise `alibi cat RUN PATH` prints a file that the run wrote"
        }
        EngineError::NotRetestable(_) | EngineError::RetestInconclusive(_) => {
            "pass an intact run that has ended on this machine; `alibi ls` lists the runs"
        }
        EngineError::NotRerunnable { problem, .. }
        | EngineError::InputsNotExportable { problem, .. } => get_rerun_hint(problem),
        EngineError::NotContinuable { problem, .. } => {
            return Some(crate::continuation::format_hint(problem));
        }
        EngineError::NotRewindable { problem, .. } => {
            return Some(crate::continuation::format_rewind_hint(problem));
        }
        EngineError::IncompleteRewind(_) => "choose a later point, or pass --allow-incomplete",
        EngineError::ConversationCut(_) => {
            "`alibi apply RUN --call ID` applies the changes up to that point"
        }
        EngineError::FixedByContinuedRun => "omit --image",
        EngineError::ParentContentMissing => "`alibi verify RUN` checks the run's record",
        EngineError::Results(error) => find_results_hint(error)?,
        EngineError::RetestHasNoResults(_) => "pass the run that was retested",
        EngineError::UntrustedRecovery(_) => "`alibi verify RUN` checks the run's signatures",
        EngineError::RecoveryFailed(cause) => {
            let retry_hint = "the run's drives are kept, so you can retry the same command";
            return Some(match find_engine_hint(cause) {
                Some(hint) => format!("{hint}; {retry_hint}"),
                None => retry_hint.into(),
            });
        }
        EngineError::ResultsNotCollected(_) => {
            "`alibi cat RUN PATH` prints a file that the run wrote"
        }
        EngineError::Io(error) => find_io_hint(error.kind())?,
        EngineError::Manifest(_) => return None,
    };
    Some(hint.into())
}

fn get_port_hint(error: &PortError) -> &'static str {
    match error {
        PortError::InUse(_) | PortError::Duplicate(_) | PortError::Listen { .. } => {
            "choose another HOST_PORT, or 0 for any free port, as in 0:3000"
        }
        PortError::Privileged(_) => "choose a HOST_PORT of 1024 or above, as in 8080:80",
        PortError::AlreadyPublished(_) | PortError::TooMany => {
            "`alibi port rm RUN HOST_PORT` closes a published port"
        }
        PortError::NotPublished(_) => "`alibi port ls RUN` lists the published ports",
    }
}

fn get_sandbox_hint(error: &SandboxError) -> &'static str {
    match error {
        SandboxError::NotASandbox => "start a sandbox with `alibi sandbox create`",
        SandboxError::Ended => {
            "`alibi show RUN` shows the cause; `alibi sandbox create` starts a new sandbox"
        }
        SandboxError::Busy => "retry after one of the pending requests has ended",
        SandboxError::Paused => "resume it with `alibi resume RUN`",
        SandboxError::IsSetupRun => {
            "wait for the setup to finish; `alibi snapshot create` then starts from its image"
        }
        SandboxError::NoShell => {
            "run the manifest's command unchanged, or add `shell` to the manifest's capabilities"
        }
        SandboxError::NoCommand => "pass a command after --, or set `command` in alibi.toml",
        SandboxError::NotStarted(_) => {
            "check the working directory, that the image has `sh`, and the process limit"
        }
        SandboxError::NotAnArtifact(_) => {
            "copy the file to an artifact path, or add it to `artifacts` and start a new sandbox; with no manifest, copy it to /workspace"
        }
        SandboxError::ReadOnly { rule, .. } => match rule.as_str() {
            "capabilities.filesystem" => {
                "write under /tmp, or add `filesystem` to the manifest's capabilities"
            }
            "image" => "write under /tmp, or in a workspace entry with `access = \"write\"`",
            _ => "write under /tmp, or set `access = \"write\"` on that entry in the manifest",
        },
        SandboxError::Mounted(_) => {
            "read the file in the host directory that the mount is bound to"
        }
        SandboxError::File { .. } => {
            "use a regular file that the sandbox's user can access, and a path without symlinks"
        }
        SandboxError::TooLarge { .. } => "split it, or compress it",
        SandboxError::HostBackendUnsupported => "omit --backend to use a microVM",
        SandboxError::HasMounts => {
            "`alibi snapshot create -- SETUP` creates a checkpoint without the mounts"
        }
        SandboxError::HasDatabase => "use a manifest that has no [database]",
        SandboxError::ContainsSecrets(_) => {
            "move each secret under [credentials], or pass it to --allow-secret to copy it into every clone"
        }
        SandboxError::CheckpointFailed(_) => {
            "check that the host has free memory and disk space, and retry"
        }
    }
}

fn find_image_hint(error: &ImageError) -> Option<String> {
    let hint = match error {
        ImageError::Asset(error)
        | ImageError::Build { source: ImageBuildError::Asset(error), .. } => {
            return find_asset_hint(error);
        }
        ImageError::InvalidSource { .. } | ImageError::UnknownName(_) => {
            "`alibi image ls` lists the names, and `alibi image add --help` the source formats"
        }
        ImageError::InvalidName(_) => {
            "use up to 64 letters, digits, `.`, `_` and `-`, and not `base`"
        }
        ImageError::CorruptNamesFile { .. } => "repair or delete that file",
        ImageError::UnknownFormat { .. } => "upgrade alibi",
        ImageError::Build { source, .. } => match source {
            ImageBuildError::Registry(_) => "check the network, the proxy and the certificates",
            ImageBuildError::RetriesExhausted(_) => {
                "try again later; the layers that were downloaded are in the cache"
            }
            ImageBuildError::LoginUnavailable(_) => {
                "check `credsStore` and `credHelpers` in ~/.docker/config.json, and run `docker login`"
            }
            ImageBuildError::NotFound => "check the image's name and tag",
            ImageBuildError::Unauthorized => {
                "log in with `docker login`, or use `docker save` and archive:PATH"
            }
            ImageBuildError::UnsupportedPlatform(_) => "use an image for linux/amd64",
            ImageBuildError::UnexpectedImageCount(_) => "save one image in each archive",
            ImageBuildError::Unreadable { .. } | ImageBuildError::DigestMismatch { .. } => {
                "pull or save the image again"
            }
            _ => "rebuild the image within the limits in docs/images.md",
        },
    };
    Some(hint.into())
}

fn find_asset_hint(error: &AssetError) -> Option<String> {
    let hint = match error {
        AssetError::Io { source } => find_io_hint(source.kind())?,
        AssetError::ToolNotFound(tool) => return Some(format_install_hint(*tool)),
        AssetError::ToolFailed { program, .. } if program.ends_with("mmdebstrap") => {
            "check the package names; a non-root user also needs uidmap or fakechroot"
        }
        AssetError::ToolFailed { .. } => "run `alibi doctor`",
        AssetError::PackageManager { .. } => PACKAGE_MANAGER_HINT,
        AssetError::Archive(error) => error.hint(),
        AssetError::AptUnavailable => APT_UNAVAILABLE_HINT,
    };
    Some(hint.into())
}

fn find_vmm_hint(error: &VmmError) -> Option<&'static str> {
    Some(match error {
        VmmError::Io { source, .. } => find_io_hint(source.kind())?,
        VmmError::PackageManager { .. } => PACKAGE_MANAGER_HINT,
        VmmError::UnusableKernel { .. } => {
            "omit --kernel and ALIBI_KERNEL to use Debian's kernel, or use x86-64 Linux 5.19 or later with BTF and PVH"
        }
        VmmError::Archive(error) => error.hint(),
        VmmError::AptUnavailable => APT_UNAVAILABLE_HINT,
        VmmError::KvmUnavailable(_) => {
            "omit --backend and --accel to use emulation; `alibi doctor` shows how to enable KVM"
        }
        VmmError::JailUnavailable(_) => JAIL_HINT,
        VmmError::NotRoot => "run alibi with sudo, or omit --backend to use a microVM",
        VmmError::CgroupUnavailable(_) => CGROUP_HINT,
        VmmError::GuestTimeout { .. } => {
            "run `alibi doctor`; on a slow or busy host, raise --boot-timeout or ALIBI_BOOT_TIMEOUT"
        }
        VmmError::VmExited(_) | VmmError::Supervisor(_) | VmmError::RequestFailed { .. } => {
            "run `alibi doctor`; omit --kernel if you set it, and check that the host has free memory and disk space"
        }
        VmmError::Protocol(_) => {
            "do not trust this run's guest events: its kernel or supervisor may be compromised"
        }
        VmmError::ToolNotFound(_)
        | VmmError::ToolFailed { .. }
        | VmmError::UnusableProgram { .. } => "run `alibi doctor`",
    })
}

fn find_store_hint(error: &StoreError) -> Option<&'static str> {
    Some(match error {
        StoreError::Io { source, .. } => find_io_hint(source.kind())?,
        StoreError::NoRuns => "record a run with `alibi demo` or `alibi run -- COMMAND`",
        StoreError::RunNotFound(_) => "`alibi ls` lists the runs",
        StoreError::Ambiguous { .. } => "use a full run id; `alibi ls --json` lists them",
        StoreError::DuplicateName(_) => "choose another name, or delete that run with `alibi rm`",
        StoreError::InvalidName(_) => NAME_HINT,
        StoreError::StillLive(_) => "wait for the run to end, or stop it with `alibi kill`",
        StoreError::Corrupt { .. } => {
            "`alibi events` prints the events before the corruption; `alibi rm` deletes the run"
        }
        StoreError::CannotSign { .. } => {
            "pass --key an SSH key that `ssh-keygen -Y sign` can use, or omit --key"
        }
        StoreError::InvalidPublicKey { .. } => {
            "pass a .pub file, such as keys/signing.pub in the signer's store"
        }
        StoreError::NotTrusted(_) => {
            "`alibi trust` lists the fingerprints; the store's own key is always trusted"
        }
        StoreError::BlobNotFound(_) => {
            "`alibi events RUN --json --path PATH` prints each version's hash"
        }
        StoreError::InvalidBundle { .. } | StoreError::VerificationFailed { .. } => {
            "export it again from the original store: `alibi export RUN --format bundle`"
        }
        StoreError::ReadOnlyBundle(_) => {
            "delete the file, or export a new bundle from it with fewer `--with` values"
        }
        StoreError::AlreadyStored(_) => "use the stored run, or delete it first with `alibi rm`",
        StoreError::NoContent { .. } => "`alibi events RUN --path PATH` lists the file's events",
        StoreError::StaleContent { .. } => {
            "`alibi cat RUN PATH --at SEQ` prints the last version that was recorded by that event"
        }
        StoreError::UnknownFormat { .. } => "upgrade alibi",
    })
}

fn find_view_hint(error: &ViewError) -> Option<&'static str> {
    Some(match error {
        ViewError::Store(error) => find_store_hint(error)?,
        ViewError::Filter { .. } => "`alibi events --help` lists the filter terms",
        ViewError::CallNotFound { .. } | ViewError::AmbiguousCall { .. } => {
            "`alibi trace RUN` lists the calls' ids; --at selects an event instead"
        }
        ViewError::RequestNotFound { .. } => {
            "`alibi events RUN kind:http,upload` lists the requests"
        }
        ViewError::Pattern(_) => "use a glob such as '/workspace/*.py'",
    })
}

fn get_trace_hint(error: &alibi_trace::Error) -> &'static str {
    match error.source {
        TraceError::Io(_) => "pass a readable file on this host",
        TraceError::UnreadCalls { .. } => {
            "update alibi, or convert the trace to the format for your own agent in docs/traces.md"
        }
        TraceError::Malformed(_) | TraceError::LineTooLong(_) => {
            "a trace has one JSON object on each line; fix or delete that line"
        }
        _ => "pass a complete agent trace, in a format that docs/traces.md lists",
    }
}

fn find_results_hint(error: &ResultsError) -> Option<&'static str> {
    Some(match error {
        ResultsError::Store(error) => find_store_hint(error)?,
        ResultsError::BrokenChain(_) => "omit --chain, or import the missing run",
        ResultsError::StillLive => "wait for the run to end; `alibi watch RUN` follows it",
        ResultsError::NoResults => {
            "`alibi show RUN` shows how the run ended, and `alibi cat RUN PATH` prints a file that it wrote"
        }
        ResultsError::NotSealed(_) => {
            "get an intact copy of the run; `alibi verify RUN` checks a copy"
        }
        ResultsError::MissingContent(files)
            if files.iter().any(|file| file.reason == MissingReason::Deleted) =>
        {
            "use a bundle that was exported `--with content`, or skip those files with `--exclude PATH`"
        }
        ResultsError::Malformed { .. } | ResultsError::MissingContent(_) => {
            "skip a file or directory with `--exclude PATH`"
        }
        ResultsError::UnmatchedExclude(_) => {
            "pass the path of a file or directory as the run lists it"
        }
        ResultsError::NoProjectRun { .. } => {
            "name the run instead of `last`, or change to its project directory"
        }
        ResultsError::NoSource => "pass the target directory with `--to DIR`",
        ResultsError::UntrustedSource(_) => {
            "pass the target directory with `--to DIR`, or trust the signer with `alibi trust FILE.pub`"
        }
        ResultsError::OpenDirectory { .. } | ResultsError::InsideGit(_) => {
            "use another target directory"
        }
        ResultsError::Conflicts(_) => {
            "rename your own versions, skip those files with `--exclude PATH`, or use another target directory; `--commits-only` imports only the commits"
        }
        ResultsError::Io { .. } | ResultsError::WriteJournal(_) => {
            "check the directory's permissions and free space, then retry"
        }
        ResultsError::RecordApply(_) => DISK_FULL_HINT,
        ResultsError::Cancelled => "run the command again",
        ResultsError::InvalidJournal(_) => {
            "check the journal's permissions; if no apply was interrupted in that directory, delete the journal"
        }
        ResultsError::Unfinished { .. } => {
            "fix the cause; the next apply in that directory resumes"
        }
        ResultsError::Output(_) => "check that the output's filesystem has free space",
    })
}

fn find_export_hint(error: &ExportError) -> Option<&'static str> {
    Some(match error {
        ExportError::Store(error) => find_store_hint(error)?,
        ExportError::Replay(error) => find_view_hint(error)?,
        ExportError::Write(_) | ExportError::Parquet(_) => {
            "check the output path, and that its filesystem has free space"
        }
        ExportError::Altered(_) => {
            "`alibi events` prints the events that are still readable; copy the run's directory to preserve it"
        }
        ExportError::NoOutput => {
            "export from the original run, or from a bundle that was exported `--with output`"
        }
        ExportError::Collector(_) => {
            "pass the URL of an OTLP/HTTP receiver, usually on port 4318, and set its credentials in OTEL_EXPORTER_OTLP_HEADERS"
        }
        ExportError::InvalidAddress(_) => "use s3://BUCKET/PREFIX, or file:///DIRECTORY",
        ExportError::Storage(_) => {
            "check the bucket, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT (with AWS_ALLOW_HTTP=true for http://); it is safe to retry"
        }
    })
}

/// Returns the hint for `error`. The database crate defines these hints, because the engine's
/// `doctor` checks also show them.
pub fn find_database_hint(error: &alibi_database::Error) -> Option<&str> {
    error.hint()
}

fn find_io_hint(kind: ErrorKind) -> Option<&'static str> {
    match kind {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Some(DISK_FULL_HINT),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::NotADirectory => {
            Some(
                "check that path; ALIBI_HOME and ALIBI_CACHE set alibi's data and cache directories",
            )
        }
        _ => None,
    }
}
