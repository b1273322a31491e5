use std::io::{self, Write};

use alibi_schemas::path::file_name;
use alibi_schemas::text::{format_command_line, truncate_text};
use alibi_schemas::{Event, EventKind, EventSource, ProcessKey, Timestamp};
use alibi_view::describe;
use foldhash::HashMap;
use prost::Message;

use super::proto::{
    CounterDescriptor, DebugAnnotation, PACKET_FIELD_KEY, ProcessDescriptor, TYPE_COUNTER,
    TYPE_INSTANT, TYPE_SLICE_BEGIN, TYPE_SLICE_END, TracePacket, TrackDescriptor, TrackEvent,
    UNIT_SIZE_BYTES, UNIT_TIME_NS,
};
use crate::context::{AttributedCall, ExportContext, TimedCall};
use crate::error::Result;

const MAX_SLICE_NAME_LENGTH: usize = 120;

/// The UUIDs of the tracks that every trace has.
struct FixedTracks {
    findings_uuid: u64,
    agent_uuid: u64,
    run_uuid: u64,
    host_uuid: u64,
    cpu_uuid: u64,
    memory_uuid: u64,
}

struct ProcessTrack {
    uuid: u64,
    /// The slice of the process's current program has begun and not ended.
    has_open_slice: bool,
}

struct PerfettoWriter<'a, W> {
    output: &'a mut W,
    packet_buffer: Vec<u8>,
    last_track_uuid: u64,
    /// The tracks of the processes that have not exited.
    process_tracks: HashMap<ProcessKey, ProcessTrack>,
}

pub fn write_perfetto(context: &ExportContext, output: &mut impl Write) -> Result<()> {
    let mut writer = PerfettoWriter {
        output,
        packet_buffer: Vec::new(),
        last_track_uuid: 0,
        process_tracks: HashMap::default(),
    };
    let tracks = writer.add_fixed_tracks()?;
    let calls =
        context.visit_events(|event, call| writer.write_run_event(&tracks, &event, call))?;
    for track in std::mem::take(&mut writer.process_tracks).into_values() {
        if track.has_open_slice {
            writer.end_slice(track.uuid, context.summary.updated)?;
        }
    }
    writer.write_calls(tracks.agent_uuid, &calls)?;
    writer.write_findings(tracks.findings_uuid, context)
}

fn create_process_descriptor(process: ProcessKey, process_name: &str) -> TrackDescriptor {
    let pid = process.pid.cast_signed();
    TrackDescriptor {
        process: Some(ProcessDescriptor { pid, process_name: process_name.into() }),
        ..TrackDescriptor::default()
    }
}

