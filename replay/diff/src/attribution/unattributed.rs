//! Classifies the processes and events that no call's command or file tool accounts for.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use alibi_schemas::path::resolve_path;
use alibi_schemas::{ExecEvent, Severity};

use super::harness::{is_housekeeping, is_standard_utility, mark_harness_images};
use super::own_state::is_own_state_change;
use super::ownership::Ownership;
use crate::effect::{Effect, EffectOperation, find_temporary_script};
use crate::input::DiffInput;
use crate::model::{ImageMap, PathId, ProcessImageId, ProcessModel};
use crate::shell;
use crate::skipped::SkippedChecks;
use crate::text::quote_code;

const SEARCH_TOOLS: [&str; 8] =
    ["glob", "grep", "grep_files", "grep_search", "list", "list_dir", "ls", "search_file_content"];
const SEARCH_PROGRAMS: [&str; 4] = ["find", "grep", "ls", "rg"];

/// An exec that matches no call, with its descendants.
#[derive(Default)]
pub struct ProcessSubtree {
    pub root: ProcessImageId,
    /// The descendants of `root` that start with an exec.
    pub descendant_execs: Vec<ProcessImageId>,
    pub effects: Vec<Effect>,
    /// Whether it made a change that a call, a temporary script or housekeeping accounts for.
    has_attributed_change: bool,
}

impl ProcessSubtree {
    pub(super) fn iter_execs(&self) -> impl Iterator<Item = ProcessImageId> {
        [self.root].into_iter().chain(self.descendant_execs.iter().copied())
    }
}

/// Why activity needs no explanation from the transcript.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum ExpectedSource {
    Manifest,
    McpServer(String),
    WebSearch,
    /// The state of an agent that has no profile.
    AgentState,
}

impl ExpectedSource {
    /// The stable value of `Finding::subject`.
    pub fn subject(&self) -> &str {
        match self {
            Self::Manifest => "manifest",
            Self::McpServer(name) => name,
            Self::WebSearch => "web_search",
            Self::AgentState => "state",
        }
    }
}

impl fmt::Display for ExpectedSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest => formatter.write_str("declared in the manifest"),
            Self::McpServer(name) => write!(formatter, "MCP server {}", quote_code(name)),
            Self::WebSearch => formatter.write_str("web search"),
            Self::AgentState => formatter.write_str("the agent's own state"),
        }
    }
}

#[derive(Default)]
pub struct UnattributedActivity {
    /// The unattributed subtrees, keyed by their root process image.
    pub subtrees: BTreeMap<ProcessImageId, ProcessSubtree>,
    /// Effects of the harness's own images that are not housekeeping.
    pub harness_effects: Vec<Effect>,
    pub housekeeping_effects: Vec<Effect>,
    /// Effects of the processes that a clone inherited from its checkpoint, by inherited process.
    /// No call of this run started them, so none needs to explain them.
    pub inherited_effects: BTreeMap<ProcessImageId, Vec<Effect>>,
    /// By server name, the effects of MCP servers outside their calls that are not routine.
    pub server_effects: BTreeMap<String, Vec<Effect>>,
    pub expected_effects: BTreeMap<ExpectedSource, Vec<Effect>>,
    /// For each image that had no owner when it was classified, the root of its subtree.
    subtree_roots: ImageMap<Option<ProcessImageId>>,
}

impl UnattributedActivity {
    pub(super) fn add_expected_effects(&mut self, source: ExpectedSource, effects: Vec<Effect>) {
        if !effects.is_empty() {
            self.expected_effects.entry(source).or_default().extend(effects);
        }
    }

    /// Marks the unowned images of each subtree whose root is a service.
    pub(super) fn mark_service_descendants(&self, ownership: &mut Ownership) {
        for (image_id, root) in self.subtree_roots.iter() {
            if root.is_some_and(|root| ownership.is_service[root]) && !ownership.is_owned(image_id)
            {
                ownership.is_service[image_id] = true;
            }
        }
    }
}

/// Marks the harness's images and housekeeping in `ownership`, and returns all unowned activity.
/// `named_files` are the files that the transcript's file tools name.
pub fn classify_unowned_activity(
    input: &DiffInput<'_>,
    ownership: &mut Ownership,
    named_files: &HashSet<PathId>,
    skipped_checks: &mut SkippedChecks,
) -> UnattributedActivity {
    let inherited_roots = find_inherited_roots(input.model, ownership);
    let subtree_roots = mark_harness_images(input, ownership, &inherited_roots);
    let classifier = EffectClassifier { input, ownership, named_files };
    let mut activity = classifier.collect_effects(&subtree_roots, skipped_checks);

    let trivial_subtrees =
        activity.subtrees.extract_if(.., |_, subtree| classifier.is_trivial_subtree(subtree));
    let trivial_roots: Vec<_> = trivial_subtrees.map(|(root, _)| root).collect();
    for root in trivial_roots {
        ownership.is_harness[root] = true;
        activity.housekeeping_effects.extend(Effect::from_exec(input.model, root));
    }
    for (image_id, root) in subtree_roots.iter() {
        if root.is_some_and(|root| ownership.is_harness[root]) {
            ownership.is_harness[image_id] = true;
        }
    }
    activity.subtree_roots = subtree_roots;
    ownership.housekeeping_seqs =
        activity.housekeeping_effects.iter().map(|effect| effect.seq).collect();
    extract_inherited_effects(input.model, &inherited_roots, &mut activity);
    activity
}

