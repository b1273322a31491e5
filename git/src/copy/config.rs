//! Writes the part of a repository's configuration that works in a sandbox.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gix::bstr::{BString, ByteSlice, ByteVec};

use crate::config::{ConfigSetting, GitConfig, expand_home};
use crate::files::as_bstr;

/// The settings that are taken from files outside the repository, as `section.name` patterns.
const USER_SETTINGS: &[&str] = &[
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.quotepath",
    "core.safecrlf",
    "core.symlinks",
    "core.whitespace",
    "diff.ignoresubmodules",
    "diff.renames",
    "init.defaultbranch",
    "pull.ff",
    "pull.rebase",
    "status.*",
];

const IDENTITY_SETTINGS: &[&str] = &["user.name", "user.email", "author.*", "committer.*"];

/// The repository's settings that need the host's programs, keys or layout.
const HOST_SETTINGS: &[&str] = &[
    "commit.gpgsign",
    "core.alternaterefscommand",
    "core.askpass",
    "core.attributesfile",
    "core.bare",
    "core.editor",
    "core.excludesfile",
    "core.fsmonitor",
    "core.gitproxy",
    "core.pager",
    "core.repositoryformatversion",
    "core.splitindex",
    "core.sshcommand",
    "core.untrackedcache",
    "core.worktree",
    "credential.*",
    "diff.command",
    "diff.external",
    "diff.textconv",
    "extensions.*",
    "filter.*",
    "gpg.*",
    "http.*",
    "include.*",
    "includeif.*",
    "interactive.difffilter",
    "log.showsignature",
    "maintenance.*",
    "merge.driver",
    "merge.verifysignatures",
    "pager.*",
    "push.gpgsign",
    "safe.*",
    "sendemail.*",
    "sequence.editor",
    "tag.forcesignannotated",
    "tag.gpgsign",
    "user.signingkey",
];

/// The settings that refer to paths from the root of the working tree.
const TOP_LEVEL_SETTINGS: &[&str] = &[
    "blame.ignorerevsfile",
    "commit.template",
    "core.hookspath",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "index.sparse",
];

/// Emits the pointer of content that the LFS store has. Other content is committed unfiltered, so
/// that it is collected with the commit.
const LFS_CLEAN: &str = r#"f=$(mktemp); cat >"$f"; h=$(sha256sum <"$f" | cut -c1-64); if set -- "$(git rev-parse --git-common-dir)"/lfs/objects/*/*/"$h"; [ -f "$1" ]; then echo "version https://git-lfs.github.com/spec/v1"; echo "oid sha256:$h"; echo "size $(wc -c <"$f")"; else cat "$f"; fi; rm "$f""#;
const LFS_SMUDGE: &str = r#"f=$(mktemp); cat >"$f"; h=$(sed -n "2s/^oid sha256://p" "$f"); set -- "$(git rev-parse --git-common-dir)"/lfs/objects/*/*/"$h"; [ -f "$1" ] || set -- "$f"; cat "$1"; rm "$f""#;

/// The inputs for the configuration file of a repository's copy.
pub(super) struct SandboxConfig<'a> {
    /// The host directory that becomes the root of the working tree.
    pub directory: &'a Path,
    /// The sandbox path of the file that holds the git attributes defined outside the working tree.
    pub attributes_file: Option<PathBuf>,
    pub is_bare: bool,
    pub is_subdirectory: bool,
    pub has_identity: bool,
    /// Whether objects are intentionally absent, as in a partial clone.
    pub is_partial: bool,
    pub uses_filters: bool,
}

pub(super) fn format_for_sandbox(config: &GitConfig, sandbox: &SandboxConfig<'_>) -> Vec<u8> {
    let mut writer = ConfigWriter::default();
    let format = config.get_value("extensions.objectformat");
    let promisor = config.get_value("extensions.partialclone").map(|name| name.as_slice());
    let promisor = promisor.or(sandbox.is_partial.then_some(b"alibi"));
    let version = if format.is_some() || promisor.is_some() { "1" } else { "0" };
    writer.set_value("core", None, "repositoryformatversion", version.as_bytes());
    writer.set_value("core", None, "bare", sandbox.is_bare.to_string().as_bytes());
    if let Some(format) = format {
        writer.set_value("extensions", None, "objectformat", format);
    }
    if let Some(promisor) = promisor {
        writer.set_value("extensions", None, "partialclone", promisor);
    }
    if sandbox.has_identity {
        for (name, variable) in [("name", "GIT_AUTHOR_NAME"), ("email", "GIT_AUTHOR_EMAIL")] {
            if let Some(value) = std::env::var_os(variable) {
                writer.set_value("user", None, name, value.as_encoded_bytes());
            }
        }
    }
    for setting in &config.settings {
        if let Some(value) = translate_value(setting, sandbox) {
            // `git config KEY VALUE` fails if the file has several values for KEY.
            let may_be_list = setting.is_local && !setting.matches(&["core.*", "user.*"]);
            let add_value =
                if may_be_list { ConfigWriter::append_value } else { ConfigWriter::set_value };
            add_value(
                &mut writer,
                &setting.section,
                setting.subsection.as_ref(),
                &setting.name,
                &value,
            );
        }
    }
    if let Some(path) = &sandbox.attributes_file {
        writer.set_value("core", None, "attributesfile", as_bstr(path));
    }
    if sandbox.uses_filters {
        let driver = BString::from("lfs");
        writer.set_value("filter", Some(&driver), "clean", LFS_CLEAN.as_bytes());
        writer.set_value("filter", Some(&driver), "smudge", LFS_SMUDGE.as_bytes());
        // Size and modification time survive the copy, so git finds a filtered file unchanged
        // without the filter's program.
        writer.set_value("core", None, "checkstat", b"minimal");
        writer.set_value("core", None, "trustctime", b"false");
    }
    // An automatic repack would copy all history onto the scratch drive.
    writer.set_value("gc", None, "auto", b"0");
    writer.set_value("maintenance", None, "auto", b"false");
    writer.format_file()
}

