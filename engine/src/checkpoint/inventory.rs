//! Lists the contents of a checkpoint, from the supervisor's process listing. Secret values are masked.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use alibi_schemas::text::escape_bytes;
use alibi_schemas::wire::ProcessListing;
use alibi_schemas::{InheritedProcess, ProcessKey};
use serde::{Deserialize, Serialize};

use super::secret_scanner::SecretScanner;
use crate::manifest::list_host_variable_names;
use crate::protocol::LikelySecret;
use crate::recording::EventRecorder;

/// User-space random number generators, by the file name prefixes of their programs and libraries.
/// The kernel's generator is reseeded in each clone, but these cannot be.
const RANDOM_GENERATORS: [(&[&str], &str); 10] = [
    (&["python", "libpython", "pypy"], "Python's `random`, and the seed of its hashes"),
    (&["_mt19937", "_pcg64"], "NumPy's generators"),
    (&["node", "libnode", "deno", "bun"], "`Math.random`, and the entropy pool of `crypto`"),
    (&["libjvm"], "Java's `Random` and `SecureRandom`"),
    (&["ruby", "libruby"], "Ruby's `Random`"),
    (&["perl", "libperl"], "Perl's `rand`"),
    (&["php"], "PHP's `mt_rand`"),
    (&["bash", "zsh", "ksh", "busybox"], "a shell's `$RANDOM`"),
    (&["libcrypto"], "OpenSSL's generator, which produces TLS keys"),
    (&["libgnutls", "libgcrypt", "libnss3"], "a TLS or cipher library's generator"),
];

/// The processes, variables and likely secrets in a checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CheckpointInventory {
    /// Each keeps running in every clone, with a copy of its random state.
    pub processes: Vec<LiveProcess>,
    /// The number of processes that did not fit in the listing.
    #[serde(rename = "processes_left_out")]
    pub omitted_process_count: u32,
    /// The variables that the run's commands started with. A clone's commands get their own.
    pub variables: BTreeMap<String, String>,
    pub secrets: Vec<LikelySecret>,
    /// The paths of the manifest's mounts, which are empty directories in the checkpoint.
    #[serde(rename = "mounts_left_out")]
    pub omitted_mounts: Vec<String>,
}

/// A process that was running when the checkpoint was saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LiveProcess {
    pub pid: u32,
    pub pid_start: u64,
    #[serde(flatten)]
    pub inherited: InheritedProcess,
    pub open_files: Vec<String>,
    /// The variables that differ from [`CheckpointInventory::variables`].
    pub variables: BTreeMap<String, String>,
}

impl LiveProcess {
    pub fn process_key(&self) -> ProcessKey {
        ProcessKey { pid: self.pid, pid_start: self.pid_start }
    }
}

fn split_nul_terminated(bytes: &[u8]) -> impl Iterator<Item = String> {
    bytes.trim_suffix(b"\0").split(|byte| *byte == 0).map(escape_bytes)
}

fn parse_environment(bytes: &[u8]) -> impl Iterator<Item = (String, String)> {
    split_nul_terminated(bytes).filter_map(|entry| {
        let (name, value) = entry.split_once('=')?;
        Some((name.into(), value.into()))
    })
}

impl CheckpointInventory {
    /// Fills in the processes and the variables, and passes each to `scanner`.
    pub(super) fn from_listing(
        listing: ProcessListing,
        command_environment: &[(String, String)],
        recorder: &EventRecorder,
        scanner: &mut SecretScanner<'_>,
    ) -> Self {
        let live_processes = recorder.guest_probes.decoder.live_processes();
        let start_times: HashMap<_, _> =
            live_processes.map(|key| (key.pid, key.pid_start)).collect();
        let host_variable_names = list_host_variable_names(&recorder.policy);
        let mask_variable = |scanner: &mut SecretScanner<'_>, (name, value): &(String, String)| {
            (name.clone(), scanner.mask_variable(name, value, host_variable_names.contains(name)))
        };
        let variables =
            command_environment.iter().map(|variable| mask_variable(scanner, variable)).collect();
        // All variables are scanned first, since a parent's arguments can contain a child's value.
        for variable in
            listing.processes.iter().flat_map(|entry| parse_environment(&entry.environment))
        {
            mask_variable(scanner, &variable);
        }

        let mut processes = Vec::new();
        for entry in listing.processes {
            let own_variables = parse_environment(&entry.environment)
                .filter(|variable| !command_environment.contains(variable))
                .map(|variable| mask_variable(scanner, &variable))
                .collect();
            let argv = split_nul_terminated(&entry.argv)
                .map(|argument| scanner.mask_argument(argument, entry.pid))
                .collect();
            let loaded_paths = entry.mapped_paths.iter().chain([&entry.exe]).map(|path| &path[..]);
            processes.push(LiveProcess {
                pid: entry.pid,
                pid_start: start_times.get(&entry.pid).copied().unwrap_or_default(),
                variables: own_variables,
                open_files: entry.open_paths.iter().map(|path| escape_bytes(path)).collect(),
                inherited: InheritedProcess {
                    ppid: entry.ppid,
                    exe: escape_bytes(&entry.exe),
                    argv,
                    cwd: escape_bytes(&entry.cwd),
                    random_state: detect_random_generators(loaded_paths),
                },
            });
        }
        Self {
            processes,
            omitted_process_count: listing.omitted_count,
            variables,
            ..Self::default()
        }
    }
}

fn detect_random_generators<'a>(paths: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let mut descriptions = BTreeSet::new();
    for file_name in paths.filter_map(|path| path.rsplit(|byte| *byte == b'/').next()) {
        // `python` matches `python3.11`, but `bun` does not match `bundle`.
        let matches_prefix = |prefix: &&str| {
            let suffix = file_name.strip_prefix(prefix.as_bytes());
            suffix.is_some_and(|suffix| !suffix.first().is_some_and(u8::is_ascii_alphabetic))
        };
        for (prefixes, description) in RANDOM_GENERATORS {
            if prefixes.iter().any(matches_prefix) {
                descriptions.insert(description);
            }
        }
    }
    descriptions.into_iter().map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect_generators_in(paths: &[&str]) -> Vec<String> {
        detect_random_generators(paths.iter().map(|path| path.as_bytes()))
    }

    #[test]
    fn generators_are_detected_by_program_and_library_name() {
        let generators =
            detect_generators_in(&["/usr/bin/python3.11", "/lib/libcrypto.so.3", "/lib/libc.so.6"]);
        assert!(matches!(
            &generators[..],
            [first, second] if first.contains("OpenSSL") && second.contains("Python")
        ));
        assert_eq!(detect_generators_in(&["/usr/bin/bundle", "/node/bin/tool"]), [""; 0]);
    }
}