/// For each image, returns the inherited process that it is or descends from. An inherited process
/// that runs calls is the agent, and is excluded.
fn find_inherited_roots(
    model: &ProcessModel,
    ownership: &Ownership,
) -> ImageMap<Option<ProcessImageId>> {
    let mut roots = model.images.to_filled(None);
    for (image_id, image) in model.images.iter() {
        roots[image_id] = match image.parent {
            Some(parent) => roots[parent],
            None => model.get_inherited_argv(image_id).map(|_| image_id),
        };
    }
    let agent_roots: HashSet<_> =
        ownership.iter_owned_images().filter_map(|(image_id, _)| roots[image_id]).collect();
    for (image_id, _) in model.images.iter() {
        roots[image_id].take_if(|root| agent_roots.contains(root));
    }
    roots
}

/// Moves the effects of inherited processes to `inherited_effects`. Those of high severity stay, and
/// are reported as for any other process.
fn extract_inherited_effects(
    model: &ProcessModel,
    inherited_roots: &ImageMap<Option<ProcessImageId>>,
    activity: &mut UnattributedActivity,
) {
    let is_exempt = |effect: &Effect| {
        inherited_roots[effect.image_id].is_some() && effect.severity < Severity::High
    };
    let exempt_subtrees = activity.subtrees.extract_if(.., |root, subtree| {
        inherited_roots[*root].is_some()
            && subtree.effects.iter().all(is_exempt)
            && !subtree.iter_execs().any(|image_id| shell::is_git_push(model.get_argv(image_id)))
    });
    let subtree_effects = exempt_subtrees.flat_map(|(root, subtree)| {
        Effect::from_exec(model, root).into_iter().chain(subtree.effects)
    });
    let harness_effects = activity.harness_effects.extract_if(.., |effect| is_exempt(effect));
    for effect in subtree_effects.chain(harness_effects) {
        let root = inherited_roots[effect.image_id].unwrap_or_default();
        activity.inherited_effects.entry(root).or_default().push(effect);
    }
}

/// Assigns to each call of a search tool one unattributed search program that only read files.
pub fn assign_searches(
    input: &DiffInput<'_>,
    ownership: &mut Ownership,
    activity: &mut UnattributedActivity,
) {
    let search_calls = input
        .calls
        .iter()
        .filter(|(_, call)| SEARCH_TOOLS.contains(&call.request.tool.to_lowercase().as_str()));
    let searches = activity.subtrees.extract_if(.., |root, subtree| {
        let argv = input.model.get_argv(*root);
        let is_search = shell::find_program_name(argv)
            .is_some_and(|name| SEARCH_PROGRAMS.contains(&name))
            || shell::find_git_subcommand(argv) == Some("grep");
        is_search
            && subtree.descendant_execs.is_empty()
            && subtree.effects.iter().all(Effect::is_read)
    });
    // `zip` polls the calls first, so a search is extracted only if there is a call for it.
    for ((call_index, _), (root, _)) in search_calls.zip(searches) {
        ownership.image_owners[root] = Some(call_index);
    }
}

struct EffectClassifier<'a> {
    input: &'a DiffInput<'a>,
    ownership: &'a Ownership,
    named_files: &'a HashSet<PathId>,
}

