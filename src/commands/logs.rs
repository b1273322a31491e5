//! `alibi logs`.

use std::io::ErrorKind;

use alibi_engine::get_log_path;
use alibi_recorder::RunStore;
use anyhow::{Result, bail};

use crate::output;

pub fn print_log(store: &RunStore, run: &str) -> Result<()> {
    let log = read_log(store, run)?;
    output::print_sandbox_bytes(|writer| Ok(writer.write_all(&log)?))
}

fn read_log(store: &RunStore, run: &str) -> Result<Vec<u8>> {
    // A failed start has a log but no run directory, so only its full id can select it.
    let has_log = RunStore::is_valid_id(run) && get_log_path(store, run).exists();
    let run_id = match store.find_run(run) {
        Ok(directory) => directory.id,
        Err(_) if has_log => run.to_owned(),
        Err(error) => return Err(error.into()),
    };
    match fs_err::read(get_log_path(store, &run_id)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!(
                "run {run_id} has no log in this store; bundles, imported runs and runs from older releases have none"
            )
        }
        result => Ok(result?),
    }
}

#[cfg(test)]
mod tests {
    use alibi_schemas::RunPlan;

    use super::*;

    fn write_log(store: &RunStore, run_id: &str, text: &str) {
        let path = get_log_path(store, run_id);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, text).unwrap();
    }

    #[test]
    fn log_is_found_for_a_run_and_for_a_failed_start() {
        let directory = tempfile::tempdir().unwrap();
        let store = RunStore::new(directory.path().join("store"));
        let failed_id = RunStore::generate_id().unwrap();
        write_log(&store, &failed_id, "failed start");
        assert_eq!(read_log(&store, &failed_id).unwrap(), b"failed start");

        let run_id = RunStore::generate_id().unwrap();
        let plan = RunPlan { id: run_id.clone(), name: Some("one".into()), ..RunPlan::default() };
        let _writer = store.create_run(plan, None).unwrap();
        assert!(read_log(&store, "one").unwrap_err().to_string().contains("has no log"));
        write_log(&store, &run_id, "started");
        assert_eq!(read_log(&store, "one").unwrap(), b"started");
        assert!(read_log(&store, "unknown").unwrap_err().is::<alibi_recorder::Error>());
    }
}