/// Returns the value of `setting` in the sandbox, or `None` to omit it.
fn translate_value(setting: &ConfigSetting, sandbox: &SandboxConfig<'_>) -> Option<BString> {
    let value = &setting.value;
    if setting.matches(&["filter.clean", "filter.smudge"]) {
        let program = value.fields().next()?.as_bstr();
        let is_used = sandbox.uses_filters && (setting.is_local || setting.is_trusted);
        return is_used.then(|| {
            format!("if command -v {program} >/dev/null; then {value}; else cat; fi").into()
        });
    }
    if !setting.is_local {
        let is_identity = sandbox.has_identity && setting.matches(IDENTITY_SETTINGS);
        return (is_identity || setting.matches(USER_SETTINGS)).then(|| value.clone());
    }
    if setting.matches(HOST_SETTINGS)
        || sandbox.is_subdirectory && setting.matches(TOP_LEVEL_SETTINGS)
    {
        return None;
    }
    let is_path = [&b"/"[..], b"~/", b"../"].iter().any(|start| value.starts_with(start));
    if !is_path || setting.matches(&["remote.*", "submodule.*", "url.*"]) || value == "/dev/null" {
        return Some(value.clone());
    }
    Some(as_bstr(expand_home(value)?.strip_prefix(sandbox.directory).ok()?).to_owned())
}

struct ConfigLine {
    header: Vec<u8>,
    name: String,
    value: Vec<u8>,
    is_list_item: bool,
}

#[derive(Default)]
struct ConfigWriter {
    lines: Vec<ConfigLine>,
}

impl ConfigWriter {
    /// Replaces every earlier value.
    fn set_value(&mut self, section: &str, subsection: Option<&BString>, name: &str, value: &[u8]) {
        let header = format_header(section, subsection);
        self.lines.push(ConfigLine {
            header,
            name: name.into(),
            value: value.into(),
            is_list_item: false,
        });
    }

    /// Keeps the earlier values that were appended too.
    fn append_value(
        &mut self,
        section: &str,
        subsection: Option<&BString>,
        name: &str,
        value: &[u8],
    ) {
        let header = format_header(section, subsection);
        self.lines.push(ConfigLine {
            header,
            name: name.into(),
            value: value.into(),
            is_list_item: true,
        });
    }

    fn format_file(&self) -> Vec<u8> {
        // For each key, whether all its later lines are list items.
        let mut later_lines = HashMap::new();
        let mut retained_lines = Vec::new();
        for line in self.lines.iter().rev() {
            let key = (&line.header, &line.name);
            let is_retained =
                later_lines.get(&key).is_none_or(|is_list| *is_list && line.is_list_item);
            later_lines.insert(key, is_retained && line.is_list_item);
            if is_retained {
                retained_lines.push(line);
            }
        }
        retained_lines.reverse();
        let mut text = Vec::new();
        for section in retained_lines.chunk_by(|left, right| left.header == right.header) {
            text.push_str(&section[0].header);
            for ConfigLine { name, value, .. } in section {
                let is_unquoted_byte =
                    |byte: &u8| byte.is_ascii_graphic() && !b"\"\\#;".contains(byte);
                text.push_str(format!("\t{name} = "));
                text.extend(if value.iter().all(is_unquoted_byte) {
                    value.clone()
                } else {
                    quote_value(value)
                });
                text.push(b'\n');
            }
        }
        text
    }
}

fn format_header(section: &str, subsection: Option<&BString>) -> Vec<u8> {
    let subsection = subsection.map_or_default(|name| [b" ", &quote_value(name)[..]].concat());
    [b"[", section.as_bytes(), &subsection, b"]\n"].concat()
}

fn quote_value(value: &[u8]) -> Vec<u8> {
    let escaped_value = value.replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n");
    [b"\"", &escaped_value[..], b"\""].concat()
}
