//! `alibi events`.

use std::io::Write;
use std::thread;
use std::time::Duration;

use alibi_diff::RunAnalysis;
use alibi_recorder::{RunReader, RunStore};
use alibi_schemas::text::escape_control_characters;
use alibi_schemas::{Event, EventKind, EventType, RunState};
use alibi_view::{EventFilter, describe, load_output_text};
use anyhow::{Result, bail};
use clap::Args;
use clap::builder::PossibleValuesParser;

use crate::output;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Args)]
#[command(after_help = EventFilter::HELP)]
pub struct EventsArguments {
    run: String,
    /// Filter terms; an event must match all of them
    filter: Vec<String>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// Print only events of these kinds
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(EventType::NAMES))]
    kind: Vec<String>,
    /// Print only the events of this process
    #[arg(long)]
    pid: Option<u32>,
    /// Print only the events of files and programs whose path or name matches
    #[arg(long, value_name = "GLOB")]
    path: Option<String>,
    /// Print only the events of this tool call
    #[arg(long, value_name = "ID")]
    call: Option<String>,
    /// Keep printing new events until the run ends
    #[arg(long, short)]
    follow: bool,
}

impl EventsArguments {
    fn build_filter(&self) -> Result<EventFilter> {
        let options = [
            ("kind", (!self.kind.is_empty()).then(|| self.kind.join(","))),
            ("pid", self.pid.map(|pid| pid.to_string())),
            ("path", self.path.clone()),
            ("call", self.call.clone()),
        ];
        let option_terms =
            options.into_iter().filter_map(|(key, value)| Some(format!("{key}:{}", value?)));
        Ok(EventFilter::new(option_terms.chain(self.filter.iter().cloned()))?)
    }
}

pub fn print_events(store: &RunStore, arguments: &EventsArguments) -> Result<()> {
    let filter = arguments.build_filter()?;
    let directory = store.find_run(&arguments.run)?;
    let mut run = directory.open()?;
    let start_time = run.summary().started;
    let should_poll = |run: &RunReader| arguments.follow && run.state() == RunState::Live;

    let mut attribution = None;
    if filter.call_ids().next().is_some() {
        // Events can be attributed to tool calls only when the trace is complete.
        while should_poll(&run) {
            thread::sleep(POLL_INTERVAL);
            run.refresh()?;
        }
        let analysis = RunAnalysis::from_run(directory.open()?)?;
        let diff = analysis.compute_diff(&analysis.build_transcript());
        if let Some(call_id) = filter.call_ids().find(|call_id| !diff.has_call(call_id)) {
            bail!(
                "the run's trace has no tool call `{call_id}`; `alibi diff --all` lists the call ids"
            );
        }
        attribution = Some((analysis, diff));
    }
    let find_call_id = |event: &Event| {
        attribution.as_ref().and_then(|(analysis, diff)| diff.find_call_id(&analysis.model, event))
    };

    // In an ended run, each write-ahead event is repeated by an `http` or `sql` event.
    let is_write_ahead =
        |kind: &EventKind| matches!(kind, EventKind::Request(_) | EventKind::Query(_));
    let hides_write_ahead = run.state() != RunState::Live && !filter.selects_kind_or_seq();
    let mut stdout = output::lock_stdout();
    let mut next_seq = 0;
    loop {
        let scan_result =
            run.scan_events(next_seq, filter.candidate_kinds(), |mut event| -> Result<()> {
                load_output_text(&run, &mut event)?;
                if !filter.matches(&event, || find_call_id(&event)) {
                    return Ok(());
                }
                if arguments.json {
                    output::write_unredacted_json(&mut stdout, &event)?;
                } else if !(hides_write_ahead && is_write_ahead(&event.kind)) {
                    let line = describe::format_event_line(&event, start_time);
                    writeln!(stdout, "{}", escape_control_characters(&line))?;
                }
                Ok(())
            });
        stdout.flush()?;
        scan_result?;
        if !should_poll(&run) {
            return Ok(());
        }
        next_seq = run.event_count();
        thread::sleep(POLL_INTERVAL);
        run.refresh()?;
    }
}
