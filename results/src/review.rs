//! Flags changes that need review, because they can execute code or grant access outside the
//! sandbox.

use std::fmt;
use std::sync::LazyLock;

use globset::{GlobBuilder, GlobSet};

use crate::changes::ContentVersion;
use crate::path::{fold_path, format_path_bytes, is_in_git, split_components};
use crate::{ChangeSet, Result, TargetPath};

/// Why a changed file needs review.
#[derive(Clone, Debug, PartialEq)]
pub enum NoticeKind {
    /// CI configuration.
    Ci,
    /// An alibi manifest or its signature.
    Manifest,
    /// A git hook, or a hook manager's configuration.
    Hook,
    /// The settings of an editor, a shell or an agent.
    Settings,
    /// Git's attributes, submodule or LFS configuration.
    GitSettings,
    /// A symbolic link whose target, given here, may be outside the directory or in `.git`.
    Link(Vec<u8>),
    /// The file receives a secret that the user had in another file.
    SecretMoved,
    /// The file keeps a placeholder, because the host's version has no matching token.
    Placeholder,
    /// The run edited the file under this path, and the user has since moved it.
    RenamedFrom(TargetPath),
}

/// A changed file that needs review. It displays as one line with control characters escaped.
#[derive(Clone, Debug, PartialEq)]
pub struct ReviewNotice {
    pub path: TargetPath,
    pub kind: NoticeKind,
}

impl fmt::Display for ReviewNotice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: ", self.path)?;
        match &self.kind {
            NoticeKind::Ci => formatter.write_str("CI runs this, possibly with its secrets"),
            NoticeKind::Manifest => formatter.write_str("this sets the permissions of later runs"),
            NoticeKind::Hook => formatter.write_str("git's hooks run this"),
            NoticeKind::Settings => {
                formatter.write_str("an editor, shell or agent may run commands from this file")
            }
            NoticeKind::GitSettings => {
                formatter.write_str("this configures what git fetches or filters")
            }
            NoticeKind::SecretMoved => {
                formatter.write_str("the run moved one of your secrets into this file")
            }
            NoticeKind::Placeholder => {
                formatter.write_str("this has a `MASKED_` placeholder, not the token")
            }
            NoticeKind::RenamedFrom(path) => {
                write!(formatter, "this file receives the run's edits to {path}, which you moved")
            }
            NoticeKind::Link(link_target) => {
                write!(
                    formatter,
                    "a link to {}, which may be outside the directory or in .git",
                    format_path_bytes(link_target)
                )
            }
        }
    }
}

/// Lower-case globs. Each matches at any depth, and includes all descendants. A pattern's parent
/// directory matches too, because a symbolic link there could supply the file.
const SENSITIVE_PATTERNS: [(NoticeKind, &str); 5] = [
    (
        NoticeKind::Ci,
        ".github/workflows .github/actions action.y{a,}ml .gitlab-ci*.y{a,}ml .gitlab .circleci \
         jenkinsfile* *.jenkinsfile .jenkins azure-pipelines* .azure-pipelines .azuredevops \
         .buildkite buildkite.y{a,}ml .travis.yml bitbucket-pipelines.yml .drone.* .woodpecker* \
         .gitea/workflows .forgejo/workflows .cirrus.* {.,}appveyor.yml .teamcity .semaphore \
         .tekton cloudbuild.* buildspec.y{a,}ml .build.yml .builds",
    ),
    (NoticeKind::Manifest, "{*.,}alibi.toml{.sig,}"),
    (
        NoticeKind::Hook,
        ".husky .huskyrc* .githooks .pre-commit-config.y{a,}ml {.,}lefthook{-local,}.* \
         .lintstagedrc* .overcommit.yml",
    ),
    (
        NoticeKind::Settings,
        ".envrc {.,}mise.toml .vscode/{tasks,settings,launch,mcp}.json *.code-workspace .idea \
         .zed .devcontainer{.json,} .exrc .nvim.lua .dir-locals.el .mcp.json \
         .claude/settings*.json .claude/{hooks,commands,skills,agents} .codex \
         .cursor/{mcp,hooks}.json .gemini/settings.json opencode.json{c,} .cargo/config{.toml,} \
         .npmrc .yarnrc{.yml,}",
    ),
    (NoticeKind::GitSettings, ".gitattributes .gitmodules .lfsconfig"),
];

static SENSITIVE_GLOB_SETS: LazyLock<[(NoticeKind, GlobSet); 5]> = LazyLock::new(|| {
    SENSITIVE_PATTERNS.map(|(kind, patterns)| {
        let globs = patterns.split_whitespace().flat_map(|pattern| {
            let mut variants = vec![format!("**/{pattern}"), format!("**/{pattern}/**")];
            if let Some((directory, _)) = pattern.split_once('/') {
                variants.push(format!("**/{directory}"));
            }
            variants
        });
        let globs = globs.map(|glob| {
            GlobBuilder::new(&glob).literal_separator(true).empty_alternates(true).build()
        });
        let set = globs.collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
        (kind, set.expect("`SENSITIVE_PATTERNS` contains valid globs"))
    })
});

impl ChangeSet<'_> {
    /// Returns a notice for each changed file that can have an effect outside the sandbox.
    pub fn list_notices(&self) -> Result<Vec<ReviewNotice>> {
        let mut notices = Vec::new();
        for (path, versions) in &self.files {
            let folded_path = fold_path(path.as_bytes());
            if let Some((kind, _)) =
                SENSITIVE_GLOB_SETS.iter().find(|(_, set)| set.is_match(&folded_path))
            {
                notices.push(ReviewNotice { path: path.clone(), kind: kind.clone() });
            }
            if let Some(link) = versions.after.filter(ContentVersion::is_link) {
                let link_target = self.read_content(path, &link)?;
                if may_escape_directory(path, &link_target) {
                    notices.push(ReviewNotice {
                        path: path.clone(),
                        kind: NoticeKind::Link(link_target),
                    });
                }
            }
        }
        Ok(notices)
    }
}

fn may_escape_directory(link_path: &TargetPath, link_target: &[u8]) -> bool {
    let mut components = split_components(link_target)
        .filter(|component| !matches!(*component, b"" | b"."))
        .peekable();
    let leading_parent_count =
        std::iter::from_fn(|| components.next_if(|component| *component == b"..")).count();
    // A `..` after a name can resolve anywhere, because that name may be a symbolic link too.
    let has_inner_parent = components.any(|component| component == b"..");
    link_target.starts_with(b"/")
        || leading_parent_count > link_path.ancestors().count()
        || has_inner_parent
        || is_in_git(link_target)
}
