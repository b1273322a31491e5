//! The JSON Schemas under `json/` are generated from the types. `make schemas` rewrites them.

use std::path::Path;
use std::{env, fs};

use alibi_schemas::{DiffReport, Event, RunSummary, TraceItem};
use schemars::generate::SchemaSettings;

#[test]
fn committed_json_schemas_are_current() {
    let generator = || SchemaSettings::draft2020_12().for_serialize().into_generator();
    let schemas = [
        ("comparison", generator().into_root_schema_for::<alibi_schemas::RunComparison>()),
        ("event", generator().into_root_schema_for::<Event>()),
        ("manifest", schemars::schema_for!(alibi_schemas::manifest::Manifest)),
        ("report", generator().into_root_schema_for::<DiffReport>()),
        ("run", generator().into_root_schema_for::<RunSummary>()),
        ("trace-item", generator().into_root_schema_for::<TraceItem>()),
        ("turn-item", generator().into_root_schema_for::<alibi_schemas::TurnItem>()),
    ];
    for (name, schema) in schemas {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("json/{name}.schema.json"));
        let current = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        if env::var_os("UPDATE_SCHEMAS").is_some() {
            fs::write(&path, &current).unwrap();
        }
        let committed_schema = fs::read_to_string(&path).unwrap_or_default();
        assert!(committed_schema == current, "{} is stale: run `make schemas`", path.display());
    }
}
