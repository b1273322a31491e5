//! Cuts OpenCode's database. Version 1 has a row for each part of a message, and version 2 embeds the
//! parts in `session_message`. Times are in milliseconds since the Unix epoch.

use alibi_schemas::Timestamp;
use rusqlite::{Result, params};
use serde_json::Value;

use super::cutoff::Cutoff;
use super::database_copy::DatabaseCopy;
use super::record_summary::is_same_call;
use crate::json::{as_list, as_str, check_value_count, find_field, parse_json};

const NANOS_PER_MILLI: i64 = 1_000_000;
/// The tables whose rows are deleted if they were created after the cutoff.
const TIMED_TABLES: [&str; 7] =
    ["part", "message", "session_message", "session_input", "todo", "session", "session_v2"];

/// An assistant's message, which is one response.
struct StoredResponse {
    id: String,
    created_ms: i64,
    /// The complete row of version 2, or `None` for version 1.
    embedding_data: Option<Value>,
    parts: Vec<StoredPart>,
}

struct StoredPart {
    /// Empty in version 2.
    row_id: String,
    created_ms: i64,
    data: Value,
}

impl StoredPart {
    fn get_call_id(&self) -> Option<&str> {
        (self.data["type"] == "tool").then(|| as_str(find_field(&self.data, &["callID", "id"])))
    }

    fn get_result_ms(&self) -> Option<i64> {
        self.data["state"]["time"]["end"].as_i64().or(self.data["time"]["completed"].as_i64())
    }
}

pub struct OpenCodeDatabase {
    copy: DatabaseCopy,
    /// The responses that were updated during the run.
    responses: Vec<StoredResponse>,
    /// The indexes of the response and of the part at which the conversation is cut.
    call_indexes: Option<(usize, usize)>,
}

fn to_millis(time: Timestamp) -> i64 {
    time.0 / NANOS_PER_MILLI
}

fn from_millis(time_ms: i64) -> Timestamp {
    Timestamp(time_ms.saturating_mul(NANOS_PER_MILLI))
}

fn parse_data(text: &str) -> Value {
    check_value_count(text).ok().and_then(|()| parse_json(text).ok()).unwrap_or_default()
}

impl OpenCodeDatabase {
    /// Returns `None` if `copy` has another schema. `start_time` is that of the run.
    pub fn from_copy(copy: DatabaseCopy, start_time: Timestamp) -> Result<Option<Self>> {
        let has_parts = copy.has_columns("part", &["message_id", "time_created", "data"])?;
        let has_v2_messages = copy.has_columns("session_message", &["time_created", "data"])?;
        let mut database = Self { copy, responses: Vec::new(), call_indexes: None };
        if has_parts {
            database.read_v1_responses(to_millis(start_time))?;
        }
        if has_v2_messages {
            database.read_v2_responses(to_millis(start_time))?;
        }
        Ok((has_parts || has_v2_messages).then_some(database))
    }

    fn read_v1_responses(&mut self, start_ms: i64) -> Result<()> {
        let mut statement = self.copy.connection.prepare(
            "SELECT message.id, message.time_created, part.id, part.time_created, part.data
            FROM message LEFT JOIN part ON part.message_id = message.id
            WHERE message.time_updated >= ?1 AND message.data ->> 'role' = 'assistant'
            ORDER BY message.id, part.time_created, part.id",
        )?;
        let mut rows = statement.query([start_ms])?;
        while let Some(row) = rows.next()? {
            let id: String = row.get(0)?;
            if self.responses.last().is_none_or(|response| response.id != id) {
                let created_ms = row.get(1)?;
                let parts = Vec::new();
                self.responses.push(StoredResponse { id, created_ms, embedding_data: None, parts });
            }
            if let (Some(response), Some(row_id)) = (self.responses.last_mut(), row.get(2)?) {
                let data = parse_data(&row.get::<_, String>(4)?);
                response.parts.push(StoredPart { row_id, created_ms: row.get(3)?, data });
            }
        }
        Ok(())
    }

    fn read_v2_responses(&mut self, start_ms: i64) -> Result<()> {
        let mut statement = self.copy.connection.prepare(
            "SELECT id, time_created, data FROM session_message
            WHERE time_updated >= ?1 AND type = 'assistant'",
        )?;
        let mut rows = statement.query([start_ms])?;
        while let Some(row) = rows.next()? {
            let created_ms = row.get(1)?;
            let data = parse_data(&row.get::<_, String>(2)?);
            let parts = as_list(&data["content"]).iter().map(|part| StoredPart {
                row_id: String::new(),
                created_ms: part["time"]["created"].as_i64().unwrap_or(created_ms),
                data: part.clone(),
            });
            let parts = parts.collect();
            let embedding_data = Some(data);
            self.responses.push(StoredResponse {
                id: row.get(0)?,
                created_ms,
                embedding_data,
                parts,
            });
        }
        Ok(())
    }

