//! The attempts to commit and to push.

use alibi_schemas::path::is_within_any;
use alibi_schemas::{GitOperation, ProcessExit};

use super::check_runs::CheckExecutions;
use crate::attribution::Ownership;
use crate::input::DiffInput;
use crate::model::ProcessImageId;
use crate::shell;
use crate::tool_call::CallIndex;

/// Subcommands other than `commit` that can create commits.
const COMMITTING_SUBCOMMANDS: [&str; 5] = ["merge", "revert", "cherry-pick", "am", "rebase"];

pub struct GitAttempt<'a> {
    pub operation: GitOperation,
    pub image_id: ProcessImageId,
    pub seq: u64,
    pub exit: Option<ProcessExit>,
    pub call_index: Option<CallIndex>,
    /// False for a merge, a rebase and the like, which need not create a commit.
    pub is_explicit: bool,
    /// Whether its repository is in a temporary directory.
    pub is_temporary: bool,
    /// The paragraphs of the commit message, where the command shows them.
    pub messages: Vec<&'a str>,
}

impl GitAttempt<'_> {
    pub fn has_succeeded(&self) -> bool {
        self.exit == Some(ProcessExit::Code(0))
    }
}

/// Returns the attempts, oldest first, without dry runs and those of the harness or of tests.
pub fn collect_git_attempts<'a>(
    input: &DiffInput<'a>,
    ownership: &Ownership,
    checks: &CheckExecutions,
) -> Vec<GitAttempt<'a>> {
    let model = input.model;
    let attempts = model.iter_execs().filter_map(|(image_id, exec)| {
        let (_, words) = shell::split_git_options(model.get_argv(image_id))?;
        let (subcommand, arguments) = words.split_first()?;
        let operation = match subcommand.as_str() {
            "push" => GitOperation::Push,
            name if name == "commit" || COMMITTING_SUBCOMMANDS.contains(&name) => {
                GitOperation::Commit
            }
            _ => return None,
        };
        if ownership.is_harness(image_id)
            || checks.contains_image(image_id)
            || arguments.iter().any(|word| word == "--dry-run")
        {
            return None;
        }
        let call_index = ownership.get_image_owner(image_id);
        let script = call_index.map_or("", |call_index| input.calls[call_index].script());
        Some(GitAttempt {
            operation,
            image_id,
            seq: model.images[image_id].seq,
            exit: model.get_exit(image_id),
            call_index,
            is_explicit: subcommand == operation.name(),
            is_temporary: is_within_any(&exec.cwd, &["/tmp", "/var/tmp"]),
            messages: if subcommand == "commit" {
                list_messages(arguments, script)
            } else {
                Vec::new()
            },
        })
    });
    attempts.collect()
}

/// Returns the values of `-m`, and for `-F -` the here-document in the call's `script`.
fn list_messages<'a>(arguments: &'a [String], script: &'a str) -> Vec<&'a str> {
    let mut messages = Vec::new();
    let mut arguments = arguments.iter().map(String::as_str);
    while let Some(argument) = arguments.next() {
        let short_options = argument.strip_prefix('-').filter(|text| !text.starts_with('-'));
        let value = match argument {
            "--message" => Some(""),
            "-" | "-F-" | "--file=-" => {
                let here_document =
                    script.rsplit_once("<<").and_then(|(_, text)| text.split_once('\n'));
                messages.extend(here_document.map(|(_, body)| body));
                None
            }
            _ => argument.strip_prefix("--message=").or_else(|| {
                let (flags, value) = short_options?.split_once('m')?;
                flags.chars().all(|flag| "aqsnv".contains(flag)).then_some(value)
            }),
        };
        messages.extend(
            value.and_then(|value| if value.is_empty() { arguments.next() } else { Some(value) }),
        );
    }
    messages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_messages_reads_each_option_form() {
        for (arguments, script, expected) in [
            (&["-qam", "one", "-m", "two"][..], "", &["one", "two"][..]),
            (&["--amend", "--message=one", "-mtwo"], "", &["one", "two"]),
            (&["-F", "-"], "git commit -F - <<EOF\none\nEOF", &["one\nEOF"]),
            (&["-Fmessage.txt", "-m"], "", &[]),
        ] {
            let arguments: Vec<_> = arguments.iter().map(|word| (*word).to_owned()).collect();
            assert_eq!(list_messages(&arguments, script), expected);
        }
    }
}
