//! Exponential backoff with jitter, which defers to a server's `Retry-After` header.

use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};

const MAX_RETRY_COUNT: u32 = 5;
const INITIAL_DELAY: Duration = Duration::from_millis(250);
/// The maximum sum of the delays for one request.
const MAX_TOTAL_DELAY: Duration = Duration::from_mins(5);

/// The retries of one request.
#[derive(Default)]
pub struct RetrySchedule {
    retry_count: u32,
    total_delay: Duration,
}

impl RetrySchedule {
    /// Returns the delay before the next attempt, which is at least `retry_after`. Returns `None`
    /// if the request must not be repeated.
    pub fn compute_next_delay(&mut self, retry_after: Option<Duration>) -> Option<Duration> {
        if self.retry_count == MAX_RETRY_COUNT {
            return None;
        }
        let backoff =
            (INITIAL_DELAY * (1 << self.retry_count)).mul_f64(1.0 - fastrand::f64() / 4.0);
        let delay = backoff.max(retry_after.unwrap_or_default());
        self.retry_count += 1;
        self.total_delay = self.total_delay.saturating_add(delay);
        (self.total_delay <= MAX_TOTAL_DELAY).then_some(delay)
    }
}

/// Parses the `Retry-After` in `headers`, which is a number of seconds or an HTTP date.
pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_value(value: &str) -> Option<Duration> {
        parse_retry_after(&HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]))
    }

    #[test]
    fn retry_after_is_seconds_or_a_future_date() {
        assert_eq!(parse_value("7"), Some(Duration::from_secs(7)));
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_mins(1));
        assert!((50..=60).contains(&parse_value(&date).unwrap().as_secs()));
        for value in ["Sun, 06 Nov 1994 08:49:37 GMT", "-1", "soon"] {
            assert_eq!(parse_value(value), None);
        }
    }

    #[test]
    fn schedule_limits_the_count_and_the_sum_of_delays() {
        let mut schedule = RetrySchedule::default();
        let delays = Vec::from_iter(std::iter::from_fn(|| schedule.compute_next_delay(None)));
        assert!(delays.len() == 5 && delays.is_sorted(), "{delays:?}");

        let mut schedule = RetrySchedule::default();
        let retry_after = Some(Duration::from_mins(3));
        assert_eq!(schedule.compute_next_delay(retry_after), retry_after);
        assert_eq!(schedule.compute_next_delay(retry_after), None);
        assert_eq!(schedule.compute_next_delay(Some(Duration::MAX)), None);
    }
}
