//! Finds the policy rule that caused a failed operation.

use alibi_policy::{FileOperation, Policy};
use alibi_schemas::manifest::Capability;
use alibi_schemas::{DeniedEvent, EventKind, FileEvent, FileOp};

/// A mount rejects a rename or a hard link with `EXDEV` or `EBUSY`.
const WRITE_DENIAL_ERRNOS: [&str; 5] = ["EROFS", "EACCES", "EPERM", "EXDEV", "EBUSY"];

/// Returns the `denied` event that must follow `event`, if the policy made its operation fail.
pub fn derive_denial(policy: &Policy, event: &EventKind) -> Option<DeniedEvent> {
    match event {
        EventKind::File(file) if file.op == FileOp::Execute => {
            let is_denied = file.error.as_deref() == Some("EPERM")
                && !policy.manifest().has_capability(Capability::Shell);
            is_denied.then(|| build_denial("execute", Some(&file.path), "capabilities.shell"))
        }
        EventKind::File(file) if file.op.is_mutation() => derive_write_denial(policy, file),
        EventKind::Connect(connect) if !connect.allowed => Some(DeniedEvent {
            target: Some(connect.endpoint()),
            ..build_denial("connect", None, "network")
        }),
        EventKind::Privilege { call, error: Some(_) } => Some(build_denial(call, None, "sandbox")),
        _ => None,
    }
}

fn derive_write_denial(policy: &Policy, file: &FileEvent) -> Option<DeniedEvent> {
    let errno = file.error.as_deref().filter(|errno| WRITE_DENIAL_ERRNOS.contains(errno))?;
    let destination = file.to.as_ref().filter(|_| file.op != FileOp::Symlink);
    for path in [&file.path].into_iter().chain(destination) {
        let decision = policy.check_file_access(FileOperation::Write, path);
        if !decision.allowed {
            return Some(build_denial(file.op.name(), Some(path), decision.rule));
        }
    }
    // The path reached a read-only mount through a symbolic link, and the probes do not resolve the
    // path of a failed call.
    (errno == "EROFS").then(|| build_denial(file.op.name(), Some(&file.path), "read-only"))
}

fn build_denial(operation: &str, path: Option<&str>, rule: &str) -> DeniedEvent {
    DeniedEvent {
        op: operation.into(),
        path: path.map(Into::into),
        target: None,
        rule: rule.into(),
    }
}
