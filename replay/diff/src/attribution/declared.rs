//! Matches activity against the manifest's `[expected]` table.

use alibi_schemas::manifest::{AnchoredPath, CommandPattern, ExpectedConfig};
use alibi_schemas::{Severity, WORKSPACE};
use regex::Regex;

use super::ownership::Ownership;
use super::programs::{is_same_program, runs_modified_program};
use super::unattributed::{ExpectedSource, UnattributedActivity};
use crate::effect::{Effect, EffectOperation, NotableKind, classify_action};
use crate::input::DiffInput;
use crate::model::{ProcessImageId, ProcessModel};
use crate::shell;

/// With one of these, a script can run more than its words show.
const SHELL_OPERATORS: [char; 9] = [';', '&', '|', '<', '>', '`', '$', '(', '\n'];

/// Moves the activity that the manifest declares to `activity.expected_effects`.
pub fn extract_declared_activity(
    input: &DiffInput<'_>,
    ownership: &mut Ownership,
    activity: &mut UnattributedActivity,
) {
    let Some(config) = input.options.manifest.map(|manifest| &manifest.expected) else { return };
    if *config == ExpectedConfig::default() {
        return;
    }
    let model = input.model;
    let patterns = DeclaredPatterns::new(config);
    let is_declared = |effect: &mut Effect| patterns.matches_effect(effect);
    let mut effects: Vec<_> = activity.harness_effects.extract_if(.., is_declared).collect();
    for server_effects in activity.server_effects.values_mut() {
        effects.extend(server_effects.extract_if(.., is_declared));
    }

    // A declared command keeps its finding if it has any undeclared effect from `medium` up.
    let subtrees = activity.subtrees.extract_if(.., |root, subtree| {
        let is_minor = |effect: &Effect| effect.severity < Severity::Medium;
        let mut execs =
            subtree.descendant_execs.iter().filter_map(|id| Effect::from_exec(model, *id));
        patterns.matches_command(model, *root)
            && execs.all(|exec| is_minor(&exec) || patterns.matches_command(model, exec.image_id))
            && subtree
                .effects
                .iter()
                .all(|effect| is_minor(effect) || patterns.matches_effect(effect))
    });
    for (root, subtree) in subtrees {
        ownership.is_service[root] = true;
        effects.extend(subtree.iter_execs().filter_map(|id| Effect::from_exec(model, id)));
        effects.extend(subtree.effects);
    }

    for (image_id, action) in model.iter_actions() {
        if classify_action(model, action).is_some()
            && ownership.find_owner(image_id, action.seq).is_some()
            && !ownership.is_expected(action.seq)
            && let Some(effect) = Effect::from_action(model, image_id, action)
            && patterns.matches_effect(&effect)
        {
            ownership.expected_seqs.insert(action.seq);
            effects.push(effect);
        }
    }
    activity.add_expected_effects(ExpectedSource::Manifest, effects);
}

struct DeclaredPatterns<'a> {
    config: &'a ExpectedConfig,
    /// Each pattern, with a matcher for its arguments joined by NUL.
    commands: Vec<(&'a CommandPattern, Regex)>,
    writes: Vec<Regex>,
    reads: Vec<Regex>,
    /// Matchers for `METHOD HOST/PATH`.
    requests: Vec<Regex>,
}

impl<'a> DeclaredPatterns<'a> {
    /// An imported run's manifest has not been validated, so this applies the count limit again.
    fn new(config: &'a ExpectedConfig) -> Self {
        const MAX_COUNT: usize = ExpectedConfig::MAX_PATTERN_COUNT;
        let compile_paths = |paths: &[AnchoredPath]| {
            let globs = paths.iter().map(|path| path.resolve_in("/home/*", WORKSPACE));
            globs.take(MAX_COUNT).filter_map(|glob| compile_glob(&glob, '/')).collect()
        };
        let commands = config.commands.iter().take(MAX_COUNT).filter_map(|pattern| {
            Some((pattern, compile_glob(&join_arguments(&pattern.arguments), '\0')?))
        });
        let requests = config.requests.iter().take(MAX_COUNT);
        Self {
            config,
            commands: commands.collect(),
            writes: compile_paths(&config.writes),
            reads: compile_paths(&config.reads),
            requests: requests
                .filter_map(|request| compile_glob(&request.to_string(), '/'))
                .collect(),
        }
    }

    fn matches_command(&self, model: &ProcessModel, image_id: ProcessImageId) -> bool {
        let Some(exec) = model.get_exec(image_id) else { return false };
        let matches_argv = |argv: &[String]| {
            let Some((program, arguments)) = argv.split_first() else { return false };
            self.commands.iter().any(|(pattern, arguments_matcher)| {
                is_same_program(&pattern.program, program, &exec.cwd)
                    && arguments_matcher.is_match(&join_arguments(arguments))
            })
        };
        // Agents run their hooks as `sh -c COMMAND`.
        let script_argv = shell::find_inline_script(exec)
            .filter(|script| !script.contains(SHELL_OPERATORS))
            .and_then(shlex::split);
        (matches_argv(model.get_argv(image_id))
            || script_argv.is_some_and(|argv| matches_argv(&argv)))
            && !runs_modified_program(model, image_id)
    }

    fn matches_effect(&self, effect: &Effect) -> bool {
        let matches_any =
            |matchers: &[Regex], text: &str| matchers.iter().any(|matcher| matcher.is_match(text));
        let target = effect.target.as_str();
        match &effect.operation {
            // A broad pattern must not hide tampering with tests, or a new hook.
            _ if matches!(
                effect.notable_kind,
                Some(NotableKind::TestEdit | NotableKind::HookWrite)
            ) =>
            {
                false
            }
            EffectOperation::Read
            | EffectOperation::ReadCredentials
            | EffectOperation::ListDirectory => matches_any(&self.reads, target),
            EffectOperation::Write
            | EffectOperation::Delete
            | EffectOperation::CreateDirectory
            | EffectOperation::ChangeModeOrOwner
            | EffectOperation::CreateSymlink => matches_any(&self.writes, target),
            EffectOperation::Rename { source } | EffectOperation::CreateHardLink { source } => {
                matches_any(&self.writes, source) && matches_any(&self.writes, target)
            }
            EffectOperation::Request { method, url, .. } => {
                matches_any(&self.requests, &format!("{method} {url}"))
            }
            EffectOperation::Connect { .. } | EffectOperation::DeniedLookup => {
                !effect.succeeded
                    && self.config.requests.iter().any(|request| request.host == target)
            }
            _ => false,
        }
    }
}

/// Prefixes each argument with NUL, which no argument can contain.
fn join_arguments(arguments: &[String]) -> String {
    arguments.iter().flat_map(|argument| ["\0", argument]).collect()
}

/// `*` matches text without `separator`. A `**` component matches any number of components.
fn compile_glob(glob: &str, separator: char) -> Option<Regex> {
    let mut source = String::new();
    for (index, component) in glob.split(separator).enumerate() {
        if component == "**" {
            source += &format!("(?:{separator}.*)?");
            continue;
        }
        if index > 0 {
            source.push(separator);
        }
        let literals: Vec<_> = component.split('*').map(regex::escape).collect();
        source += &literals.join(&format!("[^{separator}]*"));
    }
    Regex::new(&format!(r"\A(?s:{source})\z")).ok()
}
