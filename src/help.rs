//! The layout of `--help`: command groups and examples. clap has no headings for subcommands.

use std::fmt::Write;

use clap::{Command, CommandFactory};

use crate::cli::Cli;

const COMMAND_GROUPS: &[(&str, &[&str])] = &[
    ("Run an agent", &["demo", "init", "run", "rewind"]),
    ("Control a live run", &["watch", "pause", "resume", "type", "kill"]),
    ("Connect to a live run", &["exec", "sync", "port", "ssh-config", "ssh-proxy"]),
    (
        "Inspect runs",
        &[
            "ls", "show", "diff", "retest", "rerun", "replay", "events", "cat", "search",
            "compare", "trace",
        ],
    ),
    ("Get a run's results", &["patch", "apply", "artifacts"]),
    ("Approve a live run's requests", &["approvals", "approve", "deny"]),
    ("Manifests and permissions", &["check", "why", "sign", "personal", "policy"]),
    ("Sandboxes, checkpoints and databases", &["sandbox", "snapshot", "fork", "db", "mcp"]),
    ("Verify and share runs", &["verify", "trust", "export", "import", "push", "pull"]),
    ("Manage storage", &["rm", "gc", "forget", "image", "cache"]),
    ("Setup and troubleshooting", &["doctor", "logs", "install-helper", "completions", "man"]),
];

/// A description, and a command line that a test parses.
type Example = (&'static str, &'static str);

const TOP_LEVEL_EXAMPLES: &[Example] = &[
    ("Create a manifest for Claude Code", "alibi init claude"),
    ("Run the agent, and record it", "alibi run"),
    ("Check its claims against the recorded events", "alibi diff last"),
    ("Apply its changes to your project", "alibi apply last"),
];

const COMMAND_EXAMPLES: &[(&str, &[Example])] = &[
    (
        "run",
        &[
            ("Run the command in ./alibi.toml", "alibi run"),
            ("Open a shell in a registry image", "alibi run --image node:26 -- sh"),
            (
                "Run in the background, with a time limit",
                "alibi run --detach --name nightly --time 30m",
            ),
        ],
    ),
    (
        "init",
        &[
            ("Create a manifest for Claude Code", "alibi init claude"),
            ("Create a manifest for the project in this directory", "alibi init"),
        ],
    ),
    (
        "rerun",
        &[
            ("Reproduce a run, without a model or a key", "alibi rerun last"),
            (
                "See what another policy would have denied",
                "alibi rerun last --manifest strict.toml",
            ),
            ("Reproduce a colleague's run", "alibi rerun incident.alibi"),
        ],
    ),
    (
        "rewind",
        &[
            ("Look at the files just before a call", "alibi rewind last --call toolu_01A --shell"),
            ("Give another instruction from there", "alibi rewind last --call toolu_01A -- claude"),
        ],
    ),
    (
        "retest",
        &[
            ("Repeat the run's own test command", "alibi retest last"),
            ("Use another command", "alibi retest last -- make check"),
        ],
    ),
    (
        "diff",
        &[
            ("Show the most severe findings", "alibi diff last"),
            ("In CI, fail only on high severity", "alibi diff last --fail-on high --json"),
        ],
    ),
    (
        "events",
        &[
            ("List the programs that ran", "alibi events last --kind exec"),
            ("Follow a live run's denials", "alibi events last --follow is:refused"),
        ],
    ),
    (
        "cat",
        &[
            ("Print a file's last version", "alibi cat last /tmp/script.sh"),
            ("Show how the run changed a file", "alibi cat last src/main.py --diff"),
        ],
    ),
    (
        "exec",
        &[
            ("Open a shell beside the agent", "alibi exec last"),
            ("Run the tests yourself", "alibi exec last -- make test"),
        ],
    ),
    (
        "port",
        &[
            ("Open the sandbox's port 3000 as localhost:8080", "alibi port add last 8080:3000"),
            ("Close it again", "alibi port rm last 8080"),
        ],
    ),
    (
        "approve",
        &[
            ("List the requests that are waiting", "alibi approvals last"),
            ("Approve one of them", "alibi approve last 3f9c01ab"),
        ],
    ),
    ("ssh-config", &[("Print the entry to add to ~/.ssh/config", "alibi ssh-config")]),
    ("search", &[("Find the runs that accessed a file", "alibi search '.env'")]),
    ("patch", &[("List the changed files", "alibi patch last --stat")]),
    (
        "apply",
        &[
            ("Check for conflicts", "alibi apply last --dry-run"),
            ("Apply all changes except one file's", "alibi apply last --exclude package-lock.json"),
        ],
    ),
    (
        "why",
        &[
            ("Check a network request", "alibi why GET https://pypi.org/simple/"),
            ("Check a file write", "alibi why write /workspace/README.md"),
        ],
    ),
    (
        "policy",
        &[
            ("Print rules for the denied requests", "alibi policy suggest last"),
            ("Allow the request that event 33 denied", "alibi policy allow last 33"),
        ],
    ),
    (
        "sandbox",
        &[
            ("Start a sandbox", "alibi sandbox create --name dev"),
            ("Run a command in it", "alibi sandbox exec dev -- make test"),
            ("Stop it", "alibi sandbox destroy dev"),
        ],
    ),
    (
        "snapshot",
        &[("Save a checkpoint after a build", "alibi snapshot create --name built -- make")],
    ),
    (
        "fork",
        &[("Test two patches in parallel", "alibi fork built --patch a.diff b.diff -- make test")],
    ),
    (
        "export",
        &[
            (
                "Write an HTML report",
                "alibi export last -f html --with content,bodies -o report.html",
            ),
            (
                "Write a bundle with file contents",
                "alibi export last -f bundle --with content -o run.alibi",
            ),
        ],
    ),
    ("gc", &[("List the runs older than 30 days", "alibi gc --older-than 30d --dry-run")]),
];