impl<W: Write> PerfettoWriter<'_, W> {
    fn write_packet(&mut self, packet: TracePacket) -> Result<()> {
        self.packet_buffer.clear();
        self.packet_buffer.push(PACKET_FIELD_KEY);
        TracePacket { trusted_packet_sequence_id: 1, ..packet }
            .encode_length_delimited(&mut self.packet_buffer)
            .map_err(io::Error::other)?;
        Ok(self.output.write_all(&self.packet_buffer)?)
    }

    fn write_descriptor(&mut self, descriptor: TrackDescriptor) -> Result<()> {
        self.write_packet(TracePacket { track_descriptor: Some(descriptor), ..Default::default() })
    }

    /// Returns the UUID of the new track.
    fn add_track(&mut self, name: &str, descriptor: TrackDescriptor) -> Result<u64> {
        self.last_track_uuid += 1;
        let uuid = self.last_track_uuid;
        self.write_descriptor(TrackDescriptor { uuid, name: name.into(), ..descriptor })?;
        Ok(uuid)
    }

    fn add_fixed_tracks(&mut self) -> Result<FixedTracks> {
        let create_counter = |unit| TrackDescriptor {
            counter: Some(CounterDescriptor { unit }),
            ..TrackDescriptor::default()
        };
        Ok(FixedTracks {
            findings_uuid: self.add_track("Findings", TrackDescriptor::default())?,
            agent_uuid: self.add_track("Agent", TrackDescriptor::default())?,
            run_uuid: self.add_track("Run", TrackDescriptor::default())?,
            host_uuid: self.add_track("Host events", TrackDescriptor::default())?,
            cpu_uuid: self.add_track("CPU time", create_counter(UNIT_TIME_NS))?,
            memory_uuid: self.add_track("Memory", create_counter(UNIT_SIZE_BYTES))?,
        })
    }

    fn write_track_event(
        &mut self,
        track_uuid: u64,
        time: Timestamp,
        track_event: TrackEvent,
    ) -> Result<()> {
        self.write_packet(TracePacket {
            timestamp: Some(time.0.max(0).unsigned_abs()),
            track_event: Some(TrackEvent { track_uuid, ..track_event }),
            ..TracePacket::default()
        })
    }

    fn end_slice(&mut self, track_uuid: u64, time: Timestamp) -> Result<()> {
        let track_event = TrackEvent { event_type: TYPE_SLICE_END, ..TrackEvent::default() };
        self.write_track_event(track_uuid, time, track_event)
    }

    fn write_counter(&mut self, track_uuid: u64, time: Timestamp, value: u64) -> Result<()> {
        let track_event = TrackEvent {
            event_type: TYPE_COUNTER,
            counter_value: Some(value.cast_signed()),
            ..TrackEvent::default()
        };
        self.write_track_event(track_uuid, time, track_event)
    }

    fn write_run_event(
        &mut self,
        tracks: &FixedTracks,
        event: &Event,
        call: Option<AttributedCall<'_>>,
    ) -> Result<()> {
        if let EventKind::Usage(usage) = event.kind {
            self.write_counter(tracks.cpu_uuid, event.time, usage.cpu_micros.saturating_mul(1000))?;
            return self.write_counter(tracks.memory_uuid, event.time, usage.memory);
        }
        let track_uuid = match event.process {
            _ if event.source == EventSource::Host => tracks.host_uuid,
            Some(process) => self.update_process_track(process, event)?,
            None => tracks.run_uuid,
        };
        let mut annotations = vec![
            DebugAnnotation::from_integer("seq", event.seq),
            DebugAnnotation::from_text("detail", describe::format_event_detail(&event.kind)),
        ];
        if let Some(call) = call {
            annotations.push(DebugAnnotation::from_text("call", call.id));
        }
        let name = describe::format_event_label(event);
        let track_event = TrackEvent::new(TYPE_INSTANT, event.source.name(), name, annotations);
        self.write_track_event(track_uuid, event.time, track_event)
    }

    /// Returns the track UUID of `process`. An exec or exit `event` ends the current program's
    /// slice, and an exec begins a new one.
    fn update_process_track(&mut self, process: ProcessKey, event: &Event) -> Result<u64> {
        let mut track = match self.process_tracks.remove(&process) {
            Some(track) => track,
            None => ProcessTrack {
                uuid: self.add_track("", create_process_descriptor(process, ""))?,
                has_open_slice: false,
            },
        };
        let uuid = track.uuid;
        if track.has_open_slice && matches!(event.kind, EventKind::Exec(_) | EventKind::Exit(_)) {
            self.end_slice(uuid, event.time)?;
        }
        if let EventKind::Exec(exec) = &event.kind {
            let descriptor = create_process_descriptor(process, file_name(&exec.exe));
            self.write_descriptor(TrackDescriptor { uuid, ..descriptor })?;
            let command_line = format_command_line(&exec.argv);
            let name = truncate_text(&command_line, MAX_SLICE_NAME_LENGTH);
            let track_event = TrackEvent::new(TYPE_SLICE_BEGIN, "program", name, Vec::new());
            self.write_track_event(uuid, event.time, track_event)?;
            track.has_open_slice = true;
        }
        if !matches!(event.kind, EventKind::Exit(_)) {
            self.process_tracks.insert(process, track);
        }
        Ok(uuid)
    }

    /// Slices on one track must nest, so overlapping calls get separate tracks under `parent_uuid`.
    fn write_calls(&mut self, parent_uuid: u64, calls: &[TimedCall<'_>]) -> Result<()> {
        let mut sorted_calls =
            Vec::from_iter(calls.iter().filter_map(|call| Some((call.time_range?, call))));
        sorted_calls.sort_by_key(|(time_range, _)| *time_range);
        // The UUID of each call track, with the end time of its last slice.
        let mut call_tracks = Vec::<(u64, Timestamp)>::new();
        for ((start_time, end_time), TimedCall { call, result, .. }) in sorted_calls {
            let free_index =
                call_tracks.iter().position(|(_, busy_until)| *busy_until < start_time);
            let track_uuid = match free_index {
                Some(index) => call_tracks.swap_remove(index).0,
                None => {
                    let descriptor =
                        TrackDescriptor { parent_uuid: Some(parent_uuid), ..Default::default() };
                    self.add_track("Tool calls", descriptor)?
                }
            };
            call_tracks.push((track_uuid, end_time));
            let subject = describe::format_call_subject(call);
            let name = format!("{}: {}", call.tool, truncate_text(&subject, MAX_SLICE_NAME_LENGTH));
            let mut annotations = vec![
                DebugAnnotation::from_text("id", &call.id),
                DebugAnnotation::from_text("subject", subject),
            ];
            if let Some(result) = result {
                annotations.push(DebugAnnotation::from_text(
                    "outcome",
                    describe::format_call_outcome(result),
                ));
            }
            let track_event = TrackEvent::new(TYPE_SLICE_BEGIN, "call", name, annotations);
            self.write_track_event(track_uuid, start_time, track_event)?;
            self.end_slice(track_uuid, end_time)?;
        }
        Ok(())
    }

    /// Writes the report's warnings and notable findings as instant events.
    fn write_findings(&mut self, track_uuid: u64, context: &ExportContext) -> Result<()> {
        for warning in &context.report().warnings {
            let annotations = vec![DebugAnnotation::from_text("summary", warning)];
            let track_event = TrackEvent::new(TYPE_INSTANT, "doubt", "warning", annotations);
            self.write_track_event(track_uuid, context.summary.updated, track_event)?;
        }
        for (finding, time) in context.list_timed_findings()? {
            let name = format!("{} {}", finding.severity, finding.verdict);
            let annotations = vec![DebugAnnotation::from_text("summary", &finding.summary)];
            let track_event = TrackEvent::new(TYPE_INSTANT, "finding", name, annotations);
            self.write_track_event(track_uuid, time, track_event)?;
        }
        Ok(())
    }
}
