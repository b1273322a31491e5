//! `alibi port`.

use std::io::Write;

use alibi_engine::{list_published_ports, publish_ports, unpublish_ports};
use alibi_recorder::RunStore;
use alibi_schemas::PortMapping;
use anyhow::Result;
use clap::Subcommand;

use crate::output;

#[derive(Subcommand)]
pub enum PortCommand {
    /// Forward ports on the host's loopback into a live run, and print their addresses
    Add {
        run: String,
        /// PORT alone uses the same number on the host, and a HOST_PORT of 0 selects a free one
        #[arg(required = true, value_name = "HOST_PORT:PORT")]
        mappings: Vec<PortMapping>,
    },
    /// Close published ports, and reset their connections
    Rm {
        run: String,
        #[arg(required = true, value_name = "HOST_PORT")]
        mappings: Vec<PortMapping>,
    },
    /// List a live run's published ports
    Ls {
        run: String,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
}

pub fn run_subcommand(store: &RunStore, command: PortCommand) -> Result<()> {
    let mut stdout = output::lock_stdout();
    let write_result = match command {
        PortCommand::Add { run, mappings } => publish_ports(&store.find_run(&run)?, &mappings)?
            .iter()
            .try_for_each(|mapping| writeln!(stdout, "{}", format_host_address(mapping))),
        PortCommand::Rm { run, mappings } => {
            let host_ports = Vec::from_iter(mappings.iter().map(|mapping| mapping.host_port));
            unpublish_ports(&store.find_run(&run)?, &host_ports)?;
            Ok(())
        }
        PortCommand::Ls { run, json } => {
            let mappings = list_published_ports(&store.find_run(&run)?)?;
            if json {
                output::write_json(&mut stdout, &mappings)
            } else {
                let mut rows = vec![["HOST".into(), "PORT".into()]];
                for mapping in &mappings {
                    rows.push([format_host_address(mapping), mapping.port.to_string()]);
                }
                output::write_table(&mut stdout, &rows)
            }
        }
    };
    Ok(output::finish_output(&mut stdout, write_result)?)
}

fn format_host_address(mapping: &PortMapping) -> String {
    format!("127.0.0.1:{}", mapping.host_port)
}