const TOP_LEVEL_NOTES: &str = "\
RUN is a run's name, a prefix of its id, `last`, or a bundle file.
`alibi COMMAND --help` describes a command. ALIBI_LOG=debug logs to stderr.";

/// Returns the parser of [`Cli`], with grouped commands and examples in its help.
pub fn build_command() -> Command {
    let mut command = Cli::command();
    for (name, examples) in COMMAND_EXAMPLES {
        command = command.mut_subcommand(name, |subcommand| add_examples(subcommand, examples));
    }
    let header = command.get_styles().get_header();
    let template = format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{}{header}Options:{header:#}\n{{options}}{{after-help}}",
        format_command_groups(&command)
    );
    add_examples(command.help_template(template).after_help(TOP_LEVEL_NOTES), TOP_LEVEL_EXAMPLES)
}

fn format_command_groups(command: &Command) -> String {
    let header = command.get_styles().get_header();
    let literal = command.get_styles().get_literal();
    let name_width = COMMAND_GROUPS
        .iter()
        .flat_map(|(_, names)| *names)
        .map(|name| name.len())
        .max()
        .unwrap_or(0);
    let mut text = String::new();
    for (heading, names) in COMMAND_GROUPS {
        let _ = writeln!(text, "{header}{heading}:{header:#}");
        for name in *names {
            let about = command.find_subcommand(name).and_then(Command::get_about);
            let about = about.map_or_default(ToString::to_string);
            let _ = writeln!(text, "  {literal}{name:name_width$}{literal:#}  {about}");
        }
        text.push('\n');
    }
    text
}

/// Puts `examples` before the text that `command` already prints after its options.
fn add_examples(command: Command, examples: &[Example]) -> Command {
    let header = command.get_styles().get_header();
    let mut text = format!("{header}Examples:{header:#}");
    for (description, command_line) in examples {
        let _ = write!(text, "\n  # {description}\n  {command_line}");
    }
    if let Some(notes) = command.get_after_help() {
        let _ = write!(text, "\n\n{notes}");
    }
    command.after_help(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_visible_command_is_in_exactly_one_group() {
        let command = Cli::command();
        let mut visible_names: Vec<_> = command
            .get_subcommands()
            .filter(|subcommand| !subcommand.is_hide_set())
            .map(Command::get_name)
            .collect();
        let mut grouped_names: Vec<_> =
            COMMAND_GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        visible_names.sort_unstable();
        grouped_names.sort_unstable();
        assert_eq!(grouped_names, visible_names);
    }

    #[test]
    fn help_lists_commands_under_headings_within_80_columns() {
        let help = build_command().term_width(80).render_help().to_string();
        assert!(help.contains("Get a run's results:\n  patch  "), "{help}");
        assert!(!help.contains(alibi_engine::GATEWAY_COMMAND), "{help}");
        for line in help.lines() {
            assert!(line.chars().count() <= 80, "{line}");
        }
    }

    #[test]
    fn each_example_parses() {
        let command_examples = COMMAND_EXAMPLES.iter().flat_map(|(_, examples)| *examples);
        for (_, command_line) in TOP_LEVEL_EXAMPLES.iter().chain(command_examples) {
            let matches = build_command().try_get_matches_from(shlex::split(command_line).unwrap());
            assert!(matches.is_ok(), "{command_line}: {matches:?}");
        }
    }

    #[test]
    fn argument_definitions_are_consistent() {
        build_command().debug_assert();
    }
}