    /// Makes [`Self::cut_rows`] cut before `call_id`, and returns the cutoff of that call.
    /// Among calls with equal ids, it selects the one that is nearest to `point_time`.
    pub fn select_call(&mut self, call_id: &str, point_time: Timestamp) -> Option<Cutoff> {
        let mut candidates = Vec::new();
        for (response_index, response) in self.responses.iter().enumerate() {
            for (part_index, part) in response.parts.iter().enumerate() {
                if part.get_call_id().is_some_and(|stored_id| is_same_call(call_id, stored_id)) {
                    let distance_ms = part.created_ms.abs_diff(to_millis(point_time));
                    candidates.push((distance_ms, response_index, part_index));
                }
            }
        }
        let (_, response_index, part_index) = candidates.into_iter().min()?;
        self.call_indexes = Some((response_index, part_index));
        let parts = &self.responses[response_index].parts;
        let sibling_result_ms =
            parts[..part_index].iter().filter_map(StoredPart::get_result_ms).max();
        let call_time = from_millis(parts[part_index].created_ms);
        Some(Cutoff::from_call(call_time, sibling_result_ms.map(from_millis)))
    }

    /// Returns the database without the rows from `cutoff` on, and the ids of the calls that were
    /// removed because they had not finished.
    pub fn cut_rows(self, cutoff: Cutoff) -> Result<(DatabaseCopy, Vec<String>)> {
        let [message_ms, result_ms] = [cutoff.message_time, cutoff.result_time].map(to_millis);
        let connection = &self.copy.connection;
        let mut unfinished_call_ids = Vec::new();
        for (response_index, response) in self.responses.iter().enumerate() {
            let call_index = (self.call_indexes)
                .and_then(|(index, part_index)| (index == response_index).then_some(part_index));
            let is_finished =
                |part: &StoredPart| part.get_result_ms().is_some_and(|ms| ms < result_ms);
            let is_complete = |part: &StoredPart| match as_str(&part.data["type"]) {
                "tool" => part.created_ms < message_ms && is_finished(part),
                "text" | "reasoning" => part.created_ms < message_ms,
                _ => true,
            };
            let has_content = response.parts.iter().any(|part| part.data["type"] != "step-start");
            if call_index.is_none()
                && (response.created_ms >= message_ms
                    || has_content && response.parts.iter().all(is_complete))
            {
                continue;
            }
            let earlier_parts = &response.parts[..call_index.unwrap_or(response.parts.len())];
            let earlier_calls = earlier_parts
                .iter()
                .filter(|part| part.get_call_id().is_some() && part.created_ms < message_ms);
            let (finished_calls, unfinished_calls): (Vec<_>, Vec<_>) =
                earlier_calls.partition(|part| is_finished(part));
            let call_ids = unfinished_calls.iter().filter_map(|part| part.get_call_id());
            unfinished_call_ids.extend(call_ids.map(String::from));
            self.retain_parts(response, &finished_calls)?;
        }
        for table in TIMED_TABLES {
            if self.copy.has_columns(table, &["time_created"])? {
                let statement = format!("DELETE FROM {table} WHERE time_created >= ?1");
                connection.execute(&statement, [message_ms])?;
            }
        }
        self.revert_later_updates(message_ms)?;
        Ok((self.copy, unfinished_call_ids))
    }

    /// Deletes each part of `response` but `parts`, or the complete response if that is empty.
    fn retain_parts(&self, response: &StoredResponse, parts: &[&StoredPart]) -> Result<()> {
        let connection = &self.copy.connection;
        if let Some(mut data) = response.embedding_data.clone() {
            if parts.is_empty() {
                connection.execute("DELETE FROM session_message WHERE id = ?1", [&response.id])?;
            } else {
                data["content"] = parts.iter().map(|part| part.data.clone()).collect();
                let statement = "UPDATE session_message SET data = ?2 WHERE id = ?1";
                connection.execute(statement, params![response.id, data.to_string()])?;
            }
            return Ok(());
        }
        let row_ids: Value = parts.iter().map(|part| part.row_id.as_str()).collect();
        connection.execute(
            "DELETE FROM part WHERE message_id = ?1 AND instr(?2, json_quote(id)) = 0",
            params![response.id, row_ids.to_string()],
        )?;
        if parts.is_empty() {
            connection.execute("DELETE FROM message WHERE id = ?1", [&response.id])?;
        }
        Ok(())
    }

    /// Reverts what OpenCode added to earlier rows from `cutoff_ms` on.
    fn revert_later_updates(&self, cutoff_ms: i64) -> Result<()> {
        let connection = &self.copy.connection;
        if self.copy.has_columns("part", &["time_updated", "data"])? {
            // The first statement removes a prompt's diffs, and the second restores pruned output.
            for statement in [
                "UPDATE message SET data = json_remove(data, '$.summary')
                WHERE time_updated >= ?1 AND json_type(data, '$.summary') = 'object'",
                "UPDATE part SET data = json_remove(data, '$.state.time.compacted')
                WHERE time_updated >= ?1 AND data ->> '$.state.time.compacted' >= ?1",
            ] {
                connection.execute(statement, [cutoff_ms])?;
            }
        }
        // This log has a copy of each version of each row, and no timestamps.
        if self.copy.has_columns("event", &["aggregate_id"])? {
            connection.execute("DELETE FROM event", [])?;
        }
        Ok(())
    }
}
