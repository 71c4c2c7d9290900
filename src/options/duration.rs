//! Times as people type them.

use std::time::Duration;

const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// Reads `90`, `90s`, `500ms`, `1.5m`, `2h` or `1h30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let hint = "expected a time above zero and under a year, such as 90s, 5m or 1h30m";
    let lowercase = text.to_ascii_lowercase();
    let (mut rest, mut seconds) = (lowercase.trim(), 0.0);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let scale = match unit {
            "" if seconds == 0.0 => 1.0,
            "ms" => 1e-3,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hour" | "hours" => 3600.0,
            _ => return Err(hint),
        };
        let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
        seconds += number.ok_or(hint)? * scale;
        rest = tail.trim_start();
    }
    let duration = Duration::try_from_secs_f64(seconds).ok();
    duration.filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION).ok_or(hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for text in ["90", "90s", " 90 S ", "1.5m", "1m30s", "1 min 30 sec", "90000ms"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "0s", "-1s", "s", "1m30", "1x", "1e99", "nan", "9999999h", "1m-5s"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