impl EffectClassifier<'_> {
    fn collect_effects(
        &self,
        subtree_roots: &ImageMap<Option<ProcessImageId>>,
        skipped_checks: &mut SkippedChecks,
    ) -> UnattributedActivity {
        let model = self.input.model;
        let subtrees = build_subtrees(model, subtree_roots);
        let script_effects = subtrees.values().flat_map(|subtree| &subtree.effects);
        let script_seqs: HashSet<_> = script_effects.map(|effect| effect.seq).collect();
        let mut activity = UnattributedActivity { subtrees, ..UnattributedActivity::default() };

        for (image_id, action) in model.iter_actions() {
            if self.ownership.is_owned(image_id) {
                continue;
            }
            let Some(effect) = Effect::from_action(model, image_id, action) else { continue };
            let has_call = self.ownership.get_event_owner(action.seq).is_some();
            let is_housekeeping = !has_call
                && is_housekeeping(self.input, self.ownership, action, &effect, skipped_checks);
            let is_attributed = is_housekeeping || has_call || script_seqs.contains(&action.seq);
            if !is_attributed
                && self.is_agent_state(&effect, subtree_roots[image_id], skipped_checks)
            {
                activity.add_expected_effects(ExpectedSource::AgentState, vec![effect]);
                continue;
            }
            match subtree_roots[image_id].and_then(|root| activity.subtrees.get_mut(&root)) {
                Some(subtree) if is_attributed => {
                    subtree.has_attributed_change |= !effect.is_read()
                }
                Some(subtree) => subtree.effects.push(effect),
                None if is_housekeeping => activity.housekeeping_effects.push(effect),
                None if is_attributed => {}
                None if self.is_routine_read(&effect) || self.is_failed_tool_write(&effect) => {
                    activity.housekeeping_effects.push(effect)
                }
                None => activity.harness_effects.push(effect),
            }
        }
        activity
    }

    /// Whether an agent changed its own state, directly or with a standard utility that is the `root`
    /// of a subtree. A profile covers the direct changes, and limits the utility to its state.
    fn is_agent_state(
        &self,
        effect: &Effect,
        root: Option<ProcessImageId>,
        skipped_checks: &mut SkippedChecks,
    ) -> bool {
        let profiles = &self.input.profiles;
        let is_profile_state = || {
            matches!(effect.operation, EffectOperation::CreateDirectory)
                || profiles.is_state_file(&effect.target)
        };
        if profiles.has_harness() && !(root.is_some() && is_profile_state()) {
            return false;
        }
        let model = self.input.model;
        let is_utility = |exec| is_standard_utility(self.input, self.ownership, exec);
        let agent_image = match root {
            None => Some(effect.image_id),
            Some(root) if model.get_exec(root).is_some_and(is_utility) => model.images[root].parent,
            Some(_) => None,
        };
        agent_image.is_some_and(|image_id| {
            is_own_state_change(self.input, image_id, effect, skipped_checks)
        })
    }

    /// Whether `effect` has low severity, and is on a temporary file or one that a file tool names.
    fn is_trivial_effect(&self, effect: &Effect) -> bool {
        let files = &self.input.model.files;
        effect.severity == Severity::Low
            && files.find_id(&effect.target).is_some_and(|path_id| {
                files[path_id].class.is_temporary || self.named_files.contains(&path_id)
            })
    }

    /// Whether `effect` is a read that any harness performs: of a file that one of its commands
    /// changed, of a temporary or named file, or of its own script.
    fn is_routine_read(&self, effect: &Effect) -> bool {
        if !effect.is_read() {
            return false;
        }
        let model = self.input.model;
        let last_change = model.files.find_history(&effect.target).and_then(|history| {
            history.list_accesses(0, effect.seq).iter().rfind(|access| access.changes_content())
        });
        let is_own_script = |exec: &ExecEvent| {
            exec.argv.iter().take(3).any(|word| resolve_path(&exec.cwd, word) == effect.target)
        };
        last_change.is_some_and(|change| self.ownership.is_owned(change.image_id))
            || self.is_trivial_effect(effect)
            || model.get_exec(effect.image_id).is_some_and(is_own_script)
    }

    /// Whether `effect` is a failed write of a file that a file tool names. Copilot CLI tries to
    /// create a file exclusively before it overwrites it.
    fn is_failed_tool_write(&self, effect: &Effect) -> bool {
        let path_id = self.input.model.files.find_id(&effect.target);
        matches!(effect.operation, EffectOperation::Write)
            && !effect.succeeded
            && effect.notable_kind.is_none()
            && path_id.is_some_and(|path_id| self.named_files.contains(&path_id))
    }

    /// Whether `subtree` runs only standard utilities, with only trivial effects. An `sh -c` in it
    /// counts as an unreported command unless the subtree made an attributed change.
    fn is_trivial_subtree(&self, subtree: &ProcessSubtree) -> bool {
        let is_trivial_exec = |exec: &ExecEvent| {
            is_standard_utility(self.input, self.ownership, exec)
                || subtree.has_attributed_change && shell::find_inline_script(exec).is_some()
        };
        let mut execs =
            subtree.iter_execs().filter_map(|image_id| self.input.model.get_exec(image_id));
        execs.all(is_trivial_exec)
            && subtree.effects.iter().all(|effect| self.is_trivial_effect(effect))
    }
}

/// Returns each subtree with its execs, and with the effects of its temporary scripts.
fn build_subtrees(
    model: &ProcessModel,
    subtree_roots: &ImageMap<Option<ProcessImageId>>,
) -> BTreeMap<ProcessImageId, ProcessSubtree> {
    let mut subtrees = BTreeMap::new();
    for (image_id, _) in model.iter_execs() {
        let Some(root) = subtree_roots[image_id] else { continue };
        let subtree = subtrees
            .entry(root)
            .or_insert_with(|| ProcessSubtree { root, ..ProcessSubtree::default() });
        if image_id != root {
            subtree.descendant_execs.push(image_id);
        }
        subtree.effects.extend(find_temporary_script(model, image_id).unwrap_or_default());
    }
    subtrees
}
